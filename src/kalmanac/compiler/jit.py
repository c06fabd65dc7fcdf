"""Turn a program into a callable, for the processor that is running."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

from . import abi, entry
from .callback import trampoline
from .program import Program

Kernel = Callable[..., Any]
_METH_FASTCALL, _METH_KEYWORDS = 0x80, 0x2
_PYARRAY_NEW = 93  # a place in NumPy's table of C functions

lock = threading.RLock()  # held while compiling, and over a fork, so that no child inherits half a compilation
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def _python(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


@cache
def _llvm() -> Any:
    abi.require_known_layout()
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    table = _python("PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    llvm.add_symbol("kalmanac_new_array", table(capsule, None)[_PYARRAY_NEW])
    llvm.add_symbol("kalmanac_call_back", ctypes.cast(trampoline, ctypes.c_void_p).value)
    return llvm


@cache
def host() -> tuple[str, str]:
    """The processor's name and features. KALMANAC_CPU=generic keeps to the architecture's baseline."""
    with lock:
        if name := os.environ.get("KALMANAC_CPU"):
            return name, ""
        return _llvm().get_host_cpu_name(), _llvm().get_host_cpu_features().flatten()


@cache
def lane_count() -> int:
    """How many doubles a SIMD operation takes. AVX-512 also gets four, since eight only pay in a large matrix."""
    return 4 if "+avx" in host()[1].split(",") else 2


def most_lanes() -> int:
    return 8 if "+avx512f" in host()[1].split(",") else lane_count()


class Compiled:
    """Machine code from IR that defines `entry`, in CPython's fast calling convention, and calls `python_api`."""

    def __init__(self, text: str, python_api: Iterable[str], keywords: bool = False, optimise: bool = True) -> None:
        with lock:
            llvm, (cpu, features) = _llvm(), host()
            for name in python_api:
                llvm.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
            target = llvm.Target.from_triple(llvm.get_process_triple())
            machine = target.create_target_machine(cpu=cpu, features=features, opt=int(optimise), jit=True)
            module = llvm.parse_assembly(text)
            module.triple, module.data_layout = target.triple, str(machine.target_data)
            # Folding, sharing and hoisting are done already. What is left is to put variables in registers.
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_dead_code_elimination_pass()
            passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
            self.engine = llvm.create_mcjit_compiler(module, machine)
            self.engine.finalize_object()
            address, flags = self.engine.get_function_address("entry"), _METH_FASTCALL | _METH_KEYWORDS * keywords
        self.definition = _MethodDef(b"kernel", address, flags, None)

    def function(self, *bound: Any) -> Kernel:
        """A built-in function whose `self` is a tuple of `bound`, and which keeps this code alive."""
        create = _python("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        return create(ctypes.addressof(self.definition), (*bound, self), None)


def compile_program(program: Program, *, release_gil: bool = True) -> Kernel:
    """A built-in function that runs the program. See `entry` for what it checks and returns."""
    text = entry.module(program, release_gil and program.releases_gil)
    return Compiled(text, entry.PYTHON_API).function(*program.tables.values())


def checked(outcome: Any) -> Any:
    """What a kernel returned, unless it refused to run."""
    if type(outcome) is int and outcome < 0:
        if outcome == entry.OUT_OF_MEMORY:
            raise MemoryError("no memory is left for a kernel's working space")
        raise TypeError("a kernel refused an argument of the wrong type, shape or layout")
    return outcome
