"""Collects all that a model needs to be made again and to go on training."""

import os

import numpy as np

from autograd_lab.base.config import Config
from autograd_lab.base.location import located
from autograd_lab.base.tree import map_leaves
from autograd_lab.engine import LEVEL, REPLICA, Variable
from autograd_lab.nn.config import config_scope, encode, policy_config
from autograd_lab.nn.graph import input_config
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.saving import file
from autograd_lab.nn.saving.plain import Writer
from autograd_lab.nn.tracking import parts_of
from autograd_lab.nn.training.trainer import Trainer
from autograd_lab.optimizers import LossScaleOptimizer, serialize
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
    if LEVEL.value.staged:
        raise located(RuntimeError, "A model cannot be saved from inside `jit`.")
    arrays = {name: np.asarray(v.array) for name, v in saved_variables(model).items()}
    weights = parts_of(model, Variable)
    with config_scope():  # Only one, so that the policies and the optimizer still share a scale.
        description = {
            "model": encode(model),
            "layers": {
                path: _layer_state(layer)
                for path, layer in ({"": model} | parts_of(model, Layer)).items()
            },
            "weights": {path: _weight_state(weight) for path, weight in weights.items()},
            "input": map_leaves(input_config, model._input_symbols),
            "columns": model._columns.get("x"),
            "other_columns": {at: names for at, names in model._columns.items() if at != "x"},
            "compile": _compile_config(model),
        }
    if model._objective is not None:
        arrays["fit/random_state"] = model._randomness.state
    if model.optimizer is not None:
        state_arrays = saved_state(model.optimizer, weights)
        arrays |= {f"optimizer/{name}": array for name, array in state_arrays.items()}
    description = Writer(arrays).plain(description)
    is_first_replica = REPLICA.value is None or not REPLICA.value.replica_id_in_sync_group
    if model.distribute_strategy.is_chief and is_first_replica:
        file.write(os.fspath(path), description, arrays)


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
    optimizer, scale = model.optimizer, None
    if isinstance(optimizer, LossScaleOptimizer):
        scale, optimizer = optimizer.loss_scale, optimizer.inner_optimizer
    return encode(model._objective.arguments) | {
        "optimizer": optimizer and serialize(optimizer),
        "loss_scale": encode(scale),
        "run_eagerly": model.run_eagerly,
    }
