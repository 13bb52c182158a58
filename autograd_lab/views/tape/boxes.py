"""Looks up what a box and the caption say at one step, as tape/cards.js and tape/story.js do."""

from typing import NamedTuple

from autograd_lab.views import palette
from autograd_lab.views.tape.colours import Fill
from autograd_lab.views.tape.items import Item
from autograd_lab.views.tape.scene import Scene, state_at
from autograd_lab.views.tape.story import QUESTIONS, Row, StoryStep


class Card(NamedTuple):
    title: str
    value: str
    gradient: str
    badge: str
    fill: str


def colour_of(fill: Fill) -> str:
    return palette.tint(getattr(palette, fill[0].upper()), fill[1])


def card(scene: Scene, item: Item, index: int, is_hidden: bool, colouring: str) -> Card:
    """With `is_hidden`, the results of step `index` are still to be predicted."""
    step, known, face = scene.steps[index], index - is_hidden, scene.items[item.face]
    value = scene.values.entries[face.value]
    state, mark = state_at(face.gradients, known), state_at(item.marks, known)
    text, gradient = value.text if face.born <= known else "", state.text if state else ""
    if is_hidden and step.kind == "forward":
        text = "?" if face.index == step.node else text
    elif is_hidden and any(to == face.index for to, _, _ in step.flows):
        gradient = "∇ ?"
    labels = {"dtype": value.dtype.name, "arithmetic": item.arithmetic, "memory": item.memory}
    facts = labels | {"trouble": mark.kind if mark else ""}
    if state and state.value is not None:
        facts["gradient"] = scene.values.entries[state.value].shade
    fill = scene.colourings[colouring].fills.get(facts.get(colouring, ""))
    badge = labels.get(colouring, item.about if item.children else "")
    badge = mark.badge if mark and mark.kind else badge
    return Card(item.title, text, gradient, badge, colour_of(fill) if fill else palette.PAPER)


def blame(frame: Item, known: int) -> str:
    mark = state_at(frame.marks, known)
    return mark.badge if mark and mark.kind == "blamed" else ""


def _worked(row: Row, is_hidden: bool = False) -> str:
    return row.numbers + ("?" if is_hidden and row.is_answer else row.result)


def caption(step: StoryStep, is_hidden: bool) -> list[str]:
    lines = [f"{step.phase}: {''.join(step.heading)}"]
    lines += [step.alert.text] if step.alert and not is_hidden else []
    for row in step.rows:
        if row.result:
            lines.append(f"{row.label}{row.name}: {row.formula}{_worked(row, is_hidden)}")
        lines.append("" if is_hidden and row.is_answer else row.note)
    lines.append("  ".join(said + number for _, said, number in step.results))
    return [*filter(None, lines), *step.remarks, *([QUESTIONS[step.kind]] if is_hidden else [])]


def in_brief(scene: Scene, step: StoryStep) -> str:
    """The step's equations alone, for `TapeGraph.steps`."""
    if step.node is None:
        told = None if step.backward is None else scene.passes[step.backward]
        if told and (retry := told.original.retry):
            return f"The scale {told.scale} was too large. The tape tries {retry.scale:.10g}."
        if told:
            return "The backward pass is done" + ("." if told.is_finite else ", with inf or NaN.")
        return "Nothing has run yet."
    item, first = scene.items[step.node], step.rows[0]
    if step.kind == "forward":
        lines = [f"{item.title} = {_worked(first)}"]
    elif step.kind == "seed":
        lines = [f"The backward pass starts at {item.name} with {first.result}."]
    elif step.kind == "sum":
        lines = [f"{step.rows[-1].label.capitalize()} at {item.name}: {_worked(step.rows[-1])}"]
    else:
        lines = [f"Back through {item.title}, with {first.formula}{first.result}"]
        lines += [
            f"to {x.name}: {x.formula}{_worked(x)}" if x.result else x.note for x in step.rows[1:]
        ]
    return "\n".join(lines + ([step.alert.text] if step.alert else []))
