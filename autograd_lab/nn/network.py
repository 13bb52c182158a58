"""`Network`: the part of a `Model` that holds layers and connects them."""

from collections.abc import Sequence
from typing import Any, Self

from autograd_lab.base.config import Config
from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree, flatten, map_leaves
from autograd_lab.data.arrays import Columns, column_names
from autograd_lab.dtypes import FLOAT32
from autograd_lab.engine import LEVEL, TensorLike
from autograd_lab.nn.building import infer_shapes
from autograd_lab.nn.columns import check_columns, check_rows
from autograd_lab.nn.context import TRAINING
from autograd_lab.nn.graph import Graph, Symbol, graph_from_config, placeholders_for, symbols_in
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.paths import finder
from autograd_lab.nn.tracking import LayerList, own_parts


class Network(Layer):
    """Runs the graph from `inputs` to `outputs`, or else a subclass's `call`."""

    _is_chain = False  # A Sequential has one input and one output, even before it is built.

    def __init__(self, inputs: PyTree = None, outputs: PyTree = None, **kwargs: Any) -> None:
        graph = None if inputs is None and outputs is None else Graph(inputs, outputs)
        # A graph leaves the casting to its layers, whose policies may differ.
        kwargs.setdefault("autocast", graph is None)
        super().__init__(**kwargs)
        self._graph, self._only_connects = graph, graph is not None
        self._input_symbols: PyTree = None
        self._output_symbols: PyTree = None
        self._columns: Columns = {}  # Those of the tables that it was trained on.
        if graph is not None:
            self._layers = tuple(dict.fromkeys(call.layer for call in graph.calls))
            self._input_symbols, self._output_symbols = graph.inputs, graph.outputs
            self._build_for((), {})

    def call(self, inputs: PyTree, training: bool | None = None) -> PyTree:
        if self._graph is None:
            return super().call(inputs)
        with TRAINING.using(TRAINING.value if training is None else training):
            return self._graph.run(inputs)

    @property
    def layers(self) -> list[Layer]:
        """The layers that the model holds directly, in a new list."""
        held = (part for _, part in own_parts(self) if isinstance(part, Layer))
        return LayerList(dict.fromkeys(held))

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        """One of `layers`, by name or by place. A dotted path leads to a layer inside another."""
        if index is not None:
            return self.layers[index]
        for layer in self.layers:
            if layer.name == name:
                return layer
        if name is not None and (found := finder(self, Layer)(name)) is not None:
            return found
        names = [layer.name for layer in self.layers]
        raise located(ValueError, f"There is no layer {name!r}. The layers are {names}.")

    @property
    def input(self) -> PyTree:
        """The symbols from `nn.Input` with which the model begins."""
        return super().input if self._output_symbols is None else self._input_symbols

    @property
    def output(self) -> PyTree:
        """The symbols with which the model ends."""
        return super().output if self._output_symbols is None else self._output_symbols

    @property
    def inputs(self) -> list[Symbol] | None:
        """`input` as a list, or None if the model did not start from `nn.Input`."""
        return None if self._output_symbols is None else symbols_in(self._input_symbols)

    @property
    def outputs(self) -> list[Symbol] | None:
        """`output` as a list, or None if the model did not start from `nn.Input`."""
        return None if self._output_symbols is None else symbols_in(self._output_symbols)

    def _as_input(self, value: PyTree, training: bool) -> PyTree:
        if not isinstance(value, TensorLike):
            check_rows(value, self._known_columns())
            if columns := column_names(value, "x"):
                is_taped = bool(LEVEL.value.listeners)
                self._see_columns(columns, training or is_taped)
        first = self._input_symbols
        if type(value) is dict and type(first) is dict and value.keys() == first.keys():
            value = {key: value[key] for key in first}  # `call` may go through them in order.
        return super()._as_input(value, training)

    def _see_columns(self, columns: Columns, training: bool) -> None:
        check_columns(columns, self._known_columns())
        if training:
            self._columns = self._columns | columns

    def _known_columns(self) -> Columns:
        """Its own, and those of a model that was trained alone and now gets the input as it is."""
        for inner in self._first_layers():
            if isinstance(inner, Network) and (names := inner._known_columns().get("x")):
                return {"x": names} | self._columns
        return self._columns

    def _first_layers(self) -> Sequence[object]:
        if self._graph is None:
            return self._layers[:1] if self._is_chain else ()
        x = self._graph.inputs
        return [call.layer for call in self._graph.calls if call.args and call.args[0] is x]

    def _build_for(self, args: tuple[PyTree, ...], kwargs: dict[str, PyTree]) -> None:
        super()._build_for(args, kwargs)
        leaves = flatten(args)[0]
        if len(args) == 1 and all(isinstance(x, TensorLike | Symbol) for x in leaves):
            self._input_symbols = map_leaves(Symbol.like, args[0])  # For `summary`.

    def _build_from_shape(self, input_shape: Sequence[int | None]) -> None:
        """Makes the weights of all the layers, for inputs of a shape such as (None, 64)."""
        if not self._building:  # Otherwise this is a subclass's `super().build`.
            infer_shapes(self, placeholders_for(Symbol(tuple(input_shape), FLOAT32, "input")))

    def _arguments(self) -> Config:
        arguments, given = super()._arguments(), self._given
        if self._graph is not None and (given is None or symbols_in(dict(given.arguments))):
            arguments = {name: x for name, x in arguments.items() if not symbols_in(x)}
            arguments["graph"] = self._graph.get_config()
        for name in "inputs", "outputs":  # A subclass's `super().get_config()` lists these.
            if not self._was_given(name):
                arguments.pop(name, None)
        return arguments

    @classmethod
    def _from_config(cls, config: Config) -> Self:
        config = dict(config)
        if isinstance(config.get("graph"), dict) and "calls" in config["graph"]:
            config |= graph_from_config(config.pop("graph"))
        return super()._from_config(config)


# Set afterwards, so that `__call__` does not take it for a subclass's own `build`.
Network.build = Network._build_from_shape  # type: ignore[method-assign, assignment]
