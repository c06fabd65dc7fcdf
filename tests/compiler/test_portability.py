"""The same answers on a plainer processor, and code that other processors and systems can compile and link."""

import pickle
import re
import sys
from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np
import pytest
from compiler.machine_answers import answers, require_same
from specimens import close, forget_kernels, run_script

import kalmanac as km
from kalmanac.compiler import abi, jit, threads

TARGETS = ["aarch64-unknown-linux-gnu", "arm64-apple-macosx11.0", "x86_64-pc-windows-msvc-elf"]
# What C99 requires of the C library, on every system.
C99 = """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs floor fma fmod
hypot lgamma log log10 log1p log2 pow rint sin sinh sqrt tan tanh trunc memcpy memmove memset"""
SYSTEM = {"bzero", "chkstk"}  # of macOS and Windows, whose compilers call them too


@pytest.fixture(scope="module")
def generic(tmp_path_factory):
    """A run with no vector features beyond the baseline's two lanes, which is also what ARM has."""
    path = tmp_path_factory.mktemp("generic") / "run.pickle"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KALMANAC_CPU", "generic")
        patch.setenv("KALMANAC_CACHE", "off")
        patch.setenv("OPENBLAS_CORETYPE", "Nehalem")  # NumPy's own sums then round differently too
        run_script("import sys, compiler.machine_answers as run; run.save(sys.argv[1])", path)
    return pickle.loads(path.read_bytes())


@pytest.mark.optimised
def test_the_baseline_processor_gives_the_same_answers(generic):
    assert (generic.host, generic.lanes) == (("generic", ""), 2)
    require_same(generic.answers, answers())


@pytest.mark.optimised
def test_the_effort_of_llvm_changes_no_bit(monkeypatch):
    optimised = answers()
    forget_kernels(monkeypatch)
    monkeypatch.setattr(jit, "EFFORT", 0)
    np.testing.assert_equal(answers(), optimised)


def covering(texts):
    """The shortest programs that between them have every instruction, on every type, and every call."""
    seen = set()
    for text in sorted(texts, key=len):
        forms = {re.sub(r"%[\w.]+|(?<![\w<])-?\d[\w.+-]*", "", line) for line in text.splitlines() if line[-1:] != ":"}
        kinds = {" ".join(re.findall(r"@[\w.]+|<\d+|[a-z]\w*", form)[:5]) for form in forms}
        if not kinds <= seen:
            seen |= kinds
            yield text


@pytest.mark.parametrize("triple", TARGETS)
def test_the_code_compiles_elsewhere_and_calls_only_standard_functions(generic, triple):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        target = llvm.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip("this build of LLVM lacks the target")
    machine, called = target.create_target_machine(opt=jit.EFFORT, codemodel="small"), set()
    for text in covering(generic.texts):
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = triple, str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()  # as the package does, which leaves less to compile
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
        called.update(re.findall(r"^\s(?:bl|callq)\s+_*(\w+)", machine.emit_assembly(module), re.MULTILINE))
    assert {"PyEval_SaveThread", "kalmanac_new_array", "tanh"} <= called
    assert {name for name in called if not name.startswith(("Py", "kalmanac_"))} <= {*C99.split(), *SYSTEM}


def test_it_runs_without_the_calls_that_windows_lacks():
    source = """
import os
for name in ("fork", "register_at_fork", "sched_getaffinity", "sysconf"):
    vars(os).pop(name, None)
import numpy as np, kalmanac as km
model = km.Model(km.Gaussian(0.0, var=1), km.RandomWalk(diffusion=1), lambda x: km.Gaussian(x, var=1))
print(km.filter(model, np.ones((64, 1, 1))).mean.mean())
print(km.filter(model, [1.0], method=km.Particles(9999, rng=0)).mean[0])
"""
    close(np.array(run_script(source).split(), float), [0.5, 0.5], 0.05)


@pytest.mark.parametrize("name", ["pentium9", "i386", "knl", "x86-64-v4", "apple-m1", " "])
def test_a_processor_that_is_unknown_or_has_more_instructions_is_refused(name, monkeypatch):
    features = SimpleNamespace(flatten=lambda: "+sse,+sse2,-avx,-avx512f")
    plain = SimpleNamespace(get_host_cpu_name=lambda: "k8", get_host_cpu_features=lambda: features)
    monkeypatch.setattr(jit, "llvm", plain)
    monkeypatch.setattr(jit, "_start", lambda: None)
    monkeypatch.setenv("KALMANAC_CPU", name)
    with pytest.raises(km.DataError, match=r"KALMANAC_CPU.*one of k8, generic, x86-64$"):
        jit.host.__wrapped__()


@pytest.mark.parametrize("name", ["KALMANAC_CPU", "KALMANAC_THREADS"])
def test_a_bad_setting_raises_in_the_first_run_and_can_be_put_right(name, monkeypatch):
    monkeypatch.setenv(name, "fastest")
    source = """
import os, sys, kalmanac as km
model = km.Model(km.Gaussian(0.0, var=1), None, lambda x: km.Gaussian(x, var=1))
try:
    km.filter(model, [4.0])
except km.DataError as error:
    print(str(error).split()[0])
del os.environ[sys.argv[1]]
print(km.filter(model, [4.0]).mean[0])"""
    assert run_script(source, name).split() == [name, "2.0"]


@pytest.mark.parametrize("count", ["0", "-2", "1.5", "many", "1000000"])
def test_a_bad_count_of_threads_is_refused(count, monkeypatch):
    monkeypatch.setenv("KALMANAC_THREADS", count)
    with pytest.raises(km.DataError, match=r"KALMANAC_THREADS.*whole number"):
        threads.thread_count()


def test_a_32_bit_interpreter_is_refused(monkeypatch):
    monkeypatch.setattr(abi, "sys", SimpleNamespace(implementation=sys.implementation, maxsize=2**31 - 1))
    with pytest.raises(RuntimeError, match="needs 64-bit CPython, and this is 32-bit"):
        abi.require_known_layout()


@pytest.mark.parametrize("offset", ["TYPE", "FLOAT_VALUE", "TUPLE_ITEMS", "DATA", "NDIM", "DTYPE", "DTYPE_CHAR"])
def test_an_unknown_layout_of_objects_is_refused(monkeypatch, offset):
    abi.require_known_layout()
    monkeypatch.setattr(abi, offset, getattr(abi, offset) - 8)
    with pytest.raises(RuntimeError, match="lays out its objects"):
        abi.require_known_layout()
