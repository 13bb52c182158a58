"""The chips whose tensor cores can be emulated. docs/hardware.md has the sources."""

from autograd_lab.base.location import located
from autograd_lab.dtypes import Format
from autograd_lab.dtypes.formats import STANDARD_FORMATS, TF32
from autograd_lab.dtypes.tensor_core import Adder

_KINDS = {STANDARD_FORMATS[name]: name for name in ("float16", "bfloat16")} | {TF32: "tf32"}
_KINDS |= {STANDARD_FORMATS[name]: "float8" for name in ("float8_e4m3fn", "float8_e5m2")}

CHIPS = {
    # H100 and H200. Checked against records of an H200.
    "hopper": {
        "float16": Adder(block=16, aligned_bits=25),
        "bfloat16": Adder(block=16, aligned_bits=25),
        "tf32": Adder(block=8, aligned_bits=25),
        "float8": Adder(block=32, aligned_bits=13, sum_bits=13, promote_every=128),
    },
    # A100. From Khattak and Mikaitis's model, and not checked against records.
    "ampere": {
        "float16": Adder(block=8, aligned_bits=24),
        "bfloat16": Adder(block=8, aligned_bits=24, lowest_exponent=-132),
        "tf32": Adder(block=4, aligned_bits=24, lowest_exponent=-132),
    },
    # V100. From the same model, and not checked either.
    "volta": {"float16": Adder(block=4, aligned_bits=23)},
}


def are_float8(*formats: Format | None) -> bool:
    return all(format is not None and _KINDS.get(format) == "float8" for format in formats)


def adder_for(chip: str, formats: tuple[Format, Format], fast_accumulation: bool) -> Adder:
    left, right = (_KINDS.get(format, format.name) for format in formats)
    if left != right:
        raise located(
            TypeError,
            f"A tensor core takes two operands of one format, or two float8s, but got {left} and "
            f"{right}. Cast one of them. float32 counts as tf32.",
        )
    if left not in CHIPS[chip]:
        raise located(
            TypeError,
            f"The tensor cores of {chip!r} take {', '.join(CHIPS[chip])}, but not {left}. Cast the "
            "operands, or use an ordinary product inside `tensor_cores(None)`.",
        )
    adder = CHIPS[chip][left]
    return adder._replace(promote_every=None) if fast_accumulation else adder
