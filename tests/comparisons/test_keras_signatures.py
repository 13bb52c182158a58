"""A call that both libraries accept means the same in both, or `docs/differences.md` says so."""

import inspect
from pathlib import Path

import pytest

from autograd_lab import nn, optimizers, precision
from tests.release import signatures

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs" / "differences.md"
# Another word for the same argument in the same place.
RENAMED = {
    ("x", "inputs"),
    ("indices", "inputs"),
    ("path", "filepath"),
    ("optimizer", "inner_optimizer"),
    ("saved", "config"),
    ("instance", "optimizer"),
}
# Ours and Keras's ways to write one default.
SAME_DEFAULT = {("()", "None"), ("False", "None"), ("print", "None"), ("0.0", "0")}
# One of us writes None for these. `test_keras.py` compares what they then do.
FILLED_IN = {"name", "thresholds", "initial_scale", "dynamic_growth_steps", "initializer"}
# On JAX these take the model's state first. On Keras's other back ends they take only the data.
STEPS = {"train_step", "test_step", "predict_step"}


def shared_callables(keras):
    for ours, theirs in [
        (nn, keras),
        (nn, keras.models),
        (nn, keras.utils),
        (nn.layers, keras.layers),
        (nn.activations, keras.activations),
        (nn.losses, keras.losses),
        (nn.metrics, keras.metrics),
        (nn.regularizers, keras.regularizers),
        (nn.initializers, keras.initializers),
        (nn.callbacks, keras.callbacks),
        (optimizers, keras.optimizers),
        (optimizers.schedules, keras.optimizers.schedules),
        (precision, keras.mixed_precision),
    ]:
        for name in ours.__all__:
            mine, other = getattr(ours, name), getattr(theirs, name, None)
            if not callable(other):
                continue
            # Keras's `__new__` takes anything, so ask its `__init__`.
            is_class = inspect.isclass(other)
            call = signatures.of_function(other.__init__ if is_class else other, is_class)
            yield name, signatures.of_callable(mine), call
            for method in set(dir(mine)) & set(dir(other)) - STEPS if is_class else ():
                both = [getattr(mine, method), getattr(other, method)]
                if method[0] != "_" and method != "build" and all(map(inspect.isfunction, both)):
                    parameters = (signatures.of_method(kind, method) for kind in (mine, other))
                    yield both[0].__qualname__, *parameters


def conflicts(ours, theirs):
    """The names at the first position that means another thing, and each default that differs."""
    by_position = ([p.name for p in ps if p.kind in signatures.POSITIONAL] for ps in (ours, theirs))
    for mine, other in zip(*by_position, strict=False):
        if mine != other and (mine, other) not in RENAMED:
            yield mine, other
            break
    defaults = {p.name: p.default for p in theirs if p.default is not p.empty}
    for p in ours:
        other = defaults.get(p.name, p.default)
        is_alike = p.default in (other, p.empty) or (p.default, other) in SAME_DEFAULT
        if not is_alike and not (p.name in FILLED_IN and "None" in (p.default, other)):
            yield (p.default.strip("'"),)


def test_the_page_lists_each_argument_that_means_another_thing(keras):
    shared = list(shared_callables(keras))
    assert len(shared) > 300
    section = PAGE.read_text("utf-8").partition("## Arguments that differ from Keras")[2]
    rows = [line for line in section.partition("\n## ")[0].splitlines() if line.startswith("| ")][
        1:
    ]
    used = set()
    for name, ours, theirs in shared:
        for words in conflicts(ours, theirs):
            listing = [row for row in rows if all(word in row for word in (f"`{name}", *words))]
            assert listing, (name, *words)
            used.update(listing)
    assert used == set(rows)
