"""`load_weights`: which of a file's arrays goes into which weight, and what does not fit."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from autograd_lab.base.location import located
from autograd_lab.distribute.strategy import get_strategy
from autograd_lab.engine import Tensor, Variable, as_tensor, assign_all
from autograd_lab.nn.amax_histories import emptied, is_history, make_room
from autograd_lab.nn.layers.lora import start_lora_afresh
from autograd_lab.nn.paths import finder
from autograd_lab.nn.saving import shards
from autograd_lab.nn.saving.file import Arrays
from autograd_lab.nn.saving.reading import explained, read_once, saved_columns
from autograd_lab.nn.tracking import parts_of
from autograd_lab.nn.training.trainer import Trainer
from autograd_lab.precision.delayed import SUFFIX
from autograd_lab.precision.staged import warn

Rename = Mapping[str, str | None] | Callable[[str], str | None]
Convert = Callable[[str, np.ndarray], Any]

_MOST_NAMED = 20


def load_weights(
    model: Trainer,
    path: shards.Checkpoint,
    skip_mismatch: bool,
    rename: Rename | None,
    convert: Convert | None,
) -> None:
    paths = shards.as_paths(path)
    path = ", ".join(paths)
    with explained(path):
        if not (model.built or model.weights):
            raise ValueError("the model has no weights yet. Call it on some data first")
        description, arrays = read_once(paths, get_strategy(), shards.read)
        columns = {} if description is None else saved_columns(description)
    if description is not None:  # The rest is the state of its training.
        arrays = {name: array for name, array in arrays.items() if name.startswith("weights/")}
    values, faults, doubts = _matched(model, arrays, _new_names(arrays, rename), convert)
    if faults and not skip_mismatch:
        raise located(
            ValueError,
            f"Cannot load {path}, so no weight was changed.\n{faults}\n`rename` gives the file's "
            "names their paths in `named_weights()`, or None to leave one out. `convert` can "
            "transpose or reshape an array. `skip_mismatch=True` loads what fits.",
        )
    if faults:
        warn(f"Loaded {len(values)} of the {len(model.weights)} weights from {path}.\n{faults}")
    assign_all((emptied(model.weights if values else ()) | values).items())
    if columns or not faults:  # Weights that stay still expect the columns they were trained on.
        model._columns = columns
    if doubts:
        warn(f"Loaded {path}.\n{_listed('But check these weights', doubts)}")


def _new_names(arrays: Arrays, rename: Rename | None) -> dict[str, str]:
    if not (rename is None or isinstance(rename, Mapping) or callable(rename)):
        raise located(TypeError, f"`rename` must be a dict or a function, not {rename!r:.200}.")
    names = {x: rename(x) if callable(rename) else (rename or {}).get(x, x) for x in arrays}
    for name, new in names.items():
        if not isinstance(new, str | None):
            raise located(
                TypeError, f"`rename` must give a path or None, but {name!r} got {new!r}."
            )
    return {name: new for name, new in names.items() if new is not None}


def _matched(
    model: Trainer, arrays: Arrays, names: dict[str, str], convert: Convert | None
) -> tuple[dict[Variable, Tensor], str, list[str]]:
    """The values that fit, a text that lists all else, and what is amiss in those that fit."""
    make_room(model, names.values())
    paths = {weight: path for path, weight in model.named_weights().items()}
    as_saved = {f"weights/{key}": weight for key, weight in parts_of(model, Variable).items()}
    find = finder(model, Variable)
    values: dict[Variable, Tensor] = {}
    sources: dict[Variable, str] = {}
    doubts: dict[Variable, str] = {}
    extra, unfit = [], []
    for name, new in names.items():
        weight = as_saved[new] if new in as_saved else find(new)
        if weight is None:
            if not new.endswith(SUFFIX):
                extra.append(repr(name) if new == name else f"{name!r}, renamed {new!r}")
            continue
        array = _widened(arrays.pop(name))  # One at a time, so no weight is in memory twice.
        array = array if convert is None else _widened(np.asarray(convert(name, array)))
        fault = _misfit(array, weight)
        value = None if fault else as_tensor(array, weight.spec.dtype)
        if value is not None and weight in values and not _are_equal(value, values[weight]):
            fault = f"is also given other values by {sources[weight]!r}"
        there = "" if name == paths[weight] else f" (the file's {name!r})"
        if value is None or fault:
            unfit.append(f"{paths[weight]!r}{there} {fault}")
            values.pop(weight, None)
        else:
            values[weight] = value
            if amiss := " and ".join(_amiss(array, value)):
                doubts[weight] = f"{paths[weight]!r}{there}, of {array.size:,} values: {amiss}"
        sources[weight] = name
    unchanged = start_lora_afresh(model._all_layers(), values, sources)
    missing = [
        f"{path!r}, of shape {weight.shape}"
        for weight, path in paths.items()
        if weight not in sources and weight not in unchanged and not is_history(weight)
    ]
    if extra and (unbuilt := [x.name for x in model._all_layers() if not x.built]):
        extra.insert(0, f"(The layer {unbuilt[0]!r} is not built. Call the model on some data.)")
    lists = {"Missing from the file": missing, "With no place in the model": extra}
    lists["Not fitting"] = unfit
    faults = "\n".join(_listed(title, items) for title, items in lists.items() if items)
    return values, faults, [text for weight, text in doubts.items() if weight in values]


def _widened(array: np.ndarray) -> np.ndarray:
    """bfloat16 and float8 are ml_dtypes', which NumPy does not count as floats."""
    is_narrow = array.dtype.name.startswith(("bfloat16", "float16", "float8"))
    return array.astype(np.float32) if is_narrow else array


def _misfit(array: np.ndarray, weight: Variable) -> str | None:
    dtype = weight.spec.dtype
    if array.shape != weight.shape:
        turned = ", its transpose" if array.shape == weight.shape[::-1] else ""
        return f"has shape {weight.shape}, but the file holds one of shape {array.shape}{turned}"
    if array.dtype.kind not in ("f" if dtype.is_float else "biu"):
        return f"is {dtype}, but the file holds {array.dtype}"
    if array.dtype == dtype.storage or not array.size:
        return None
    finite = np.isfinite(array)
    for end in array.min(initial=0, where=finite), array.max(initial=0, where=finite):
        with np.errstate(all="ignore"):
            stored = end.astype(dtype.storage)
        if not (np.isfinite(stored) if dtype.is_float else stored == end):
            return f"is {dtype}, which cannot hold the file's {end:.6g}"
    return None


def _amiss(array: np.ndarray, value: Tensor) -> Iterator[str]:
    """Values that are not finite in the file, or lie outside the range of the weight's dtype."""
    dtype = value.spec.dtype
    if dtype.format is None:
        return
    finite = np.isfinite(array)
    if not finite.all():
        yield f"{array.size - np.count_nonzero(finite):,} NaN or inf in the file"
    if flushed := np.count_nonzero((np.asarray(value.array) == 0) & (array != 0)):
        yield f"{flushed:,} flushed to 0, too small for {dtype}"
    # NumPy's own dtypes have refused these. A Format has none, and may saturate.
    end = dtype.format.max + dtype.format.spacing(dtype.format.max) / 2
    if dtype.narrow and (beyond := np.count_nonzero(finite & (np.abs(array) > np.float64(end)))):
        yield f"{beyond:,} too large for {dtype}"


def _are_equal(first: Tensor, second: Tensor) -> bool:
    return np.array_equal(first.array, second.array, equal_nan=True)


def _listed(title: str, items: list[str]) -> str:
    more = [f"and {len(items) - _MOST_NAMED} more"] if items[_MOST_NAMED:] else []
    return "\n    ".join([f"  {title}:", *items[:_MOST_NAMED], *more])
