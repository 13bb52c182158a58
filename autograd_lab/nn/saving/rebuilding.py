"""Makes a model's objects from its description. `load_model` does it, and `save` tries it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from autograd_lab import optimizers
from autograd_lab.base.config import Config
from autograd_lab.engine import Variable
from autograd_lab.nn.building import infer_shapes
from autograd_lab.nn.config import IN_TRIAL, decode, policy_from_config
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
    model = _from_config(description, arrays)
    changes = [change for change in description.get("changes", ()) if change["at"][0] == "model"]
    for change in changes:
        apply(change, {"model": model}, arrays)
    if changes:
        states = from_json(description["layers"], arrays)
        for path, layer in _own_layers(model).items():
            _restore_state(layer, states[path])
            layer.built, layer._built_for = states[path]["built"], states[path]["build_arguments"]
    if any(change["kind"] not in ("set", "delete") for change in changes):
        _reconnect_chains(model)
    return model


def _from_config(description: Config, arrays: Arrays) -> Any:
    """The model as its constructor and its layers' `build` make it."""
    config, states, inputs, weights = (
        from_json(description[key], arrays) for key in ("model", "layers", "input", "weights")
    )
    with LOADING.using(True):
        model = decode(config)
        if not isinstance(model, Trainer):
            raise ValueError(f"it describes a {type(model).__name__}, which is not a Model")
        if model._input_symbols is None:
            model._input_symbols = inputs_from_config(inputs)
        try:
            _build_layers(model, states)
            is_short = set(weights) - set(parts_of(model, Variable))
            if is_short and model._input_symbols is not None:  # Some make weights in `call`.
                infer_shapes(model, placeholders_for(model._input_symbols))
        except Exception:
            # Once layers have been moved, a path's state may not suit the layer that is there at
            # first. The changes then make up for whatever is left undone.
            if "changes" not in description:
                raise
    return model


def _build_layers(model: Layer, states: Config) -> None:
    done: set[Layer] = set()
    # Building a layer may bring further layers to light.
    while todo := {
        path: layer
        for path, layer in _own_layers(model).items()
        if layer not in done and path in states
    }:
        for path, layer in todo.items():
            _restore_state(layer, states[path])
            if states[path]["built"]:
                build_for(layer, states[path]["build_arguments"])
            done.add(layer)


def _restore_state(layer: Layer, saved: Config) -> None:
    layer.name, layer._trainable = str(saved["name"]), bool(saved["trainable"])
    layer.dtype_policy = policy_from_config(saved["policy"])


def _reconnect_chains(model: Layer) -> None:
    """A Sequential's symbols are those of the layers that it had at first."""
    own = list(_own_layers(model).values())
    chains: list[Any] = [layer for layer in own if getattr(layer, "_is_chain", False)]
    for layer in {layer for chain in chains for layer in chain._layers}.intersection(own):
        layer._calls = []
    with LOADING.using(True):
        for chain in reversed(chains):
            chain._reconnect()


def layers_of(model: Layer) -> dict[str, Layer]:
    return {"": model} | parts_of(model, Layer)


def _own_layers(model: Layer) -> dict[str, Layer]:
    """A save must leave a borrowed layer alone. A real load gives it its state and its weights."""
    layers = layers_of(model).items()
    return {path: x for path, x in layers if not (IN_TRIAL.value and is_borrowed(x))}


def compiled_parts(model: Trainer) -> Config:
    """What `compile` was given, with the optimizer and its loss scale apart."""
    optimizer, scale = model.optimizer, None
    if isinstance(optimizer, optimizers.LossScaleOptimizer):
        scale, optimizer = optimizer.loss_scale, optimizer.inner_optimizer
    return model._get_objective().arguments | {"optimizer": optimizer, "loss_scale": scale}


def recompiled(
    model: Trainer, description: Config, arrays: Arrays, custom_objects: Mapping[str, object] | None
) -> Config:
    """`compiled_parts` made again, beside `run_eagerly` and the `model`."""
    config = from_json(description["compile"], arrays)
    optimizer = config.pop("optimizer")
    root = decode(config) | {"model": model}
    root["optimizer"] = optimizer and optimizers.deserialize(optimizer, dict(custom_objects or {}))
    for change in description.get("changes", ()):
        if change["at"][0] != "model":
            root = apply(change, root, arrays)
    return root
