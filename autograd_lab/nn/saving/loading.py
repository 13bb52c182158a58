"""Makes a model from a file. Nothing in the file is run or imported: it can only name things."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from autograd_lab import optimizers
from autograd_lab.distribute.strategy import Strategy, get_strategy
from autograd_lab.engine import Variable, as_tensor, assign_all
from autograd_lab.nn.config import Config, decode, session
from autograd_lab.nn.context import context
from autograd_lab.nn.graph import input_from_config, trial_values
from autograd_lab.nn.layer import Layer
from autograd_lab.nn.layer_config import policy_from_config
from autograd_lab.nn.model import Model
from autograd_lab.nn.rehearsal import rehearse
from autograd_lab.nn.saving import file
from autograd_lab.nn.saving.file import Arrays
from autograd_lab.nn.saving.plain import revived
from autograd_lab.nn.saving.writing import parts_of, saved_variables
from autograd_lab.nn.training.randomness import RandomStream


def load_model(
    path: str | os.PathLike[str],
    custom_objects: Mapping[str, Any] | None = None,
    compile: bool = True,
) -> Model:
    """The model that `Model.save` wrote, ready to go on training exactly where it stopped.

    `custom_objects` gives your own classes and functions by name, as in `{"Block": Block}`.
    Without `compile`, the optimizer, loss and metrics are left out. In a strategy's scope, the
    first process reads the file for all.
    """
    with session(custom_objects), _explained(path):
        description, arrays = _read_once(os.fspath(path), get_strategy())
        compiled = description.pop("compile")
        description = revived(description, arrays)
        # Until the file's values are in, weights take no memory, whatever the config asks for.
        with context.having(loading=True):
            model = decode(description["model"])
            if not isinstance(model, Model):
                raise ValueError(f"it describes a {type(model).__name__}, which is not a Model")
            _build(model, description)
        model._columns = description["columns"]
        _assign(saved_variables(model), arrays, "its config")
        for key, weight in parts_of(model, Variable).items():
            saved = description["weights"][key]
            weight.name, weight.trainable = saved["name"], saved["trainable"]
            vars(weight)["_frozen"] = saved["frozen"]
        if compile and compiled is not None:
            _compile(model, revived(compiled, arrays), arrays, custom_objects)
    return model


def load_weights(model: Model, path: str | os.PathLike[str]) -> None:
    with _explained(path):
        if not (model.built or model.weights):
            raise ValueError("the model has no weights yet. Call it on some data first")
        _, arrays = _read_once(os.fspath(path), get_strategy())
        weights = {f"weights/{key}": v for key, v in parts_of(model, Variable).items()}
        _assign(weights, arrays, "this model")


@contextlib.contextmanager
def _explained(path: Any) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        reason, _, place = str(error).partition("\n  at ")
        raise ValueError(f"Cannot load {path}: {reason.rstrip('.')}.") from (
            error if place else None
        )
    except (
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        NotImplementedError,
        RecursionError,
        MemoryError,
    ) as error:
        raise ValueError(
            f"Cannot load {path}: its description is damaged, or does not fit the classes in "
            f"`custom_objects` ({type(error).__name__}: {error})"
        ) from error


def _read_once(path: str, strategy: Strategy) -> Any:
    content: Any = None
    if strategy.is_chief:
        try:
            content = file.read(path)
        except (OSError, ValueError) as error:  # The other processes are waiting for an answer.
            content = error
    content = strategy.broadcast(content)
    if isinstance(content, Exception):
        raise content
    return content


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
        model._input_symbols = _symbols(description["input"])
    is_short = set(description["weights"]) - set(parts_of(model, Variable))
    if is_short and model._input_symbols is not None:  # Some layers make weights in `call`.
        rehearse(model, trial_values(model._input_symbols))


def _symbols(tree: Any) -> Any:
    if isinstance(tree, dict):
        if "batch_shape" in tree:
            return input_from_config(tree)
        return {key: _symbols(item) for key, item in tree.items()}
    return tree and type(tree)(map(_symbols, tree))


def _assign(variables: dict[str, Variable], arrays: Arrays, whose: str) -> None:
    """All of them, or none."""
    for key, variable in variables.items():
        wanted = f"{whose} asks for {key!r} of shape {variable.shape}"
        if key not in arrays:
            raise ValueError(f"{wanted}, which the file does not hold")
        if arrays[key].shape != variable.shape:
            raise ValueError(f"{wanted}, but the file holds one of shape {arrays[key].shape}")
        if (arrays[key].dtype.kind == "f") != variable.spec.dtype.is_float:
            raise ValueError(
                f"{wanted} in {variable.dtype}, but the file holds {arrays[key].dtype}"
            )
    for key in arrays:
        if key.startswith("weights/") and key not in variables:
            raise ValueError(f"it holds {key!r}, for which {whose} has no place")
    assign_all((v, as_tensor(arrays[key], v.spec.dtype)) for key, v in variables.items())


def _compile(model: Model, config: Config, arrays: Arrays, custom_objects: Any) -> None:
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
        optimizer._load_state(parts_of(model, Variable), own)
    stream = arrays.get("fit/random_state")
    if stream is None or stream.shape != (2,) or stream.dtype != "uint64":
        raise ValueError("its 'fit/random_state' is missing or damaged")
    model._randomness = RandomStream(stream)
