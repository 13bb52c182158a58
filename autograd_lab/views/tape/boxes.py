"""What a still shows at one step: its boxes with their text and colour, and the arrows."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field

from autograd_lab.views import palette
from autograd_lab.views.tape.narration import narrate
from autograd_lab.views.tape.scene import Data, Scene, held

_DTYPE_COLOURS = {
    "float64": palette.YELLOW,
    "float32": palette.SKY,
    "float16": palette.ORANGE,
    "bfloat16": palette.GREEN,
}
_TROUBLE = {
    "made": (palette.tint(palette.OVERFLOW, 0.3), "inf or NaN begins"),
    "flushed": (palette.tint(palette.UNDERFLOW, 0.3), "underflows to 0"),
    "carried": (palette.tint(palette.OVERFLOW, 0.1), "inf or NaN carried on"),
}
"""Worst first."""


@dataclass
class Box:
    """A node, or a folded group. `frame` is the unfolded group that it lies in."""

    kind: str  # "leaf", "op" or "folded".
    title: str
    frame: int
    value: str = ""
    gradient: str = ""
    badge: str = ""
    fill: str = palette.PAPER
    active: bool = False


@dataclass
class Picture:
    boxes: dict[str, Box] = field(default_factory=dict)
    frames: dict[int, tuple[int, str]] = field(default_factory=dict)  # Parent and label.
    arrows: dict[tuple[str, str], bool] = field(default_factory=dict)  # Has a gradient gone by?
    legend: dict[str, str] = field(default_factory=dict)  # Text and colour.
    caption: list[str] = field(default_factory=list)


def box_keys(scene: Scene, unfolded: Collection[int]) -> list[str]:
    """For each node the box that shows it: its own, `n7`, or that of a folded group, `g2`."""
    hiders = [""]
    for index, group in enumerate(scene.groups[1:], 1):  # Parents come first.
        hiders.append(hiders[group["parent"]] or ("" if index in unfolded else f"g{index}"))
    return [hiders[node["group"]] or f"n{index}" for index, node in enumerate(scene.nodes)]


def picture(scene: Scene, step: int, unfolded: Collection[int], by: str, predict: bool) -> Picture:
    shown, keys = Picture(), box_keys(scene, set(unfolded))
    for index in sorted(set(unfolded)):
        group = scene.groups[index]
        if group["parent"] == 0 or group["parent"] in shown.frames:
            shown.frames[index] = group["parent"], _label(group, step)
    members: dict[str, list[Data]] = {}
    for key, node in zip(keys, scene.nodes, strict=True):
        members.setdefault(key, []).append(node)
        for source in node["inputs"]:
            if keys[source] != key:
                shown.arrows.setdefault((keys[source], key), False)
    current = scene.steps[step]
    known = step - 1 if predict and current["kind"] in ("forward", "rule", "sum") else step
    for past in scene.steps[: known + 1]:
        is_wiped = "pass" in past and scene.passes[past["pass"]].get("until", math.inf) <= known
        for send in () if is_wiped else past.get("sends", ()):
            if (arrow := (keys[send["to"]], keys[past["node"]])) in shown.arrows:
                shown.arrows[arrow] = True

    for key, nodes in members.items():
        face = nodes[0]
        box = Box("leaf" if face["born"] < 0 else "op", face["title"], face["group"])
        if key[0] == "g":
            group = scene.groups[int(key[1:])]
            box = Box("folded", _label(group, step), group["parent"])
            face = scene.nodes[group["face"]]
        _fill_in(box, scene, face, nodes, known, by, shown.legend)
        box.active = "node" in current and keys[current["node"]] == key
        shown.boxes[key] = box
    if step < len(scene.steps) - 1:
        shown.caption = narrate(scene, step, hide_result=known < step)
    shown.caption += scene.notes
    return shown


def _label(group: Data, step: int) -> str:
    blame = group.get("blame")
    return (
        f"{group['label']} {blame['text']}" if blame and blame["from"] <= step else group["label"]
    )


def _fill_in(
    box: Box, scene: Scene, face: Data, nodes: list[Data], step: int, by: str, legend: Data
) -> None:
    """A folded box shows the value that comes out of it, and the worst trouble inside it."""
    value = scene.values.entries[face["value"]]
    box.value = value["text"] if face["born"] <= step else "…"
    complete = [x for x in held(face["grads"], step) if not x.get("partial")]
    gradient = scene.values.entries[complete[-1]["value"]] if complete else None
    if gradient:
        box.gradient = "∇ " + gradient.get("brief", gradient["text"])
    marks = {x["kind"]: x["badge"] for node in nodes for x in held(node["marks"], step)}
    worst = next((kind for kind in _TROUBLE if kind in marks), None)
    if worst:
        box.badge = marks[worst]
    if by == "trouble" and worst:
        box.fill, meaning = _TROUBLE[worst]
        legend[meaning] = box.fill
    elif by == "dtype":
        dtype = scene.values.dtype_at(face["value"])
        colour = _DTYPE_COLOURS.get(dtype.name, palette.PURPLE if dtype.is_float else palette.LINE)
        box.fill = legend[dtype.name] = palette.tint(colour, 0.3)
        box.badge = box.badge or dtype.name
    elif by == "gradient" and gradient and gradient["size"]:
        low, high = scene.gradient_decades
        share = (math.log10(gradient["size"]) - low) / (high - low)
        box.fill = _shade(share)
        legend |= {f"gradient 1e{low}": _shade(0), f"gradient 1e{high}": _shade(1)}


def _shade(share: float) -> str:
    return palette.tint(palette.ORANGE, 0.05 + 0.55 * share)
