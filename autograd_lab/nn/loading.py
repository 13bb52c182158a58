"""Makes a model from a file. Nothing in the file is run or imported: it can only name things."""

import os
from collections.abc import Mapping

from autograd_lab import optimizers
from autograd_lab.base.arguments import under_either_name
from autograd_lab.base.config import Config
from autograd_lab.distribute.strategy import get_strategy
from autograd_lab.engine import Variable
from autograd_lab.nn.config import MADE_BY_LOAD, config_scope
from autograd_lab.nn.model import Model
from autograd_lab.nn.saving.file import Arrays, read
from autograd_lab.nn.saving.plain import from_json
from autograd_lab.nn.saving.reading import assign_saved, explained, read_once, saved_columns
from autograd_lab.nn.saving.rebuilding import rebuilt, recompiled
from autograd_lab.nn.saving.writing import saved_variables
from autograd_lab.nn.tracking import parts_of
from autograd_lab.nn.training.randomness import RandomStream
from autograd_lab.optimizers.saving import load_state


def load_model(
    path: str | os.PathLike[str] | None = None,
    custom_objects: Mapping[str, object] | None = None,
    compile: bool = True,
    *,
    filepath: str | os.PathLike[str] | None = None,
) -> Model:
    """The model that `Model.save` wrote, ready to go on training exactly where it stopped.

    `custom_objects` gives your own classes and functions by name, as in `{"Block": Block}`.
    Without `compile`, the optimizer, loss and metrics are left out. In a strategy's scope, the
    first process reads the file for all. `filepath` is Keras's name for `path`.
    """
    path = under_either_name(path=path, filepath=filepath)
    made = {} if MADE_BY_LOAD.value is None else MADE_BY_LOAD.value  # A constructor may load too.
    with config_scope(custom_objects), MADE_BY_LOAD.using(made), explained(path):
        description, arrays = read_once(os.fspath(path), get_strategy(), read)
        if description is None:
            raise ValueError(
                "it is a safetensors file, but `Model.save` did not write it. Make the model, and "
                "call its `load_weights`"
            )
        if description and "model" not in description:
            raise ValueError("it holds only weights. Make the model, and call its `load_weights`")
        model = rebuilt(description, arrays)
        model._columns = saved_columns(description)
        assign_saved(saved_variables(model), arrays)
        states = from_json(description["weights"], arrays)
        for key, weight in parts_of(model, Variable).items():
            saved = states[key]
            weight.name, weight.trainable = saved["name"], saved["trainable"]
            vars(weight)["_frozen"] = saved["frozen"]
        if compile and description["compile"] is not None:
            _compile(recompiled(model, description, arrays, custom_objects), arrays)
    return model


def _compile(config: Config, arrays: Arrays) -> None:
    model, optimizer = config.pop("model"), config.pop("optimizer")
    if (scale := config.pop("loss_scale")) is not None:
        optimizer = optimizers.LossScaleOptimizer(optimizer, scale)
    Model.compile(model, None, **config)  # A subclass's own `compile` may take other arguments.
    model.optimizer = optimizer
    if optimizer is not None:
        prefix = "optimizer/"
        own = {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}
        load_state(optimizer, parts_of(model, Variable), own)
    stream = arrays.get("fit/random_state")
    if stream is None or stream.shape != (2,) or stream.dtype != "uint64":
        raise ValueError("its 'fit/random_state' is missing or damaged")
    model._randomness = RandomStream(stream)
