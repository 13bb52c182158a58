"""An optimizer's state as named arrays, for a saved model."""

from collections.abc import Mapping

import numpy as np

from autograd_lab.dtypes import Array
from autograd_lab.engine import Variable, assign_all
from autograd_lab.optimizers.base import Optimizer

_UNDECAYED = "excluded_from_weight_decay"


def saved_state(optimizer: Optimizer, weights: Mapping[str, Variable]) -> dict[str, np.ndarray]:
    """The counters, and the slots of `weights` as "slots/<weight's name>/<slot's name>"."""
    found = {name: np.array(v.array) for name, v in optimizer._counters().items()}
    if isinstance(rate := optimizer._rate.source, Variable):  # It may be the user's own.
        found["learning_rate"] = np.array(rate.array, np.float64)
    for name, weight in weights.items():
        for slot_name, slot in optimizer._slots.get(weight, {}).items():
            found[f"slots/{name}/{slot_name}"] = np.array(slot.array, order="C")
        if not optimizer._decays(weight):
            found[f"slots/{name}/{_UNDECAYED}"] = np.array(True)
    return found


def load_state(
    optimizer: Optimizer, weights: Mapping[str, Variable], saved: Mapping[str, Array]
) -> None:
    """Undoes `saved_state`. If anything is missing or does not fit, it assigns nothing."""
    wanted = optimizer._counters()
    # An older file has no counts. One below zero stands for a count that is not known.
    saved = {"accumulated_counts": np.full(2, -1.0), **saved}
    owners = {key.rpartition("/")[0] for key in saved if not key.endswith(f"/{_UNDECAYED}")}
    for name, weight in weights.items():
        if f"slots/{name}" in owners:
            optimizer.build(weight)
            slots = {f"slots/{name}/{key}": slot for key, slot in optimizer._slots[weight].items()}
            # A slot is missing if its setting was turned on after the last step.
            wanted |= {key: slot for key, slot in slots.items() if key in saved}
    for key, variable in wanted.items():
        if key not in saved:
            raise ValueError(f"the optimizer's {key!r} is missing")
        value = np.asarray(saved[key])
        if value.shape != variable.shape or value.dtype != variable.dtype:
            raise ValueError(
                f"the optimizer's {key!r} must be {variable.spec}, but is "
                f"{value.dtype}{list(value.shape)}"
            )
    assign_all((variable, np.asarray(saved[key])) for key, variable in wanted.items())
    spared = [weight for name, weight in weights.items() if f"slots/{name}/{_UNDECAYED}" in saved]
    optimizer.exclude_from_weight_decay(spared)
