"""`Sequential`: a model whose layers form a chain."""

from collections.abc import Iterable
from typing import Any, Self

from autograd_lab.base.config import Config
from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree
from autograd_lab.nn.graph import Input, Symbol, conform, input_config, inputs_from_config
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.model import Model


class Sequential(Model):
    """Each layer takes the output of the one before.

    If the first item is an `nn.Input`, the weights are made at once. Otherwise the first call
    makes them.
    """

    _is_chain = True
    _layers: tuple[Layer, ...]

    def __init__(self, layers: Iterable[Layer | Symbol] | None = None, **kwargs: Any) -> None:
        kwargs.setdefault("autocast", False)
        super().__init__(**kwargs)
        self._layers, self._only_connects = (), True
        if isinstance(layers, Layer):
            raise located(TypeError, "Give Sequential a list: nn.Sequential([first, second]).")
        for layer in layers or ():
            self.add(layer)

    def add(self, layer: Layer | Symbol) -> None:
        """Puts a layer at the end."""
        is_first = not self._layers and self._output_symbols is None
        if isinstance(layer, Symbol) and is_first and layer._made_by is None:
            self._input_symbols = self._output_symbols = layer
            self.built = True
            return
        if not isinstance(layer, Layer):
            raise located(
                TypeError,
                f"A Sequential holds layers, after at most one nn.Input, but got {layer!r}. Make "
                "a layer of a class by calling it, and of a function with nn.Lambda(function).",
            )
        if is_first and layer.input_shape is not None:
            self.add(
                Input(layer.input_shape, dtype="float64" if layer.dtype == "float64" else None)
            )
        if self._output_symbols is not None:
            self._output_symbols = layer(self._output_symbols)
        elif is_first:
            self._needs_features = layer._needs_features
        self._layers += (layer,)
        if not self._trainable:
            layer.trainable = False

    def pop(self) -> Layer:
        """Takes off the last layer, and returns it."""
        if not self._layers:
            raise located(TypeError, f"{self.name!r} has no layer to pop.")
        *kept, last = self._layers
        self._layers = tuple(kept)
        self._reconnect()
        return last

    def _reconnect(self) -> None:
        """Finds the output symbols again, after a change of the layers."""
        if self._output_symbols is None:
            self._needs_features = bool(self._layers) and self._layers[0]._needs_features
            return
        symbols = self._input_symbols
        for layer in self._layers:
            earlier = (call.outputs for call in layer._calls if call.args[0] is symbols)
            found = next(earlier, None)
            symbols = layer(symbols) if found is None else found
        self._output_symbols = symbols

    def call(self, inputs: PyTree, training: bool | None = None) -> PyTree:
        if self._output_symbols is not None:
            is_wrapped = isinstance(inputs, list | tuple) and len(inputs) == 1
            inputs = conform(inputs[0] if is_wrapped else inputs, self._input_symbols)
        for layer in self._layers:
            inputs = layer(inputs, training=training)
        return inputs

    def _arguments(self) -> Config:
        arguments = super()._arguments()
        if "layers" in arguments or type(self).__init__ is Sequential.__init__:
            start = [] if self._output_symbols is None else [input_config(self._input_symbols)]
            arguments["layers"] = [*start, *self._layers]
        return arguments

    @classmethod
    def _from_config(cls, config: Config) -> Self:
        first, *rest = config.get("layers") or [None]
        if isinstance(first, dict) and "batch_shape" in first:
            config = config | {"layers": [inputs_from_config(first), *rest]}
        return super()._from_config(config)
