"""Low-rank adaptation (LoRA): a weight stays frozen, and a product of two thin matrices learns."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any, ClassVar

from autograd_lab.base.arguments import number, whole_number
from autograd_lab.base.location import located
from autograd_lab.base.settings import using
from autograd_lab.engine import AUTOCAST, Tensor, Variable, as_tensor, filled, widen, with_dtype
from autograd_lab.nn.config import Identifier
from autograd_lab.nn.layer import Layer
from autograd_lab.ops.taking import gather
from autograd_lab.precision.weights import WEIGHT_DTYPE


class AdaptedWeight:
    """An attribute that is a plain Variable, and once LoRA is on, reads with its change added."""

    def __set_name__(self, owner: type[_LowRank], name: str) -> None:
        self.name = owner._adapted = name

    def __get__(self, layer: _LowRank | None, owner: type) -> Any:
        if layer is None:
            return self
        if self.name not in vars(layer):
            raise AttributeError(f"This {owner.__name__} has no `{self.name}` until it is built.")
        return layer._with_change() if layer._lora_factors() else vars(layer)[self.name]

    def __set__(self, layer: _LowRank, weight: object) -> None:
        vars(layer)[self.name] = weight

    def __delete__(self, layer: _LowRank) -> None:
        del vars(layer)[self.name]


class _LowRank(Layer):
    """A layer with one `AdaptedWeight`. Its `build` ends with `_build_lora`."""

    _adapted: ClassVar[str]

    def __init__(
        self, *, lora_rank: int | None = None, lora_alpha: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.lora_rank: int | None = None
        self.lora_alpha: float | None = None
        self.lora_enabled = False
        self._starts_with_lora = bool(lora_rank)  # A subclass may have a `lora_rank` of its own.
        if lora_rank:
            self._set_rank(lora_rank, lora_alpha)
        elif lora_alpha is not None:
            raise located(ValueError, "`lora_alpha` does nothing without a `lora_rank`.")

    def enable_lora(
        self,
        rank: int,
        lora_alpha: float | None = None,
        a_initializer: Identifier = "he_uniform",
        b_initializer: Identifier = "zeros",
    ) -> None:
        """Freezes the kernel or the embeddings, and adds `lora_alpha / rank * a @ b` to them.

        `lora_alpha` is `rank` unless given. The constructor's `lora_rank` does this in `build`.
        """
        name = self._adapted
        if name not in vars(self):
            raise located(ValueError, f"{self.name!r} is not built yet. Give it `lora_rank`.")
        if self._lora_factors():
            raise located(ValueError, f"{self.name!r} has LoRA already, of rank {self.lora_rank}.")
        self._set_rank(rank, lora_alpha)
        weight = vars(self)[name]
        *rows, columns = weight.shape
        options = {"regularizer": getattr(self, f"{name}_regularizer"), "autocast": False}
        options["dtype"] = weight.spec.dtype.wide
        a = self.add_weight(f"lora_{name}_a", (*rows, rank), a_initializer, **options)
        b = self.add_weight(f"lora_{name}_b", (rank, columns), b_initializer, **options)
        vars(self).update({f"lora_{name}_a": a, f"lora_{name}_b": b})
        self.lora_enabled = self._starts_with_lora = True
        weight.trainable = False
        vars(weight).pop("_frozen", None)  # Thawing the layer must not thaw it.

    def _set_rank(self, rank: int, alpha: float | None) -> None:
        rank = whole_number("lora_rank", rank, least=1)
        self.lora_rank, self.lora_alpha = (
            rank,
            number("lora_alpha", rank if alpha is None else alpha),
        )

    def _build_lora(self) -> None:
        if self._starts_with_lora and self.lora_rank:
            _LowRank.enable_lora(self, self.lora_rank, self.lora_alpha)

    def _lora_factors(self) -> tuple[Variable, ...]:
        """`a` and `b`, or nothing."""
        if not (self._starts_with_lora and self.lora_enabled):
            return ()
        return tuple(vars(self)[f"lora_{self._adapted}_{factor}"] for factor in "ab")

    def _with_change(self, rows: Tensor | None = None) -> Tensor:
        """The weight, or some of its rows, as `call` must read it.

        It is summed in float32 and cast once, as a master weight would be.
        """
        with using({WEIGHT_DTYPE: None, AUTOCAST: None}):
            weight, (a, b) = vars(self)[self._adapted], self._lora_factors()
            frozen, left = (as_tensor(x) if rows is None else gather(x, rows) for x in (weight, a))
            value = widen(frozen) + (self.lora_alpha or 0) / len(b) * (left @ b)
        return with_dtype(value, WEIGHT_DTYPE.value or weight.spec.dtype)


def start_lora_afresh(
    layers: Iterable[Layer], values: dict[Variable, Tensor], in_file: Container[Variable]
) -> set[Variable]:
    """The factors that a file from before LoRA lacks, and need not have.

    Where `values` loads the frozen weight it gets a `b` of 0, so the layer is what the file says.
    """
    found: set[Variable] = set()
    for layer in layers:
        if not isinstance(layer, _LowRank):
            continue
        if (factors := layer._lora_factors()) and not any(x in in_file for x in factors):
            found.update(factors)
            if vars(layer)[layer._adapted] in values:
                values[factors[1]] = filled(factors[1].spec, 0)
    return found
