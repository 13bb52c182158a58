"""Makes a model from a file. Nothing in the file is run or imported: it can only name things."""

import os
from collections.abc import Mapping

from autograd_lab import optimizers
from autograd_lab.base.arguments import under_either_name
from autograd_lab.base.config import Config
from autograd_lab.distribute.strategy import get_strategy
from autograd_lab.engine import Variable
from autograd_lab.nn.building import infer_shapes
from autograd_lab.nn.config import config_scope, decode, policy_from_config
from autograd_lab.nn.context import LOADING
from autograd_lab.nn.graph import inputs_from_config, placeholders_for
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.model import Model
from autograd_lab.nn.saving.file import Arrays
from autograd_lab.nn.saving.plain import from_json
from autograd_lab.nn.saving.reading import assign_saved, explained, read_once, saved_columns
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
    with config_scope(custom_objects), explained(path):
        description, arrays = read_once(os.fspath(path), get_strategy())
        compiled = description.pop("compile")
        description = from_json(description, arrays)
        # Until the file's values are in, weights take no memory, whatever the config asks for.
        with LOADING.using(True):
            model = decode(description["model"])
            if not isinstance(model, Model):
                raise ValueError(f"it describes a {type(model).__name__}, which is not a Model")
            _build(model, description)
        model._columns = saved_columns(description)
        assign_saved(saved_variables(model), arrays, "its config")
        for key, weight in parts_of(model, Variable).items():
            saved = description["weights"][key]
            weight.name, weight.trainable = saved["name"], saved["trainable"]
            vars(weight)["_frozen"] = saved["frozen"]
        if compile and compiled is not None:
            _compile(model, from_json(compiled, arrays), arrays, custom_objects)
    return model


def _build(model: Model, description: Config) -> None:
    states = description["layers"]
    done: set[Layer] = set()
    # Building a layer may bring further layers to light.
    while todo := {
        path: layer
        for path, layer in ({"": model} | parts_of(model, Layer)).items()
        if layer not in done and path in states
    }:
        for path, layer in todo.items():
            saved = states[path]
            layer.name, layer._trainable = str(saved["name"]), bool(saved["trainable"])
            layer.dtype_policy = policy_from_config(saved["policy"])
            if saved["build_arguments"] is not None and not layer.built:
                args, kwargs = saved["build_arguments"]
                layer.build(*args, **kwargs)
            layer.built = layer.built or bool(saved["built"])
            done.add(layer)
    if model._input_symbols is None:
        model._input_symbols = inputs_from_config(description["input"])
    is_short = set(description["weights"]) - set(parts_of(model, Variable))
    if is_short and model._input_symbols is not None:  # Some layers make weights in `call`.
        infer_shapes(model, placeholders_for(model._input_symbols))


def _compile(
    model: Model, config: Config, arrays: Arrays, custom_objects: Mapping[str, object] | None
) -> None:
    optimizer = config.pop("optimizer")
    optimizer = optimizer and optimizers.deserialize(optimizer, dict(custom_objects or {}))
    config = decode(config)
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
