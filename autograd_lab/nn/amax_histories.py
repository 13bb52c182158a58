"""Lets weights move between policies, though only delayed scaling has amax histories.

A history that is not given is emptied: it would describe other weights, and clip the new ones.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from autograd_lab.dtypes import Shape
from autograd_lab.engine import Operand, Variable, as_tensor
from autograd_lab.nn.paths import dotted, finder
from autograd_lab.nn.tracking import Holder, parts_of
from autograd_lab.precision.delayed import HISTORY_LENGTH, PARTS, SUFFIX
from autograd_lab.precision.staged import warn


def is_history(weight: Variable) -> bool:
    return (weight.name or "").endswith(SUFFIX) and weight.shape == (HISTORY_LENGTH,)


def emptied(weights: Iterable[Variable]) -> dict[Variable, Any]:
    return {x: np.zeros(x.shape, np.float32) for x in weights if is_history(x)}


def in_order(weights: dict[str, Variable]) -> dict[str, Variable]:
    """Histories last, and by kernel: `get_weights` must not depend on what made them first."""

    def place(name: str) -> tuple[str, int]:
        if not is_history(weights[name]):
            return "", 0
        stem = name.removesuffix(SUFFIX)
        part = max(filter(stem.endswith, PARTS), key=len)
        return stem.removesuffix(part), PARTS.index(part)

    return {name: weights[name] for name in sorted(weights, key=place)}


def _is_delayed(layer: Any) -> bool:
    return layer is not None and layer.dtype_policy.name == "mixed_float8_delayed"


def make_room(model: Holder, paths: Iterable[str]) -> None:
    """Adds the histories at these paths, which a layer has only after its first call."""
    if not (paths := [path for path in paths if path.endswith(SUFFIX)]):
        return
    known: dict[str, Any] = {"": model, "weights": model}
    known |= {dotted(f"weights/{path}"): x for path, x in parts_of(model, Holder).items()}
    find = finder(model, Holder)
    for path in paths:
        place, _, name = dotted(path).rpartition(".")
        layer = known[place] if place in known else find(place)
        if _is_delayed(layer) and (layer.built or layer.weights):
            layer._recipe_weight(name, HISTORY_LENGTH)


def without_histories(layer: Holder, given: Sequence[Operand]) -> dict[Variable, Operand] | None:
    """What `set_weights` assigns, if `given` and the layer's weights differ only by histories."""
    weights = parts_of(layer, Variable).values()
    own = [weight for weight in weights if not is_history(weight)]
    wanted, shapes = [x.shape for x in own], [as_tensor(x).shape for x in given]
    # A bias may have a history's shape. Then the two directions disagree, and nothing is guessed.
    places = _places(wanted, list(enumerate(shapes)))
    backward = _places(wanted[::-1], list(enumerate(shapes))[::-1])
    surplus = len(given) - len(own)
    if not own or surplus % len(PARTS) or places is None or places[::-1] != backward:
        return None
    if surplus and any(map(_is_delayed, [layer, *parts_of(layer, Holder).values()])):
        warn(
            "`set_weights` left out the amax histories, since they do not match those that the "
            "layers have so far. To keep them, call the model once first, or use `load_weights`."
        )
    return emptied(weights) | {weight: given[i] for weight, i in zip(own, places, strict=True)}


def _places(wanted: list[Shape], shapes: list[tuple[int, Shape]]) -> list[int] | None:
    """Where each wanted shape is first found, if all else could be a history."""
    places: list[int] = []
    for place, shape in shapes:
        if len(places) < len(wanted) and shape == wanted[len(places)]:
            places.append(place)
        elif shape != (HISTORY_LENGTH,):
            return None
    return places if len(places) == len(wanted) else None
