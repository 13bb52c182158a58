"""Makes a model's objects from its description. `load_model` does it, and `save` tries it."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from autograd_lab import optimizers
from autograd_lab.base.config import Config
from autograd_lab.engine import Variable
from autograd_lab.nn.building import infer_shapes
from autograd_lab.nn.config import decode, policy_from_config
from autograd_lab.nn.context import LOADING
from autograd_lab.nn.graph import inputs_from_config, placeholders_for
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.saving.changes import apply, build_for, is_borrowed
from autograd_lab.nn.saving.file import Arrays
from autograd_lab.nn.saving.plain import from_json
from autograd_lab.nn.tracking import parts_of
from autograd_lab.nn.training.trainer import Trainer


def rebuilt(description: Config, arrays: Arrays) -> Any:
    """The model, with weights that take no memory until the file's values are assigned."""
    model = from_config(description, arrays)
    if "changes" in description:
        for change in description["changes"]:
            apply(change, model, arrays)
        states = from_json(description["layers"], arrays)
        for path, layer in _ours_to_change(model).items():
            _restore_state(layer, states[path])
            layer.built, layer._built_for = states[path]["built"], states[path]["build_arguments"]
    return model


def from_config(description: Config, arrays: Arrays) -> Any:
    """The model as its constructor and its layers' `build` make it."""
    config, states, inputs, weights = (
        from_json(description[key], arrays) for key in ("model", "layers", "input", "weights")
    )
    with LOADING.using(True):
        model = decode(config)
        if not isinstance(model, Trainer):
            return model
        # Once layers have been moved, a path's state may not suit the layer that is there at
        # first. The changes then make up for whatever is left undone.
        with contextlib.suppress(*[Exception] * ("changes" in description)):
            _build_layers(model, states)
            if model._input_symbols is None:
                model._input_symbols = inputs_from_config(inputs)
            is_short = set(weights) - set(parts_of(model, Variable))
            if is_short and model._input_symbols is not None:  # Some make weights in `call`.
                infer_shapes(model, placeholders_for(model._input_symbols))
        if model._input_symbols is None:
            model._input_symbols = inputs_from_config(inputs)
    return model


def _build_layers(model: Layer, states: Config) -> None:
    done: set[Layer] = set()
    # Building a layer may bring further layers to light.
    while todo := {
        path: layer
        for path, layer in _ours_to_change(model).items()
        if layer not in done and path in states
    }:
        for path, layer in todo.items():
            _restore_state(layer, states[path])
            build_for(layer, states[path]["build_arguments"])
            layer.built = layer.built or bool(states[path]["built"])
            done.add(layer)


def _restore_state(layer: Layer, saved: Config) -> None:
    layer.name, layer._trainable = str(saved["name"]), bool(saved["trainable"])
    layer.dtype_policy = policy_from_config(saved["policy"])


def layers_of(model: Layer) -> dict[str, Layer]:
    return {"": model} | parts_of(model, Layer)


def _ours_to_change(model: Layer) -> dict[str, Layer]:
    return {path: layer for path, layer in layers_of(model).items() if not is_borrowed(layer)}


def compiled_parts(model: Trainer) -> Config:
    """What `compile` was given, with the optimizer and its loss scale apart."""
    optimizer, scale = model.optimizer, None
    if isinstance(optimizer, optimizers.LossScaleOptimizer):
        scale, optimizer = optimizer.loss_scale, optimizer.inner_optimizer
    return model._get_objective().arguments | {"optimizer": optimizer, "loss_scale": scale}


def recompiled(
    description: Config, arrays: Arrays, custom_objects: Mapping[str, object] | None
) -> Config:
    """`compiled_parts` made again, and `run_eagerly`."""
    config = from_json(description["compile"], arrays)
    optimizer, changes = config.pop("optimizer"), description.get("compile_changes", ())
    parts = decode(config)
    parts["optimizer"] = optimizer and optimizers.deserialize(optimizer, dict(custom_objects or {}))
    for change in changes:
        parts = apply(change, parts, arrays)
    return parts
