"""Turn a program into a callable, for the processor that is running."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from ..errors import DataError
from . import abi, addresses, disk, entry
from .callback import trampoline
from .program import Program
from .threads import thread_count

Kernel = Callable[..., Any]
EFFORT = 1  # of LLVM. At 0 it compiles in a third of the time, to slower code that gives the same bits
_METH_FASTCALL = 0x80
_PYARRAY_NEW = 93  # a place in NumPy's table of C functions

# The x86-64 levels, each with the instructions that it adds to the one before.
_X86_LEVELS = {
    "x86-64": "sse sse2",
    "x86-64-v2": "cx16 popcnt sahf sse3 ssse3 sse4.1 sse4.2",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}

# All that machine code needs while it can be called, under a token that its functions hold. They cannot own it
# themselves: in a garbage cycle it would be freed while they can still be reached, and CPython reads a function's
# definition even to destroy it.
_loaded: dict[object, tuple[Any, ...]] = {}

lock = threading.RLock()  # held while compiling, and over a fork, so that no child inherits half a compilation
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def _python(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


@cache
def _start() -> None:
    """Make LLVM ready to compile, and to link against Python and NumPy."""
    abi.require_known_layout()
    thread_count()  # so that a bad setting is refused at once, and not by the first large run
    _python("Py_IncRef", None, ctypes.py_object)((_loaded, trampoline))  # kernels outlive modules at exit
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    table = _python("PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    llvm.add_symbol("kalmanac_new_array", table(capsule, None)[_PYARRAY_NEW])
    llvm.add_symbol("kalmanac_call_back", ctypes.cast(trampoline, ctypes.c_void_p).value)
    for name in entry.PYTHON_API:
        llvm.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
    for name, known in addresses.OBJECTS.items():
        llvm.add_symbol(name, id(known))


@cache
def host() -> tuple[str, str]:
    """The name and features of the processor to compile for: this one, or a plainer one that KALMANAC_CPU names."""
    with lock:
        _start()
        name, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    # LLVM aborts on a name that it does not know, and the processor on an instruction that it lacks.
    choices, needed = {name: features, "generic": ""}, []
    for level, added in _X86_LEVELS.items():
        needed += [f"+{feature}" for feature in added.split()]
        if set(needed) <= set(features.split(",")):
            choices[level] = ",".join(needed)
    wanted = os.environ.get("KALMANAC_CPU") or name
    if wanted not in choices:
        raise DataError(
            f"KALMANAC_CPU is {wanted!r}, which is not known to run on this processor: "
            f"unset it, or set it to one of {', '.join(choices)}"
        )
    return wanted, choices[wanted]


@cache
def lane_count() -> int:
    """How many doubles a SIMD operation takes. AVX-512 also gets four, since eight only pay in a large matrix."""
    return 4 if "+avx" in host()[1].split(",") else 2


def most_lanes() -> int:
    return 8 if "+avx512f" in host()[1].split(",") else lane_count()


def _new_machine(cpu: str, features: str, effort: int) -> Any:
    _start()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=cpu, features=features, opt=effort, jit=True)


@cache
def _machine(effort: int) -> Any:
    """The one that compiles. It is kept, since it builds tables of the processor's instructions on first use."""
    return _new_machine(*host(), effort)


def _linker() -> Any:
    """An engine that only loads. It owns its machine, and would start the whole compiler for even an empty module."""
    engine = llvm.create_mcjit_compiler(empty := llvm.parse_assembly(""), _new_machine("", "", 0))
    engine.remove_module(empty)
    return engine


def toolchain() -> str:
    """All that shapes machine code, beside its IR."""
    return f"{llvm.llvm_version_info} {llvm.get_process_triple()} {host()} {EFFORT} NumPy {np.__version__}"


def _machine_code(text: str) -> bytes:
    machine = _machine(EFFORT)
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    # Folding, sharing and hoisting are done already. What is left is to put variables in registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_dead_code_elimination_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
    return machine.emit_object(module)


def _unload_unused() -> None:
    """Free the code whose token nothing holds. Done under the lock, this never overlaps a compilation or a fork."""
    _loaded[object()] = ()  # shows the count of a token that is unused
    tokens = list(_loaded)
    counts = list(map(sys.getrefcount, tokens))
    for token, count in zip(tokens, counts, strict=True):
        if count == counts[-1] and (parts := _loaded.pop(token)):
            parts[0].close()


@cache
def _new_function() -> Any:
    return _python("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)


class Binary(NamedTuple):
    """An object file, its `name` on disk, and the memory that it needs."""

    name: str
    code: bytes
    needs: list[addresses.Need]


def compile_program(program: Program) -> Kernel:
    """A built-in function that runs the program. See `entry` for what it checks and returns."""
    return link(translate(program))


def translate(program: Program) -> Binary:
    text, needs = entry.module(program)
    with lock:
        if (code := disk.load(name := disk.digest(toolchain(), text))) is None:
            disk.store(name, code := _machine_code(text))
    return Binary(name, code, needs)


def link(binary: Binary) -> Kernel:
    with lock:
        _unload_unused()
        provided = [addresses.provide(*need) for need in binary.needs]
        engine = _linker()
        engine.add_object_file(llvm.ObjectFileRef.from_data(binary.code))
        engine.finalize_object()
        table = (ctypes.c_void_p * len(provided)).from_address(engine.get_global_value_address(addresses.TABLE))
        table[:] = [each.ctypes.data for each in provided]
        definition = _MethodDef(b"kernel", engine.get_function_address("entry"), _METH_FASTCALL, None)
        token = object()
        _loaded[token] = engine, definition, *provided
    return _new_function()(ctypes.addressof(definition), (token,), None)


def checked(outcome: Any) -> Any:
    """What a kernel returned, unless it refused to run."""
    if type(outcome) is int and outcome < 0:
        if outcome == entry.OUT_OF_MEMORY:
            raise MemoryError("no memory is left for a kernel's working space")
        raise TypeError("a kernel refused an argument of the wrong type, shape or layout")
    return outcome
