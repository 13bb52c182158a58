"""Before `save` writes, it loads: it makes a twin of the model, and sees what the config missed."""

from __future__ import annotations

import contextlib

from autograd_lab.base.config import NAMED_CLASSES, Config, family_of, is_ours
from autograd_lab.nn.config import config_scope, separate_scope
from autograd_lab.nn.saving.comparing import Comparison, refusal
from autograd_lab.nn.saving.equality import PARTS, equal
from autograd_lab.nn.saving.isolation import unnoticed
from autograd_lab.nn.saving.plain import Writer
from autograd_lab.nn.saving.rebuilding import compiled_parts, from_config, recompiled
from autograd_lab.nn.saving.relevance import seems_to_matter, that_matter
from autograd_lab.nn.tracking import parts_of
from autograd_lab.nn.training.objective import Objective
from autograd_lab.nn.training.trainer import Trainer


def changes_since_config(model: Trainer, description: Config, writer: Writer) -> Config:
    """What `description` lacks for the model to load as it is now. It raises if nothing will do."""
    _refuse_namesakes(writer)
    with unnoticed(model), separate_scope(), config_scope(writer.custom_objects()):
        twin, found = _first_twin(description, writer)
        comparison = Comparison(model, model, twin, writer)
        comparison.match_structure()
        comparison.match_values()
        for doubt in that_matter(comparison, description):
            comparison.keep(doubt)
        if comparison.changes:
            found["changes"] = comparison.changes
        if description["compile"] is not None and (
            changes := _compile_changes(comparison, description)
        ):
            found["compile_changes"] = changes
        _refuse_namesakes(writer)
        if "changes" in found:
            _check(model, comparison.rebuild(description | found), writer)
    return found


def _first_twin(description: Config, writer: Writer) -> tuple[Trainer, Config]:
    try:
        with contextlib.suppress(Exception):
            return from_config(description, writer.arrays), {}
        with config_scope() as made:
            made.clear()  # Nothing of the first try may be shared with the second.
        return from_config(description | {"changes": []}, writer.arrays), {"changes": []}
    except Exception as error:
        raise _cannot_be_made("it", error) from error


def _compile_changes(of_model: Comparison, description: Config) -> list[Config]:
    model, writer = of_model.live, of_model.writer
    try:
        twin = recompiled(description, writer.arrays, writer.custom_objects())
    except Exception as error:
        raise _cannot_be_made("its optimizer, loss or metrics", error) from error
    live = compiled_parts(model)
    comparison = Comparison(model, live, {key: twin[key] for key in live}, writer)
    comparison.twins |= of_model.twins  # A loss may hold one of the layers.
    comparison.match_structure()
    comparison.match_values()
    for doubt in list(comparison.doubts.values()):
        if seems_to_matter(doubt, comparison):
            comparison.keep(doubt)
    _check_metrics(model._get_objective(), comparison.twin)
    return comparison.changes


def _check_metrics(objective: Objective, parts: Config) -> None:
    """A metric that `compile` was given by name, or had to copy, is not among its arguments."""
    if not objective.heads:
        return
    twin = Objective(**{name: parts[name] for name in objective.arguments})
    twin.heads = twin._make_heads([head.name for head in objective.heads])
    for ours, theirs in zip(objective.metrics, twin.metrics, strict=False):
        if is_ours(type(ours)) and any(
            isinstance(value, int | float) and value != getattr(theirs, name, value)
            for name, value in vars(ours).items()
        ):
            raise refusal(
                f"the metric {ours.name!r} is no longer what `compile` was given. Compile again, "
                "with the metric as you want it"
            )


def _cannot_be_made(what: str, error: Exception) -> ValueError:
    return refusal(
        f"{what} cannot be made again from the config ({type(error).__name__}: {error}). "
        "`get_config` must give every argument that the constructor needs. Any kind of dict "
        "comes back as a plain one"
    )


def _check(model: Trainer, twin: Trainer, writer: Writer) -> None:
    """Whether the changes, made all at once as a load will make them, lead to the model."""
    for kind in PARTS:
        ours, theirs = parts_of(model, kind), parts_of(twin, kind)
        if differing := sorted(ours.keys() ^ theirs.keys()):
            raise refusal(f"{differing[0]!r} would be lost or added. Make it in the constructor")
    again = Comparison(model, model, twin, writer)
    again.match_structure()
    if again.changes:
        raise again.refusal(tuple(again.changes[0]["at"]), "it comes out differently each time")


def _refuse_namesakes(writer: Writer) -> None:
    known = writer.custom_objects()
    for cls in dict.fromkeys(NAMED_CLASSES.value or ()):
        if family_of(cls) is None and not equal(cls, known[cls.__name__], {}):
            raise refusal(
                f"two different things are both called {cls.__name__!r}, and a file tells them "
                "apart by name alone. Rename one of the classes"
            )
