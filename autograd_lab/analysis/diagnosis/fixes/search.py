"""Looks for the fewest places that cure a step by computing in a wider dtype."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from autograd_lab.analysis.diagnosis import progress
from autograd_lab.analysis.diagnosis.findings import Remedy, Trial, line_name, location_of
from autograd_lab.analysis.diagnosis.fixes.places import Place, Places
from autograd_lab.analysis.diagnosis.fixes.pytorch.search import by_dtype_in_pytorch
from autograd_lab.analysis.diagnosis.fixes.wide_edits import edited
from autograd_lab.analysis.diagnosis.fixes.wide_region import Plan, without_edit, would_change
from autograd_lab.analysis.diagnosis.twin import HARMFUL_ERROR, Twin
from autograd_lab.analysis.layers import layer_path, torch_function_of
from autograd_lab.analysis.wording import footnote, listed
from autograd_lab.base.location import Location, is_user_file
from autograd_lab.dtypes import FLOAT32, FLOAT64, Array, DType
from autograd_lab.program.control import Control
from autograd_lab.program.recording import RecordedNode

_NEARBY = 12
_MOST_TRIALS = 60
"""After so many, the search makes do with the places that it has not ruled out."""


def by_dtype(
    twin: Twin,
    culprit: RecordedNode,
    limits: Sequence[Array] = (),
    worst: Callable[[Array], float] | None = None,
) -> Remedy | None:
    """An edit that meets the first `limits` that any can, or else what helped in a replay."""
    if torch_function_of(culprit):
        return by_dtype_in_pytorch(twin, culprit, [twin.allowed, *limits][-1], is_range=not limits)
    progress.now("trying edits")
    places, worst = Places(twin.step), worst or twin.worst
    ordered = _nearest_first(places, culprit.owner)
    goals = [(goal, ordered) for goal in limits or [twin.allowed]]
    # Where lost digits lie behind the fault, a few more places may cure both at once.
    if not limits and (is_noisy := twin.is_significant & (twin.noise > 2 * HARMFUL_ERROR)).any():
        goals.insert(0, (np.where(is_noisy, HARMFUL_ERROR, twin.allowed), ordered[:_NEARBY]))
    ways = itertools.product([FLOAT32, FLOAT64], [edited, without_edit], goals)
    for wide, make, (goal, nearby) in ways:
        candidates = [place for place in nearby if would_change(place, wide)]
        if plan := _smallest(twin, goal, candidates, functools.partial(make, places, wide=wide)):
            plan = _without_gaps(twin, goal, places, plan, wide)
            part, footnotes = _in_words(plan.places, location_of(culprit))
            what = f"this edit, {wide} for {part}" if plan.edits else f"{wide} for {part}"
            trial = Trial(what, worst(twin.errors), worst(twin.errors_in(plan.variation)))
            return Remedy(_advice(places, plan, part, wide), trial, plan.edits, footnotes)
    return None


def _nearest_first(places: Places, culprit: RecordedNode) -> list[Place]:
    """The culprit's place, and then the others by how many ops lie between."""
    reached, users = [culprit], places.step.users
    seen = {culprit}
    for node in reached:  # It grows on the way: a breadth-first walk.
        onward = [user for y in node.outputs for user in users.get(y, ())]
        for other in [*onward, *[x.maker for x in node.inputs if x.maker]]:
            if other not in seen:
                seen.add(other)
                reached.append(other)
    return list(dict.fromkeys(places.of[x.owner] for x in reached if x.owner in places.of))


def _smallest(
    twin: Twin, limits: Array, candidates: list[Place], make: Callable[[Iterable[Place]], Plan]
) -> Plan | None:
    verdicts: dict[frozenset[Place], bool] = {}

    def cures(chosen: Sequence[Place]) -> bool:
        plan = make(chosen)
        if (key := frozenset(plan.places)) not in verdicts:
            is_worth_it = bool(key) and len(verdicts) < _MOST_TRIALS
            verdicts[key] = is_worth_it and twin.stays_within(limits, plan.variation)
        return verdicts[key]

    def needed(kept: list[Place], doubtful: list[Place]) -> list[Place]:
        """The fewest of the `doubtful` that cure beside the `kept`, given that all of them do."""
        if len(doubtful) == 1:
            return doubtful
        near, far = doubtful[: len(doubtful) // 2], doubtful[len(doubtful) // 2 :]
        far = [] if cures(kept + near) else needed(kept + near, far)
        return far if far and cures(kept + far) else needed(kept + far, near) + far

    for doublings in range(len(candidates).bit_length() + 1):
        if cures(nearest := candidates[: 2**doublings]):
            return make(needed([], nearest))
    return None


def _without_gaps(twin: Twin, limits: Array, places: Places, plan: Plan, wide: DType) -> Plan:
    """An edit is shorter if it does not cast back for one expression, only to cast up again."""
    nodes = [node for place in plan.places for node in place.nodes] if plan.edits else []
    after = [places.of.get(x) for n in nodes for y in n.outputs for x in twin.step.users.get(y, ())]
    before = {places.of.get(x.maker) for node in nodes for x in node.inputs if x.maker}
    gaps = [x for x in dict.fromkeys(after) if x and x in before and x not in plan.places]
    if not gaps:
        return plan
    filled = edited(places, plan.places + gaps, wide)
    new, old = (sum(len(x.new_text) - len(x.old_line) for x in y.edits) for y in (filled, plan))
    is_better = filled.edits and new < old and twin.stays_within(limits, filled.variation)
    return filled if is_better else plan


def _in_words(places: list[Place], beside: Location | None) -> tuple[str, tuple[str, ...]]:
    """Such as "lines 3 and 7", and the footnotes of its lists."""
    custom = [x for x in places if x.nodes[-1].op.key == Control.CUSTOM]
    rules = list(dict.fromkeys(f"of `{x.nodes[-1].name}`" for x in custom))
    places = sorted([x for x in places if x not in custom], key=lambda place: place.nodes[0].index)
    in_layers = [x for x in places if x.layer or (not x.is_editable and layer_path(x.nodes[0]))]
    layers = list(dict.fromkeys(str(layer_path(node)) for x in in_layers for node in x.nodes))
    at = [x.location for x in places if x.location and x not in in_layers]
    lines = sorted({x.lineno for x in at if beside and x.filename == beside.filename})
    elsewhere = [line_name(x, beside) for x in at if not beside or x.filename != beside.filename]
    lists = {"line": list(map(str, lines)), "layer": layers, "the backward rule": rules}
    parts = [f"{word}{'s' * (len(x) > 1)} {listed(x, most=4)}" for word, x in lists.items() if x]
    text = ", and ".join([*parts, *dict.fromkeys(elsewhere)]) or "the whole step"
    return text, tuple(note for x in lists.values() for note in footnote(x, most=4))


def _advice(places: Places, plan: Plan, part: str, wide: DType) -> str:
    if not plan.edits:
        refusal = edited(places, plan.places, wide).refusal
        return (
            f"Compute {part} in {wide}. That helped in a replay, but no edit of the source was "
            f"found that is sure to do just that{': ' * bool(refusal)}{refusal}."
        )
    is_foreign = not all(is_user_file(edit.filename) for edit in plan.edits)
    aside = " That code is in an installed package: edit a copy, or tell its authors."
    return f"Compute {part} in {wide}.{aside * is_foreign}"
