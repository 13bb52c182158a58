"""A `Dense` layer whose product is any `einsum`, and the shapes that its equation implies."""

import re
from collections.abc import Sequence
from typing import Any

from autograd_lab.base.arguments import whole_number
from autograd_lab.base.config import Config
from autograd_lab.base.location import located
from autograd_lab.engine import Tensor
from autograd_lab.nn import activations
from autograd_lab.nn.config import Identifier
from autograd_lab.nn.graph import OpenShape
from autograd_lab.nn.initializers import VarianceScaling
from autograd_lab.nn.layers.affine import _Affine, expect_shape, with_bias
from autograd_lab.nn.layers.lora import AdaptedWeight, _LowRank
from autograd_lab.numpy import einsum

_FORMS = r"(L),(L)->(L)", r"\.\.\.(L),(L)->\.\.\.(L)", r"(L)\.\.\.,(L)->(L)\.\.\."
"""Each L stands for some letters: the input's, the kernel's and the output's."""


class EinsumDense(_Affine, _LowRank):
    """`activation(einsum(equation, x, kernel) + bias)`, such as "btd,dhk->bthk".

    `output_shape` leaves out the batch and any axes under "...", and may have None where the input
    decides. `bias_axes` are the letters of the output that the bias runs along. None gives no bias.
    """

    kernel = AdaptedWeight()

    def __init__(
        self,
        equation: str,
        output_shape: int | Sequence[int | None],
        activation: Identifier = None,
        bias_axes: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(use_bias=bool(bias_axes), **kwargs)
        sizes = output_shape if isinstance(output_shape, tuple | list) else (output_shape,)
        self.output_shape = tuple(
            None if size is None else whole_number("output_shape", size, least=1) for size in sizes
        )
        self.equation, self.bias_axes = equation, bias_axes
        self.activation = activations.get(activation)
        inputs, kernel, outputs = self._letters()
        for letters, known, problem in [
            (kernel, inputs + outputs, "is the kernel's alone, so its size is not known"),
            (outputs, inputs + kernel, "is neither the input's nor the kernel's"),
            (bias_axes or "", outputs, "is in `bias_axes`, but is no axis of the output"),
        ]:
            if strays := [letter for letter in letters if letter not in known]:
                raise self._error(f"the letter {strays[0]!r} {problem}")
        if len(sizes) != len(self._sized_by_output_shape()):
            raise self._error(
                f"`output_shape` must have a size for each of {self._sized_by_output_shape()!r}, "
                f"but is {output_shape}"
            )

    def build(self, input_shape: OpenShape) -> None:
        inputs, kernel, outputs = self._letters()
        sizes = self._sizes(input_shape)
        if unknown := [x for x in kernel + (self.bias_axes or "") if sizes[x] is None]:
            raise self._error(f"a weight needs the size of {unknown[0]!r}, which is None")
        summed = [axis for axis, letter in enumerate(kernel) if letter not in outputs]
        counts_units = isinstance(self.kernel_initializer, VarianceScaling)
        self.kernel = self._add_kernel(
            tuple(sizes[letter] for letter in kernel), inputs=summed if counts_units else None
        )
        bias_axes = self.bias_axes or ""
        start = min(map(outputs.index, bias_axes), default=0)
        shape = [sizes[letter] if letter in bias_axes else 1 for letter in outputs[start:]]
        after = len(input_shape) - len(inputs) if self.equation.endswith("...") else 0
        self.bias = self._add_bias((*shape, *[1] * after))
        self._ndim = len(input_shape)
        self._build_lora()

    def call(self, x: Tensor) -> Tensor:
        kernel, sizes = self.kernel, self._sizes(getattr(x, "shape", None))
        # `einsum` would stretch an axis of size 1, and the bias lines up from the right.
        pairs = zip(self._letters()[1], kernel.shape, strict=True)
        is_shifted = self.equation.endswith("...") and x.ndim != self._ndim
        if is_shifted or any(sizes[letter] not in (None, size) for letter, size in pairs):
            raise self._error(
                f"it was built for {self._ndim} axes and a kernel of shape {kernel.shape}, but got "
                f"an input of shape {x.shape}"
            )
        y = einsum(self.equation, x, kernel)
        return activations.activate(self.activation, with_bias(y, self.bias))

    def _letters(self) -> tuple[str, ...]:
        for form in _FORMS:
            if match := re.fullmatch(form.replace("L", "[a-zA-Z]+"), str(self.equation)):
                return match.groups()
        raise self._error(
            'it must be of the form "ab,bc->ac", "...b,bc->...c" or "ab...,bc->ac..."'
        )

    def _sized_by_output_shape(self) -> str:
        outputs = self._letters()[2]
        return outputs if self.equation.startswith("...") else outputs[1:]

    def _sizes(self, input_shape: Any) -> dict[str, int | None]:
        """Of each letter, from the input and from `output_shape`."""
        inputs, _, outputs = self._letters()
        expect_shape(self, input_shape, *re.findall(r"\.\.\.|\w", self.equation.partition(",")[0]))
        named = input_shape[-len(inputs) :] if self.equation.startswith("...") else input_shape
        sizes = dict.fromkeys(outputs) | dict(zip(inputs, named, strict=False))
        for letter, size in zip(self._sized_by_output_shape(), self.output_shape, strict=True):
            if size is not None and sizes[letter] not in (None, size):
                raise self._error(
                    f"`output_shape` gives {letter!r} the size {size}, but in the input, of shape "
                    f"{input_shape}, it is {sizes[letter]}"
                )
            sizes[letter] = size or sizes[letter]
        return sizes

    def _error(self, problem: str) -> ValueError:
        return located(ValueError, f"The layer {self.name!r} has {self.equation!r}: {problem}.")

    def _arguments(self) -> Config:
        return {name: x for name, x in super()._arguments().items() if name != "use_bias"}
