"""Ops that find positions by order. Gradients flow through the gathers that use the positions."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from autograd_lab.dtypes import INT64, Array
from autograd_lab.engine import Flags, Op, Tensor, bind
from autograd_lab.ops.shapes import batch_along_axis, map_all

ARGSORT = Op(
    "argsort",
    lambda x, axis: np.argsort(x, axis, stable=True).astype(np.int64, copy=False),
    lambda x, axis: INT64.spec(x.shape),
    batch=batch_along_axis,
)


def _search_kernel(table: Array, values: Array, side: Literal["left", "right"]) -> Array:
    """Under vmap, `table` is a stack of sorted rows, and `values` has the same leading axes."""
    places = np.empty(values.shape, np.int64)
    for example in np.ndindex(table.shape[:-1]):
        places[example] = np.searchsorted(table[example], values[example], side)
    return places


def _batch_search(op: Op, inputs: Sequence[Tensor], mapped: Flags, side: str) -> Tensor:
    one_table = not mapped[0] and inputs[0].ndim == 1
    return bind(op, *(inputs if one_table else map_all(inputs, mapped)), side=side)


SEARCHSORTED = Op(
    "searchsorted",
    _search_kernel,
    lambda table, values, side: INT64.spec(values.shape),
    batch=_batch_search,
)
