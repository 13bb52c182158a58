"""Collects all that a model needs to be made again and to go on training."""

import os

import numpy as np

from autograd_lab.base.config import NAMED_CLASSES, Config
from autograd_lab.base.location import located
from autograd_lab.base.tree import map_leaves
from autograd_lab.engine import LEVEL, REPLICA, Variable
from autograd_lab.nn.config import config_scope, encode, policy_config
from autograd_lab.nn.graph import input_config
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.saving import file
from autograd_lab.nn.saving.plain import Writer
from autograd_lab.nn.saving.rebuilding import compiled_parts, layers_of
from autograd_lab.nn.saving.trial import with_changes
from autograd_lab.nn.tracking import parts_of
from autograd_lab.nn.training.trainer import Trainer
from autograd_lab.optimizers import serialize
from autograd_lab.optimizers.saving import saved_state
from autograd_lab.random import Generator


def saved_variables(model: Trainer) -> dict[str, Variable]:
    """The model's own state, by its name in the file. The optimizer's comes on top."""
    found = {f"weights/{path}": weight for path, weight in parts_of(model, Variable).items()}
    found |= {f"random/{path}": each._state for path, each in parts_of(model, Generator).items()}
    scales = (layer.dtype_policy.loss_scale for layer in model._all_layers())
    for number, scale in enumerate(dict.fromkeys(filter(None, scales))):
        found |= {f"loss_scales/{number}/{name}": v for name, v in scale._state().items()}
    return found


def save_model(model: Trainer, path: str | os.PathLike[str]) -> None:
    arrays = _values(saved_variables(model))
    if model._objective is not None:
        arrays["fit/random_state"] = model._randomness.state
    if not _is_first_replica():
        return
    writer, weights = Writer(arrays), parts_of(model, Variable)
    with NAMED_CLASSES.using({}):
        with config_scope():  # Only one, so that the policies and the optimizer share a scale.
            description = {
                "model": encode(model),
                "layers": {path: _layer_state(layer) for path, layer in layers_of(model).items()},
                "weights": {path: _weight_state(weight) for path, weight in weights.items()},
                "input": map_leaves(input_config, model._input_symbols),
                **_columns(model),
                "compile": _compile_config(model),
            }
        # Every process does this, so that if one refuses, all do.
        description = with_changes(model, writer.plain(description), writer)
    if model.optimizer is not None:
        state_arrays = saved_state(model.optimizer, weights)
        arrays |= {f"optimizer/{name}": array for name, array in state_arrays.items()}
    if model.distribute_strategy.is_chief:
        file.write(os.fspath(path), description, arrays)


def save_weights(model: Trainer, path: str | os.PathLike[str]) -> None:
    arrays = _values({f"weights/{key}": v for key, v in parts_of(model, Variable).items()})
    if not (model.built or arrays):
        raise located(ValueError, "The model has no weights yet. Call it on some data first.")
    if model.distribute_strategy.is_chief and _is_first_replica():
        file.write(os.fspath(path), _columns(model), arrays)


def _values(variables: dict[str, Variable]) -> file.Arrays:
    if LEVEL.value.staged:
        raise located(RuntimeError, "A model cannot be saved from inside `jit`.")
    return {name: np.asarray(variable.array) for name, variable in variables.items()}


def _columns(model: Trainer) -> Config:
    others = {place: names for place, names in model._columns.items() if place != "x"}
    return {"columns": model._columns.get("x"), "other_columns": others}


def _is_first_replica() -> bool:
    return REPLICA.value is None or not REPLICA.value.replica_id_in_sync_group


def _layer_state(layer: Layer) -> Config:
    """A subclass makes its layers itself, so its config says nothing of these."""
    return {
        "name": layer.name,
        "policy": policy_config(layer.dtype_policy),
        "trainable": layer._trainable,
        "built": layer.built,
        "build_arguments": layer._built_for,
    }


def _weight_state(weight: Variable) -> Config:
    frozen = vars(weight).get("_frozen", False)
    return {"name": weight.name, "trainable": weight._trainable, "frozen": frozen}


def _compile_config(model: Trainer) -> Config | None:
    if model._objective is None:
        return None
    parts = compiled_parts(model)
    optimizer = parts.pop("optimizer")
    return encode(parts) | {
        "optimizer": optimizer and serialize(optimizer),
        "run_eagerly": model.run_eagerly,
    }
