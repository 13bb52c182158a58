"""Context managers that say where and how ops run."""

from autograd_lab.base.arguments import number_that, whole_number
from autograd_lab.base.blocks import Block
from autograd_lab.base.location import located
from autograd_lab.compiler.devices import opened
from autograd_lab.dtypes import CPU
from autograd_lab.dtypes.dtype import DTYPES
from autograd_lab.engine import LEVEL, CannotStage, Tensor, TensorLike
from autograd_lab.engine.context import AGGREGATION
from autograd_lab.engine.convert import copied_to
from autograd_lab.engine.placement import DEVICE


def device(name: str) -> Block[None]:
    """A context manager: tensors and Variables made inside live on this device, and ops run there.

    `name` is one of `devices()`, or "gpu" for the first GPU. Inputs from another device are copied.
    """
    own = opened(name)
    return Block(lambda: DEVICE.using(_for_this_level(own)))


def _to(self: TensorLike, device: str) -> Tensor:
    """A copy on `device`, one of `devices()`. Gradients flow through it."""
    if not isinstance(device, str) or device in DTYPES:
        raise located(
            TypeError,
            f'.to() takes the name of a device, such as "gpu", not {device!r:.100}. For a dtype, '
            "use .astype().",
        )
    own = opened(device)
    stays = DEVICE.value is None and own == self.device
    return copied_to(self, own if stays else _for_this_level(own))


TensorLike.to = _to  # type: ignore[attr-defined]


def _for_this_level(name: str) -> str:
    if LEVEL.value.staged and name not in (CPU, DEVICE.value):
        raise located(
            CannotStage,
            f"A compiled function runs on one device, so it cannot change to {name} inside. Put "
            f'`with al.device("{name}"):` around the call.',
        )
    return name


def aggregation(count: int = 4, nbytes: int = 2**27) -> Block[None]:
    """A context manager that sets when the gradients waiting at one tensor are summed early.

    That happens once there are at least `count` of them and they hold more than `nbytes`.
    """
    count = whole_number("count", count, least=2)
    number_that("nbytes", nbytes, lambda x: x >= 0, "0 or more")
    return Block(lambda: AGGREGATION.using((count, nbytes)))
