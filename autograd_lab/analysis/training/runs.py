"""What `GradientFlow` remembers of one training run, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from autograd_lab.analysis.training.snapshot import layer_names
from autograd_lab.analysis.wording import told_apart
from autograd_lab.dtypes import FLOAT64
from autograd_lab.engine import Tensor, Variable, as_tensor, with_dtype
from autograd_lab.ops import reductions
from autograd_lab.ops.shapes import stack
from autograd_lab.precision.history import History, Update

MOST_SNAPSHOTS = 32
MOST_POINTS = 256
_CHUNK = 4096

Snapshot = dict[str, Any]
Layer = dict[str, Any]


class Curves(TypedDict):
    layers: list[str]
    steps: np.ndarray
    loss: np.ndarray
    sizes: np.ndarray  # By point and layer.


def sums_of_squares(gradients: Sequence[Any]) -> Tensor:
    """Runs inside the compiled step. In float64, since a vanishing gradient's square is tiny."""
    wide = [with_dtype(as_tensor(0.0 if g is None else g), FLOAT64) for g in gradients]
    return stack([reductions.sum(g * g) for g in wide])


class Run:
    """Snapshots of evenly spread steps and, from `fit`, a summary of every step."""

    def __init__(self, expected_steps: int = 0) -> None:
        self.count = 0
        self.most = MOST_SNAPSHOTS
        # Not all the way to the final stride, because training may stop early.
        self.stride = min(1 << (max(expected_steps - 1, 0) // MOST_SNAPSHOTS).bit_length(), 16)
        self.summaries: Summaries | None = None
        self.epochs: tuple[int, int] | None = None  # Of the latest `fit`: done, and asked for.
        self.logs: dict[str, float] = {}  # Of its latest epoch.
        self.validation: list[tuple[int, float]] = []
        self.newest: tuple[int, Snapshot | Callable[[], Snapshot]] | None = None
        self._kept: list[tuple[int, Snapshot | Callable[[], Snapshot]]] = []

    def is_due(self) -> bool:
        """Whether the step about to be counted is one of those to keep."""
        if self.count % self.stride:
            return False
        if len(self._kept) >= self.most:
            self._kept, self.stride = self._kept[::2], 2 * self.stride
        return not self.count % self.stride

    def keep(self, step: int, snapshot: Snapshot | Callable[[], Snapshot]) -> None:
        """A function in place of a snapshot is called only when somebody looks."""
        self._kept.append((step, snapshot))

    def add_validation(self, loss: float) -> None:
        if len(self.validation) >= MOST_POINTS:
            del self.validation[1::2]
        self.validation.append((self.count - 1, loss))

    def snapshots(self, hurried: bool = False) -> list[Snapshot]:
        """The kept ones and the `newest`. If `hurried`, no other is worked out for this call."""
        kept = self._kept
        for place, (step, snapshot) in enumerate([] if hurried else list(kept)):
            if callable(snapshot):
                kept[place] = step, snapshot()
        found = dict(kept)
        if self.newest is not None:
            step, snapshot = self.newest
            self.newest = step, snapshot() if callable(snapshot) else snapshot
            found[step] = self.newest[1]
        return [{"step": step, **x} for step, x in sorted(found.items()) if not callable(x)]

    def curves(self) -> Curves:
        if self.summaries is not None:
            return self.summaries.curves(self._rows())
        snapshots = self.snapshots()
        sizes = [{x["name"]: x["size"] for x in snapshot["layers"]} for snapshot in snapshots]
        layers = list(dict.fromkeys(name for row in sizes for name in row))
        return {
            "layers": layers,
            "steps": np.array([snapshot["step"] for snapshot in snapshots], int),
            "loss": np.array([snapshot["loss"] for snapshot in snapshots]),
            "sizes": np.array([[row.get(name, 0.0) for name in layers] for row in sizes]),
        }

    def _rows(self) -> dict[int, str]:
        """A compiled step does not tell which layer used which weight, and a snapshot does."""
        steps = self.snapshots(hurried=True) or self.snapshots()
        return {serial: row for step in steps for serial, row in step["_rows"].items()}


class RunHistory(History):
    """A loss scale's updates during one run, numbered by that run's steps.

    The scale's own history can be longer: it may have served another model, or an unwatched `fit`.
    """

    _source: History | None = None
    _seen = 0

    def follow(self, source: History | None) -> None:
        self._catch_up()
        self._source, self._seen = source, 0 if source is None else source.total

    def _catch_up(self) -> None:
        if self._source is not None:
            for update in self._source.since(self._seen):
                self._add(Update(self._next_step, *update[1:]))
            self._seen, self.num_replicas = self._source.total, self._source.num_replicas


class Summaries:
    """The results of `sums_of_squares`, averaged over stretches that double as the run grows."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        known = layer_names(variables)
        # A Variable whose name tells no layer has a column of its own, until `curves` is told.
        columns: dict[str | int, list[Variable]] = {}
        for v in variables:
            columns.setdefault(known.get(v, v.serial), []).append(v)
        firsts = [members[0] for members in columns.values()]
        self._own_names = {v.serial: known.get(v) or v.name or "Variable" for v in firsts}
        places = {v: place for place, members in enumerate(columns.values()) for v in members}
        self._columns = np.array([places[v] for v in variables], int)
        self._elements = np.bincount(self._columns, [v.size for v in variables])
        self._losses: list[float] = []
        self._squares: list[np.ndarray] = []
        self._unknown = np.zeros(len(variables))
        self._steps = 0
        self._width = 1
        self._sums = np.zeros((MOST_POINTS, 1 + len(self._elements)))
        self._counts = np.zeros_like(self._sums)

    def add(self, loss: float, squares: Tensor | None) -> None:
        self._losses.append(loss)
        self._squares.append(self._unknown if squares is None else squares.array)
        if len(self._losses) >= _CHUNK:
            self._take_in()

    def _take_in(self) -> None:
        if not self._losses:
            return
        losses, rows = np.array(self._losses), np.array(self._squares)
        self._losses, self._squares = [], []
        squares = np.zeros((len(self._elements), len(rows)))
        with np.errstate(all="ignore"):
            np.add.at(squares, self._columns, rows.T)
            values = np.column_stack([losses, np.sqrt(squares.T / self._elements)])
        steps = self._steps + np.arange(len(rows))
        self._steps += len(rows)
        while self._steps > MOST_POINTS * self._width:
            self._sums, self._counts = _halved(self._sums), _halved(self._counts)
            self._width *= 2
        finite = np.isfinite(values)
        np.add.at(self._sums, steps // self._width, np.where(finite, values, 0))
        np.add.at(self._counts, steps // self._width, finite)

    def curves(self, rows: Mapping[int, str]) -> Curves:
        """`rows` names the row of each Variable, by its serial number.

        A stretch is inf only if none of its steps was finite.
        """
        self._take_in()
        used = math.ceil(self._steps / self._width)
        sums, counts = self._sums[:used], self._counts[:used]
        means = np.where(counts > 0, sums / np.maximum(counts, 1), np.inf)
        steps = np.arange(used) * self._width
        own_names = zip(self._own_names, told_apart([*self._own_names.values()]), strict=True)
        members: dict[str, list[int]] = {}
        for column, (serial, name) in enumerate(own_names):
            members.setdefault(rows.get(serial, name), []).append(column)
        sizes = np.zeros((used, len(members)))
        for row, columns in enumerate(members.values()):
            shares = self._elements[columns] / max(self._elements[columns].sum(), 1)
            # The root mean square of all their elements, without a square that could underflow.
            sizes[:, row] = np.hypot.reduce(means[:, 1:][:, columns] * np.sqrt(shares), axis=1)
        return {"layers": list(members), "steps": steps, "loss": means[:, 0], "sizes": sizes}


def _halved(bins: np.ndarray) -> np.ndarray:
    return np.concatenate([bins[::2] + bins[1::2], np.zeros_like(bins[::2])])
