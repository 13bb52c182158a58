"""Before `save` writes, it tries to load, and sees what the config missed."""

from __future__ import annotations

from autograd_lab.base.config import NAMED_CLASSES, Config, is_ours
from autograd_lab.nn.config import config_scope, separate_scope
from autograd_lab.nn.saving.changes import PARTS
from autograd_lab.nn.saving.comparing import Comparison, refusal, refusal_at
from autograd_lab.nn.saving.equality import equal
from autograd_lab.nn.saving.isolation import unnoticed
from autograd_lab.nn.saving.plain import Writer
from autograd_lab.nn.saving.rebuilding import compiled_parts, rebuilt, recompiled
from autograd_lab.nn.saving.relevance import worth_keeping
from autograd_lab.nn.tracking import parts_of
from autograd_lab.nn.training.objective import Objective
from autograd_lab.nn.training.trainer import Trainer


def with_changes(model: Trainer, description: Config, writer: Writer) -> Config:
    """`description`, with what it lacks for the model to load as it is now. Or else it raises."""
    _refuse_namesakes(writer)
    original = {"model": model} | (compiled_parts(model) if description["compile"] else {})
    with unnoticed(model):
        try:
            loaded = _load(description, writer)
        except ValueError:  # With this key, a load goes on past a layer that it cannot build yet.
            description = description | {"changes": []}
            loaded = _load(description, writer)
        comparison = Comparison(original, loaded, writer)
        comparison.match_parts()
        comparison.match_values()
        changed = description | {"changes": comparison.changes}  # The list may still grow.
        for address in worth_keeping(comparison, lambda: _load(changed, writer)["model"]):
            comparison.keep(address, comparison.left_out[address])
        comparison.match_values()
        if description["compile"]:
            _check_metrics(model._get_objective(), comparison.loaded)
        if not comparison.changes:
            return description
        _refuse_namesakes(writer)
        _check_parts(original, _load(changed, writer), writer)
    return changed


def _load(description: Config, writer: Writer) -> Config:
    """As `load_model` will, but for the values of the weights."""
    custom_objects = writer.custom_objects()
    try:
        with separate_scope(), config_scope(custom_objects):
            model = rebuilt(description, writer.arrays)
            if description["compile"] is None:
                return {"model": model}
            return recompiled(model, description, writer.arrays, custom_objects)
    except Exception as error:
        raise refusal(
            f"it cannot be made again from the config ({type(error).__name__}: {error}). "
            "`get_config` must give every argument that the constructor needs. Any kind of dict "
            "comes back as a plain one"
        ) from error


def _check_parts(original: Config, loaded: Config, writer: Writer) -> None:
    """Whether the changes, made all at once, lead to the same layers and weights."""
    for kind in PARTS:
        ours, theirs = (parts_of(root["model"], kind) for root in (original, loaded))
        if differing := sorted(ours.keys() ^ theirs.keys()):
            raise refusal(f"{differing[0]!r} would be lost or added. Make it in the constructor")
    again = Comparison(original, loaded, writer)
    again.match_parts()
    if again.changes:
        raise refusal_at(again.changes[0]["at"], "it comes out differently each time")


def _check_metrics(objective: Objective, loaded: Config) -> None:
    """A metric that `compile` was given by name, or had to copy, is not among its arguments."""
    if not objective.heads:
        return
    other = Objective(**{name: loaded[name] for name in objective.arguments})
    other.heads = other._make_heads([head.name for head in objective.heads])
    for ours, theirs in zip(objective.metrics, other.metrics, strict=False):
        if is_ours(type(ours)) and any(
            isinstance(value, int | float) and value != getattr(theirs, name, value)
            for name, value in vars(ours).items()
        ):
            raise refusal(
                f"the metric {ours.name!r} is no longer what `compile` was given. Compile again, "
                "with the metric as you want it"
            )


def _refuse_namesakes(writer: Writer) -> None:
    known = writer.custom_objects()
    for cls, name in (NAMED_CLASSES.value or {}).items():
        if not equal(cls, known[name], {}):
            raise refusal(
                f"two different things are both called {name!r}, and a file tells them apart by "
                "name alone. Rename one of the classes"
            )
