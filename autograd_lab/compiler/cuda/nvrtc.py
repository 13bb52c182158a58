"""From CUDA C++ to a GPU's machine code, through NVIDIA's compiler library. It needs no GPU."""

from typing import Any

from cuda.bindings import nvrtc

# A fused multiply-add rounds once, where the engine rounds after each op.
_OPTIONS = [b"--fmad=false", b"--std=c++17"]


def compile_for(architecture: int, source: str) -> bytes:
    """`architecture` is 75 for sm_75."""
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"autograd_lab.cu", 0, [], []))
    try:
        options = [*_OPTIONS, b"--gpu-architecture=sm_%d" % architecture]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(f"NVRTC could not compile for sm_{architecture}:\n{log.decode()}")
        binary = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, binary))
        return bytes(binary)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def major_version() -> int:
    return nvrtc.nvrtcVersion()[1]


def architectures() -> list[int]:
    return _checked(nvrtc.nvrtcGetSupportedArchs())


def _checked(returned: tuple[Any, ...]) -> Any:
    status, *values = returned
    if status:
        raise RuntimeError(f"NVRTC failed with {status.name}.")
    return values[0] if values else None
