"""What the code is generated for."""

import functools
import os
from typing import NamedTuple

from llvmlite import binding as llvm

CACHE_LINE = 64  # Bytes.


class Processor(NamedTuple):
    name: str
    features: str
    vector_bytes: int
    registers: int  # Vector registers.
    modern: bool  # It has a fused multiply-add, and converts float16 in one instruction.

    def target(self, careful: bool) -> llvm.TargetMachine:
        family = llvm.Target.from_triple(llvm.get_process_triple())
        return family.create_target_machine(self.name, self.features, 2 * careful, jit=True)


def current() -> Processor:
    """This processor, or a lesser one if AUTOGRAD_LAB_CPU asks for that."""
    return _described(os.environ.get("AUTOGRAD_LAB_CPU") or "host")


@functools.cache
def _described(wanted: str) -> Processor:
    if wanted not in ("host", "avx2", "baseline"):
        raise ValueError(f'AUTOGRAD_LAB_CPU must be "host", "avx2" or "baseline", not {wanted!r}.')
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if llvm.get_process_triple().startswith(("aarch64", "arm64")):
        return Processor("generic", "", 16, 32, modern=True)
    try:
        has = llvm.get_host_cpu_features()
    except RuntimeError:
        wanted = "baseline"
    if wanted == "baseline" or not all(has.get(name) for name in ("avx2", "fma", "f16c")):
        return Processor("", "", 16, 16, modern=False)
    if wanted == "avx2":
        return Processor("x86-64-v3", "", 32, 16, modern=True)
    wide = all(has.get(f"avx512{part}") for part in ("f", "vl", "bw", "dq"))
    vector_bytes, registers = (64, 32) if wide else (32, 16)
    return Processor(llvm.get_host_cpu_name(), has.flatten(), vector_bytes, registers, True)


@functools.cache
def has_c_function(name: str) -> bool:
    """Whether compiled code can call this function of the C library."""
    _see_this_process()
    return bool(llvm.address_of_symbol(name))


@functools.cache
def _see_this_process() -> None:
    """LLVM looks for symbols in the running process only once it has made an engine."""
    llvm.create_mcjit_compiler(llvm.parse_assembly(""), current().target(careful=False))
