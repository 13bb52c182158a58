"""Recurrent layers. Each defines one step, and `scan` repeats it along the sequence."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from autograd_lab.base.arguments import whole_number
from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree
from autograd_lab.engine import Operand, Tensor, as_tensor, filled
from autograd_lab.nn import activations, initializers, regularizers
from autograd_lab.nn.config import Identifier
from autograd_lab.nn.context import LOADING
from autograd_lab.nn.graph import OpenShape
from autograd_lab.nn.layers.affine import _Affine, expect_input, expect_shape, step_mask, with_bias
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.shapes import moveaxis
from autograd_lab.transforms.staging import scan

States = tuple[Tensor, ...]
_AXES = "batch", "steps", "features"


class _Recurrent(_Affine):
    _gates: ClassVar[int] = 1
    _states: ClassVar[int] = 1
    _bias_rows: ClassVar[tuple[int, ...]] = ()

    def __init__(
        self,
        units: int,
        activation: Identifier = "tanh",
        *,
        recurrent_initializer: Identifier = "orthogonal",
        recurrent_regularizer: Identifier = None,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = whole_number("units", units, least=1)
        self.activation = activations.get(activation)
        self.recurrent_initializer = initializers.get(recurrent_initializer)
        self.recurrent_regularizer = regularizers.get(recurrent_regularizer)
        self.return_sequences, self.return_state = bool(return_sequences), bool(return_state)
        self.go_backwards = bool(go_backwards)

    def build(self, input_shape: OpenShape) -> None:
        expect_shape(self, input_shape, *_AXES)
        width = self._gates * self.units
        self.kernel = self._add_kernel((input_shape[-1], width))
        self.recurrent_kernel = self.add_weight(
            "recurrent_kernel",
            (self.units, width),
            self.recurrent_initializer,
            self.recurrent_regularizer,
        )
        self.bias = self._add_bias((*self._bias_rows, width))

    def call(self, sequences: Tensor, initial_state: PyTree = None, mask: Operand = None) -> PyTree:
        expect_input(self, sequences, *_AXES, last=self.kernel.shape[0])
        input_bias: Operand = self.bias
        recurrent_bias = None
        if self.bias is not None and self._bias_rows:
            input_bias, recurrent_bias = self.bias[0], self.bias[1]
        # The inputs' part of every step is one large product, outside the loop.
        driven = moveaxis(with_bias(sequences @ self.kernel, input_bias), 1, 0)
        recurrent_kernel = as_tensor(self.recurrent_kernel)

        def step(states: States, now: tuple[Tensor, Tensor | None]) -> tuple[States, Tensor | None]:
            x, is_real = now
            new = self._step(x, with_bias(states[0] @ recurrent_kernel, recurrent_bias), states)
            new = tuple(as_tensor(state, x.spec.dtype) for state in new)  # Autocast may widen it.
            if is_real is not None:
                new = tuple(where(is_real, a, b) for a, b in zip(new, states, strict=True))
            return new, new[0] if self.return_sequences else None

        first = self._first_states(initial_state, driven)
        steps = driven, None if mask is None else moveaxis(step_mask(mask, sequences), 1, 0)
        states, outputs = scan(step, first, steps, reverse=self.go_backwards)
        output = states[0]
        if self.return_sequences:  # In the order in which they were computed, as in Keras.
            output = moveaxis(outputs[::-1] if self.go_backwards else outputs, 0, 1)
        return (output, *states) if self.return_state else output

    def _step(self, x: Tensor, h: Tensor, states: States) -> States:
        """The next states. `x` and `h` are the input and the last output times their kernels."""
        raise NotImplementedError

    def _split(self, x: Tensor) -> list[Tensor]:
        return [x[:, i * self.units : (i + 1) * self.units] for i in range(self._gates)]

    def _first_states(self, given: PyTree, driven: Tensor) -> States:
        spec = driven.spec.dtype.spec((driven.shape[1], self.units))
        if given is None:
            return tuple(filled(spec, 0) for _ in range(self._states))
        listed = given if isinstance(given, list | tuple) else [given]
        states = tuple(as_tensor(x, spec.dtype) for x in listed)
        if [x.shape for x in states] != [spec.shape] * self._states:
            raise located(
                ValueError,
                f"The `initial_state` of {self.name!r} must have the shapes "
                f"{[spec.shape] * self._states}, but has {[x.shape for x in states]}.",
            )
        return states


class SimpleRNN(_Recurrent):
    """`h = activation(x @ kernel + h @ recurrent_kernel + bias)` for each step `x`.

    Inputs have shape (batch, steps, features). The result is the last `h`, or with
    `return_sequences` every one. `return_state` adds the last states, and `go_backwards` starts
    from the end. A call takes `initial_state`, and a `mask` that is false at steps to pass over.
    """

    def _step(self, x: Tensor, h: Tensor, states: States) -> States:
        return (self.activation(x + h),)


class _Gated(_Recurrent):
    def __init__(
        self,
        units: int,
        activation: Identifier = "tanh",
        recurrent_activation: Identifier = "sigmoid",
        **kwargs: Any,
    ) -> None:
        super().__init__(units, activation, **kwargs)
        self.recurrent_activation = activations.get(recurrent_activation)


class GRU(_Gated):
    """A gated recurrent unit, used as `SimpleRNN` is.

    Its kernels hold the update gate, the reset gate and the candidate side by side. The bias has a
    row for the input and one for the state, as under Keras's `reset_after=True`.
    """

    _gates, _bias_rows = 3, (2,)

    def _step(self, x: Tensor, h: Tensor, states: States) -> States:
        x_update, x_reset, x_candidate = self._split(x)
        h_update, h_reset, h_candidate = self._split(h)
        update = self.recurrent_activation(x_update + h_update)
        reset = self.recurrent_activation(x_reset + h_reset)
        candidate = self.activation(x_candidate + reset * h_candidate)
        return (update * states[0] + (1 - update) * candidate,)


class LSTM(_Gated):
    """A long short-term memory, used as `SimpleRNN` is. Its states are the output and the cell.

    Its kernels hold the input gate, the forget gate, the candidate and the output gate side by
    side. With `unit_forget_bias` the forget gate's bias starts at 1, so it begins by remembering.
    """

    _gates, _states = 4, 2

    def __init__(self, *args: Any, unit_forget_bias: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.unit_forget_bias = bool(unit_forget_bias)

    def _step(self, x: Tensor, h: Tensor, states: States) -> States:
        admit, forget, candidate, emit = self._split(x + h)
        gate = self.recurrent_activation
        cell = gate(forget) * states[1] + gate(admit) * self.activation(candidate)
        return gate(emit) * self.activation(cell), cell

    def build(self, input_shape: OpenShape) -> None:
        super().build(input_shape)
        if self.bias is not None and self.unit_forget_bias and not LOADING.value:
            self.bias.assign(where(np.arange(self.bias.size) // self.units == 1, 1, self.bias))
