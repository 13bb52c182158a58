"""The table that `Model.summary` prints."""

from typing import Any

from autograd_lab.base.tree import PyTree, flatten
from autograd_lab.nn.building import infer_shapes
from autograd_lab.nn.context import LAYER_OUTPUTS
from autograd_lab.nn.graph import placeholders_for, symbols_for
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.network import Network
from autograd_lab.nn.paths import by_dotted_path


def summary_lines(model: Network, expand_nested: bool) -> list[str]:
    outputs = _output_symbols(model)
    rows = [("Layer", "Type", "Output shape", "Output dtype", "Weights")]
    nested = by_dotted_path(model, Layer).items()
    for name, layer in nested if expand_nested else [(x.name, x) for x in model.layers]:
        symbols = flatten(outputs.get(layer))[0]
        shapes = ", ".join(str(symbol.shape) for symbol in symbols) or "?"
        dtypes = ", ".join(dict.fromkeys(symbol._dtype.name for symbol in symbols)) or "?"
        count = f"{layer.count_params():,}" if layer.built else "?"
        rows.append((name, type(layer).__name__, shapes, dtypes, count))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [
        "  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])]) for row in rows
    ]
    rule = "─" * len(table[0])
    return [f"Model {model.name!r}", table[0], rule, *table[1:], rule, _totals(model)]


def _totals(model: Network) -> str:
    if not (model.built or model.weights):
        return "The weights are not made yet. Start the model with nn.Input, or call it on data."
    trainable = sum(weight.size for weight in model.trainable_variables)
    dtypes = " and ".join(dict.fromkeys(weight.spec.dtype.name for weight in model.weights))
    size = sum(weight.nbytes for weight in model.weights) / 1024
    shown = f"{size:.1f} KiB" if size < 1024 else f"{size / 1024:.1f} MiB"
    counts = f"{model.count_params():,} weights, {trainable:,} of them trainable"
    return f"{counts}: {shown} in {dtypes}" if dtypes else "No weights"


def _output_symbols(model: Network) -> dict[Layer, PyTree]:
    """What each layer returns, found by running the model on shapes alone."""
    if model._input_symbols is None:
        return {}
    trials: list[dict[Any, PyTree]] = [{}, {}]
    try:
        for trial, outputs in enumerate(trials):
            with LAYER_OUTPUTS.using(outputs):
                infer_shapes(model, placeholders_for(model._input_symbols, trial))
        return {
            layer: symbols_for(first, trials[1][layer], layer.name)
            for layer, first in trials[0].items()
        }
    except Exception:  # A `call` that needs real values, or more arguments. The table shows "?".
        return {}
