"""The functional API: calling layers on symbols records a graph, which a Model then runs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NoReturn

import numpy as np

from autograd_lab.base.arguments import whole_number
from autograd_lab.base.config import Config
from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.base.matching import leaves_along
from autograd_lab.base.tree import PyTree, flatten, map_leaves
from autograd_lab.dtypes import FLOAT32, FLOAT64, INT64, DType, DTypeLike, as_dtype
from autograd_lab.engine import Operand, Tensor, as_tensor, with_dtype
from autograd_lab.nn.building import infer_shapes, placeholder
from autograd_lab.nn.checks import as_integers, refuse_values
from autograd_lab.nn.config import decode, encode, fresh_name, map_items
from autograd_lab.ops.shapes import with_shape
from autograd_lab.precision.policy import global_policy
from autograd_lab.precision.whole_numbers import cast_input

OpenShape = tuple[int | None, ...]


class Symbol:
    """Stands for a tensor in a model that is being put together. None is a size not yet known."""

    __array_ufunc__ = None  # So that `array * symbol` comes to our own operators.
    __hash__ = object.__hash__

    if TYPE_CHECKING:  # `nn.layers.operators` attaches the operators.
        __getitem__: ClassVar[Callable[..., Symbol]]

    def __init__(
        self, shape: OpenShape, dtype: DType, name: str, call: LayerCall | None = None
    ) -> None:
        self.shape, self._dtype, self.name, self._made_by = shape, dtype, name, call

    @classmethod
    def like(cls, x: PyTree) -> Symbol:
        """For any number of examples like those in `x`."""
        dtype = x._dtype if isinstance(x, Symbol) else x.spec.dtype
        return cls((None, *x.shape[1:]) if x.ndim else (), dtype, "input")

    @property
    def dtype(self) -> np.dtype:
        return self._dtype.storage

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise located(
            TypeError,
            "A symbol from nn.Input has no values: only layers, arithmetic, slicing and `astype` "
            "accept it. Put other code in a layer, as in nn.Lambda(lambda x: anp.sin(x))(x).",
        )

    __array__ = __bool__ = __float__ = __iter__ = __eq__ = _refuse

    def __repr__(self) -> str:
        return f"Symbol(shape={self.shape}, dtype={self._dtype}, name={self.name!r})"


def Input(
    shape: Sequence[int | None],
    batch_size: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
) -> Symbol:
    """The start of a model. `shape` is that of one example, with None for a size that varies.

    Data are cast to `dtype`: float32 by default, and float64 under the float64 policy.
    """
    sizes = (batch_size, *(shape if isinstance(shape, tuple | list) else (shape,)))
    sizes = tuple(None if size is None else whole_number("shape", size, 1) for size in sizes)
    if dtype is None:
        dtype = FLOAT64 if global_policy().name == "float64" else FLOAT32
    return Symbol(sizes, as_dtype(dtype), fresh_name("input") if name is None else name)


def conform(x: PyTree, wanted: Symbol) -> Tensor:
    """`x` as the model's input `wanted`: in its dtype, and with a last axis of 1 put right."""
    x = given = as_tensor(x)
    if x.ndim == wanted.ndim - 1 and wanted.shape[-1] == 1:
        x = with_shape(x, (*x.shape, 1))
    elif x.ndim == wanted.ndim + 1 and x.shape[-1] == 1:
        x = with_shape(x, x.shape[:-1])
    sizes = zip(wanted.shape[1:], x.shape[1:], strict=False)
    if x.ndim != wanted.ndim or any(size not in (None, actual) for size, actual in sizes):
        raise located(
            ValueError,
            f"The model's input {wanted.name!r} has shape {wanted.shape}, but the data have shape "
            f"{given.shape}. The first axis counts examples: pass a single one as x[None].",
        )
    if wanted._dtype.is_float:
        return cast_input(x, wanted._dtype)
    if wanted._dtype.is_integer and x.spec.dtype is not wanted._dtype:
        if x.spec.dtype.is_float:
            x = as_integers(x, "The model takes integers, but the data hold {}.")
        if not np.can_cast(x.dtype, wanted.dtype):
            limits = np.iinfo(wanted.dtype)
            refuse_values(
                with_dtype(x, INT64),
                lambda x: (x < limits.min) | (x > min(limits.max, 2**63 - 1)),
                f"The model's input {wanted.name!r} is {wanted.dtype}, which cannot hold the "
                "integer {}. Give nn.Input a wider dtype.",
            )
    return with_dtype(x, wanted._dtype)


def symbols_in(tree: PyTree) -> list[Symbol]:
    return [leaf for leaf in flatten(tree)[0] if isinstance(leaf, Symbol)]


def _substitute(tree: PyTree, value_of: Callable[[Symbol], object]) -> PyTree:
    return map_leaves(lambda leaf: value_of(leaf) if isinstance(leaf, Symbol) else leaf, tree)


# Unknown sizes are tried twice. Whatever differs between the two results is unknown too.
_TRIALS = (83, 128), (89, 192)


def placeholders_for(tree: PyTree, trial: int = 0) -> PyTree:
    """`tree` with a placeholder for each symbol."""
    batch, other = _TRIALS[trial]

    def stand_in(symbol: Symbol) -> Tensor:
        shape = (size or (other if axis else batch) for axis, size in enumerate(symbol.shape))
        return placeholder(symbol._dtype.spec(tuple(shape)))

    return _substitute(tree, stand_in)


def symbols_for(first: PyTree, second: PyTree, name: str, call: LayerCall | None = None) -> PyTree:
    """Symbols for the results of the two trials."""
    leaves, structure = flatten(map_leaves(as_tensor, first))
    symbols = []
    for x, y in zip(leaves, flatten(map_leaves(as_tensor, second))[0], strict=True):
        shape = tuple(a if a == b else None for a, b in zip(x.shape, y.shape, strict=True))
        symbols.append(Symbol(shape, x.spec.dtype, name, call))
    return structure.build(symbols)


@dataclass(eq=False)
class LayerCall:
    """One call of a layer on symbols."""

    layer: Function
    args: tuple[PyTree, ...]
    kwargs: dict[str, PyTree]
    outputs: PyTree = None
    order: int = field(default_factory=itertools.count().__next__)


def record_call(
    layer: Function, name: str, args: tuple[PyTree, ...], kwargs: dict[str, PyTree]
) -> LayerCall:
    args, kwargs = map_leaves(lambda leaf: leaf, (args, kwargs))  # Copies the user's lists.
    call = LayerCall(layer, args, kwargs)
    try:
        trials = [placeholders_for((args, kwargs), trial) for trial in (0, 1)]
        first, second = (infer_shapes(layer, *args, **kwargs) for args, kwargs in trials)
    except Exception as error:
        shapes = ", ".join(str(symbol.shape) for symbol in symbols_in((args, kwargs)))
        error.add_note(
            f"This came from calling the layer {name!r} on {shapes}. The sizes 83, 89, 128 "
            "and 192 stand in for None."
        )
        raise
    call.outputs = symbols_for(first, second, name, call)
    return call


class Graph:
    """The calls that lead from `inputs` to `outputs`, in the order in which they were made."""

    def __init__(self, inputs: PyTree, outputs: PyTree) -> None:
        for what, tree in ("inputs", inputs), ("outputs", outputs):
            if not symbols_in(tree) or len(symbols_in(tree)) != len(flatten(tree)[0]):
                raise located(
                    TypeError,
                    f"`{what}` must come from nn.Input and the layers called on it, but got "
                    f"{tree!r}.",
                )
        self.inputs, self.outputs = (map_leaves(lambda leaf: leaf, x) for x in (inputs, outputs))
        self.input_list = symbols_in(inputs)
        known, calls, waiting = set(map(id, self.input_list)), set(), symbols_in(outputs)
        if len(known) != len(self.input_list):
            raise located(ValueError, "`inputs` lists one input twice.")
        while waiting:
            symbol = waiting.pop()
            if id(symbol) in known or symbol._made_by in calls:
                continue
            if symbol._made_by is None:
                raise located(
                    ValueError, f"The outputs depend on {symbol.name!r}, which is not in `inputs`."
                )
            calls.add(symbol._made_by)
            waiting += symbols_in((symbol._made_by.args, symbol._made_by.kwargs))
        self.calls = sorted(calls, key=lambda call: call.order)

    def run(self, inputs: PyTree) -> PyTree:
        pairs = zip(self.input_list, self._one_for_each_input(inputs), strict=True)
        values = {id(symbol): conform(x, symbol) for symbol, x in pairs}
        for call in self.calls:
            args, kwargs = _substitute((call.args, call.kwargs), lambda symbol: values[id(symbol)])
            results = flatten(call.layer(*args, **kwargs))[0]
            for symbol, result in zip(symbols_in(call.outputs), results, strict=True):
                values.setdefault(id(symbol), result)
        return _substitute(self.outputs, lambda symbol: values[id(symbol)])

    def _one_for_each_input(self, inputs: PyTree) -> list[Operand]:
        names = [symbol.name for symbol in self.input_list]
        if isinstance(inputs, dict):
            if isinstance(self.inputs, dict):
                return leaves_along(flatten(self.inputs)[1], inputs, "The model's inputs")
            if set(inputs) != set(names):
                raise located(
                    ValueError, f"The model's inputs are {names}, but the data has {list(inputs)}."
                )
            return [inputs[name] for name in names]
        leaves = flatten(inputs)[0]
        if len(leaves) != len(names):
            raise located(
                ValueError, f"The model's inputs are {names}, but it got {len(leaves)} arrays."
            )
        return leaves

    def get_config(self) -> Config:
        layers = list(dict.fromkeys(call.layer for call in self.calls))
        sources = [input_config(symbol) for symbol in self.input_list]
        return {"sources": sources} | encode({"layers": layers} | self.connections())

    def connections(self) -> Config:
        """Layers and symbols are numbered as they appear: the inputs, then each call's outputs."""
        symbols = self.input_list + symbols_in([call.outputs for call in self.calls])
        numbers = {id(symbol): number for number, symbol in reversed(list(enumerate(symbols)))}
        layers = list(dict.fromkeys(call.layer for call in self.calls))

        def refer(tree: PyTree) -> PyTree:
            return _substitute(tree, lambda symbol: {"__symbol__": numbers[id(symbol)]})

        return {
            "calls": [
                {"layer": layers.index(c.layer), "args": refer(c.args), "kwargs": refer(c.kwargs)}
                for c in self.calls
            ],
            "inputs": refer(self.inputs),
            "outputs": refer(self.outputs),
        }


def graph_from_config(config: Config) -> dict[str, PyTree]:
    """The `inputs` and `outputs` of a new graph, from `Graph.get_config`."""
    symbols = inputs_from_config(config["sources"])
    layers = decode(config["layers"])

    def resolve(tree: PyTree) -> PyTree:
        if isinstance(tree, dict) and "__symbol__" in tree:
            return symbols[tree["__symbol__"]]
        return map_items(resolve, tree)

    for call in config["calls"]:
        args, kwargs = resolve(decode((call["args"], call["kwargs"])))
        symbols += symbols_in(layers[call["layer"]](*args, **kwargs))
    return {"inputs": resolve(config["inputs"]), "outputs": resolve(config["outputs"])}


def input_config(symbol: Symbol) -> Config:
    return {"batch_shape": list(symbol.shape), "dtype": symbol._dtype.name, "name": symbol.name}


def inputs_from_config(config: PyTree) -> PyTree:
    """Undoes `input_config`, wherever its result stands in `config`."""
    if not (isinstance(config, dict) and "batch_shape" in config):
        return map_items(inputs_from_config, config)
    sizes = [None if n is None else whole_number("shape", n, 1) for n in config["batch_shape"]]
    return Symbol(tuple(sizes), as_dtype(config["dtype"]), config["name"])
