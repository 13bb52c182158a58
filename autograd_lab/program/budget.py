"""Decides which arrays a recording keeps whole. Of the others it keeps a Summary."""

from collections.abc import Sequence

from autograd_lab.dtypes.packed import may_share_memory
from autograd_lab.engine import READ, Op, Tensor
from autograd_lab.engine.tensor import next_serial
from autograd_lab.program.recording import Value

COPIES_OF_A_WEIGHT = 5
"""What a mixed-precision step makes of a weight: a cast, and the parts of its gradient."""

LEAST_FOR_INPUTS = 2**24


class Budget:
    """Three accounts of bytes, so that a model's weights never crowd out its activations.

    A *weight* is what a Variable held at first, or a Tensor that is older than the recording.
    It is in memory anyway, and costs nothing.
    """

    def __init__(self, max_bytes: float) -> None:
        self._for_values = max_bytes
        self._for_copies = max_bytes  # Casts and gradients of weights. Each weight adds to it.
        self._for_inputs = max(max_bytes, LEAST_FOR_INPUTS)  # What no op could compute again.
        self._weights: set[int] = set()  # By serial number, with their casts and views.
        self._sizes: set[int] = set()
        self._start = next_serial()

    def begin(self) -> None:
        self._start = next_serial()

    @property
    def is_spent(self) -> bool:
        return self._for_values < 0

    def keeps_input(self, x: Tensor, is_weight: bool, may_replay: bool) -> bool:
        """For a value that came from outside."""
        if is_weight or x.serial < self._start:
            self._add_weight(x)
            # Parts of a packed weight's gradient may still be float32.
            self._for_copies += COPIES_OF_A_WEIGHT * x.size * x.spec.dtype.compute.itemsize
            return True
        self._for_values -= x.array.nbytes
        return not self.is_spent or (may_replay and self.keeps_for_replay(x.array.nbytes))

    def keeps_for_replay(self, nbytes: int) -> bool:
        self._for_inputs -= nbytes
        return self._for_inputs >= 0

    def keeps_result(self, y: Tensor, op: Op, inputs: Sequence[Value], is_backward: bool) -> bool:
        if op is READ or (op.exact and len(inputs) == 1 and inputs[0].serial in self._weights):
            self._add_weight(y)
        elif not (is_backward and y.size in self._sizes):
            self._for_values -= y.array.nbytes
            return not self.is_spent
        whole = (x.stored for x in inputs if isinstance(x.kept, Tensor))
        if op.exact and any(may_share_memory(x, y.array) for x in whole):
            return True
        self._for_copies -= y.array.nbytes
        return self._for_copies >= 0

    def _add_weight(self, x: Tensor) -> None:
        self._weights.add(x.serial)
        self._sizes.add(x.size)
