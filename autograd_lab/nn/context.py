"""What the layers of one forward pass share."""

from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from autograd_lab.base.settings import Setting, setting, using
from autograd_lab.base.tree import PyTree
from autograd_lab.engine import Tensor


class Shard(NamedTuple):
    start: int
    size: int  # 0 if the replica runs on a borrowed row.
    total: int


TRAINING = setting(False, changes_ops=True)
"""What a layer that is not told inherits."""
SHARE = setting(1.0, changes_ops=True)
"""This replica's part of the batch."""
SHARD: Setting[Shard | None] = setting(None, changes_ops=True)
"""Where this replica's rows lie in the batch, if there are several replicas."""
LOADING = setting(False)
"""Whether a file is about to give the weights their values."""


@dataclass
class StepNotes:
    """What `fit` must know of a `train_step`, which may be the user's."""

    read_batch_share: bool = False
    tracked_loss: bool = False
    level: object = None  # That of the step itself.


# Each replica makes its own pass, so these are not declared with `setting`: none is inherited.
IN_LAYER = Setting(False)
LAYER_OUTPUTS: Setting[dict[object, PyTree] | None] = Setting(None)
STEP_NOTES: Setting[StepNotes | None] = Setting(None)
_ADDED_LOSSES: Setting[WeakKeyDictionary[object, list[Tensor]] | None] = Setting(None)


def added_losses() -> WeakKeyDictionary[object, list[Tensor]]:
    """By layer, what `add_loss` was given in this thread's last pass."""
    if _ADDED_LOSSES.value is None:
        _ADDED_LOSSES.value = WeakKeyDictionary()
    return _ADDED_LOSSES.value


def separate_pass() -> using:
    """For a pass whose penalties must not turn up in `layer.losses` afterwards."""
    return _ADDED_LOSSES.using(None)
