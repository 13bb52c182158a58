"""float32 copies of what lies in 16 or 8 bits, for tasks that cannot convert as they load."""

import contextlib
from collections.abc import Iterator

from autograd_lab.compiler.loops.lower import Lowering
from autograd_lab.compiler.loops.views import View
from autograd_lab.dtypes.layout import layout_like


def widened(to: Lowering, *views: View) -> list[View]:
    """Each in its compute dtype, laid out alike, so that NumPy and BLAS give the same results."""
    copies: dict[View, View] = {}  # Views of one memory still are: BLAS has a routine for x @ x.T.

    def wide(x: View) -> View:
        if not x.size:
            return to.temporary(x.shape, x.dtype)
        layout = layout_like(x.shape, x.strides)
        shape = [x.shape[axis] for axis in layout.axes]
        distinct = x.strided(shape, [x.strides[axis] for axis in layout.axes])
        if distinct not in copies:
            with _outside_loops(to, distinct):
                memory = to.temporary((layout.length,), x.dtype)
                strides = [layout.strides[axis] for axis in layout.axes]
                copies[distinct] = to.copy(distinct, memory.strided(shape, strides, layout.start))
        return copies[distinct].strided(x.shape, layout.strides)

    return [wide(x) if x.buffer.is_narrow else x for x in views]


def wide_copy(to: Lowering, x: View) -> View:
    """A contiguous copy in the compute dtype, made outside every loop in which `x` stays."""
    with _outside_loops(to, x):
        return to.copy(x, to.temporary(x.shape, x.dtype))


@contextlib.contextmanager
def _outside_loops(to: Lowering, x: View) -> Iterator[None]:
    """Puts new tasks before every loop in which `x` stays the same."""
    tasks, around = to.tasks, to.around
    while to.is_fixed(x):
        to.tasks, to.around = to.around[-1].before, to.around[:-1]
    yield
    to.tasks, to.around = tasks, around
