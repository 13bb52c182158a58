"""What `compile` was given: a loss and metrics for each of the model's outputs."""

import copy
import functools
from collections.abc import Iterator
from typing import NamedTuple

from autograd_lab.base.arguments import number
from autograd_lab.base.config import is_ours
from autograd_lab.base.functions import Function
from autograd_lab.base.location import located
from autograd_lab.base.tree import PyTree, flatten, map_leaves
from autograd_lab.engine import Tensor, as_float, widen
from autograd_lab.nn import losses, metrics, targets
from autograd_lab.nn.activations import activate, logits_of
from autograd_lab.nn.config import Identifier
from autograd_lab.nn.context import SHARD, SHARE
from autograd_lab.nn.graph import Symbol
from autograd_lab.nn.metrics import Mean, Metric
from autograd_lab.nn.tracking import unused_name
from autograd_lab.nn.training.pieces import Data, Term, term_of
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import where
from autograd_lab.ops.elementary import sigmoid


class Head(NamedTuple):
    """How one output is judged."""

    name: str
    loss: losses.Loss | None
    weight: float
    loss_mean: Mean | None  # Only where there are several outputs.
    metrics: list[tuple[Metric, bool]]  # With whether it uses the sample weights.


class Objective:
    def __init__(
        self, loss: PyTree, metrics: PyTree, loss_weights: PyTree, weighted_metrics: PyTree
    ) -> None:
        self.arguments = {
            "loss": loss,
            "metrics": metrics,
            "loss_weights": loss_weights,
            "weighted_metrics": weighted_metrics,
        }
        # A misspelt name is refused now, though the outputs are not known until the first step.
        map_leaves(_as_loss, loss)
        map_leaves(lambda metric: _as_metric(metric, None), (metrics, weighted_metrics))
        self.loss_mean = Mean("loss")
        self.heads: list[Head] = []

    @property
    def metrics(self) -> list[Metric]:
        means = [head.loss_mean for head in self.heads if head.loss_mean is not None]
        return [self.loss_mean, *means, *(m for head in self.heads for m, _ in head.metrics)]

    def losses(
        self,
        symbols: list[Symbol] | None,
        y: PyTree,
        y_pred: PyTree,
        sample_weight: PyTree,
        counted: bool = False,
    ) -> list[Term]:
        """One scalar for each output that has a loss, with its count if they are `counted`."""
        if self.arguments["loss"] is None:
            return []
        terms = []
        for head, target, output, weights in self._lined_up(symbols, y, y_pred, sample_weight):
            if head.loss is None:
                continue
            term = _term_of(head, (target, output, weights), counted)
            if head.loss_mean is not None:
                head.loss_mean.update_state(term.value, len(output) if output.ndim else 1)
            terms.append(term if head.weight == 1 else Term(head.weight * term.value, term.counts))
        return terms

    def update_metrics(
        self, symbols: list[Symbol] | None, y: PyTree, y_pred: PyTree, sample_weight: PyTree
    ) -> None:
        if not (self.arguments["metrics"] or self.arguments["weighted_metrics"]):
            return
        for head, target, output, weights in self._lined_up(symbols, y, y_pred, sample_weight):
            for metric, is_weighted in head.metrics:
                if target is None:
                    raise _no_targets(f"The metric {metric.name!r}", head)
                options = {"sample_weight": weights} if is_weighted else {}
                metric.update_state(*targets.prepare(target, _as_rows(output)), **options)

    def _lined_up(
        self, symbols: list[Symbol] | None, y: PyTree, y_pred: PyTree, weights: PyTree
    ) -> Iterator[tuple[Head, PyTree, Tensor, PyTree]]:
        outputs = flatten(y_pred)[0]
        if len(self.heads) != len(outputs):
            # Copied, so that a save describes these heads even if the user's lists change.
            self.arguments = map_leaves(lambda leaf: leaf, self.arguments)
            self.heads = self._make_heads(_output_names(symbols, y_pred))
        names = [head.name for head in self.heads]
        ys = _for_each(names, y, "The targets", shared=y is None or len(names) == 1)
        return zip(
            self.heads, ys, outputs, _for_each(names, weights, "`sample_weight`"), strict=True
        )

    def _make_heads(self, names: list[str]) -> list[Head]:
        given, several = self.arguments, len(names) > 1
        columns = zip(
            names,
            _for_each(names, given["loss"], "`loss`"),
            _for_each(names, given["loss_weights"], "`loss_weights`"),
            _metrics_for_each(names, given["metrics"]),
            _metrics_for_each(names, given["weighted_metrics"]),
            strict=True,
        )
        heads, taken = [], {"loss"}
        for name, loss, weight, plain, weighted in columns:
            loss, found = _as_loss(loss), []
            for item, is_weighted in [(m, False) for m in plain] + [(m, True) for m in weighted]:
                metric = _as_metric(item, loss)
                label = f"{name}_{metric.name}" if several else metric.name
                label = unused_name(
                    f"weighted_{label}" if is_weighted and label in taken else label, taken
                )
                if label != metric.name:  # The user's own instance may serve elsewhere too.
                    metric = copy.deepcopy(metric)
                    metric.name = label
                taken.add(label)
                found.append((metric, is_weighted))
            mean = Mean(f"{name}_loss") if several and loss is not None else None
            weight = 1.0 if weight is None else number("loss_weights", weight)
            heads.append(Head(name, loss, weight, mean, found))
        return heads


def _term_of(head: Head, data: Data, counted: bool) -> Term:
    loss = head.loss
    assert loss is not None
    if loss.reduction == "sum":
        # The step weights it by the share, as it would a mean.
        value = _loss_of(head, *data)
        return Term(value / SHARE.value if 0 < SHARE.value < 1 else value)
    if counted or (SHARD.value is not None and not _is_plain_mean(loss)):
        return term_of(functools.partial(_loss_of, head), data, counted)
    return Term(_loss_of(head, *data))


def _is_built_in(loss: losses.Loss) -> bool:
    return is_ours(getattr(loss, "function", type(loss)))


def _is_plain_mean(loss: losses.Loss) -> bool:
    """Whether it surely divides by the number of its values, whatever the targets are."""
    counts = loss.reduction == "mean_with_sample_weight" or _ignored_class(loss) is not None
    return _is_built_in(loss) and not counts


def _ignored_class(loss: losses.Loss | None) -> int | None:
    return loss.ignore_class if isinstance(loss, losses.SparseCategoricalCrossentropy) else None


def _loss_of(head: Head, target: PyTree, output: Tensor, weights: PyTree) -> Tensor:
    loss = head.loss
    assert loss is not None
    if target is None:  # Only the user's own function can do without targets.
        if not isinstance(loss, _FunctionLoss) or is_ours(loss.function):
            raise _no_targets("The loss", head)
        return reductions.mean(as_float(loss.function(None, widen(as_float(output)))))
    value = loss(target, _as_rows(output) if _is_built_in(loss) else output, weights)
    return reductions.mean(value) if value.ndim else value


def _as_rows(output: Tensor) -> Tensor:
    """A loss averages over the last axis, which in a vector of predictions would be the batch."""
    if output.ndim != 1:
        return output
    logits = logits_of(output, sigmoid)
    return output[:, None] if logits is None else activate(sigmoid, logits[:, None])


def _no_targets(what: str, head: Head) -> ValueError:
    return located(
        ValueError,
        f"{what} of the output {head.name!r} needs targets, and got none. Pass `y`, or a Dataset "
        "of (x, y) pairs. An autoencoder takes its input twice: fit(x, x).",
    )


def _output_names(symbols: list[Symbol] | None, y_pred: PyTree) -> list[str]:
    count = len(flatten(y_pred)[0])
    if isinstance(y_pred, dict) and len(y_pred) == count:
        return list(y_pred)
    names: list[str] = []
    for place in range(count):
        name = symbols[place].name if symbols else f"output_{place + 1}"
        names.append(unused_name(name, names))
    return names


def _for_each(names: list[str], value: PyTree, what: str, shared: bool = True) -> list[PyTree]:
    """One item for each output: from a dict by name, from a list, or the same for all."""
    if isinstance(value, dict) and "class_name" not in value:
        if not set(value) <= set(names):
            raise located(
                ValueError, f"{what} name {list(value)}, but the model's outputs are {names}."
            )
        return [value.get(name) for name in names]
    is_list = isinstance(value, list | tuple)
    if not is_list and shared:
        return [value] * len(names)
    items = (list(value) if len(value) == len(names) else flatten(value)[0]) if is_list else [value]
    if len(items) != len(names):
        raise located(
            ValueError,
            f"{what} must have one item for each of the outputs {names}, not {len(items)}.",
        )
    return items


def _metrics_for_each(names: list[str], given: PyTree) -> list[list[Identifier]]:
    """A flat list serves every output. A dict, or a list of lists, tells them apart."""
    is_flat = isinstance(given, list | tuple) and not any(
        isinstance(m, list | tuple) for m in given
    )
    each = [given] * len(names) if is_flat else _for_each(names, given, "`metrics`")
    return [flatten(listed)[0] for listed in each]


class _FunctionLoss(losses.Loss):
    def __init__(self, function: Function) -> None:
        name = getattr(function, "__name__", "")
        super().__init__(name=name if name.isidentifier() else "loss")
        self.function = function

    def call(self, y_true: Tensor, y_pred: Tensor) -> PyTree:
        return self.function(y_true, y_pred)


def _as_loss(identifier: Identifier) -> losses.Loss | None:
    loss = None if identifier is None else losses.get(identifier)
    return loss if isinstance(loss, losses.Loss | None) else _FunctionLoss(loss)


def _as_metric(identifier: Identifier, loss: losses.Loss | None) -> Metric:
    if not (isinstance(identifier, str) and identifier in ("accuracy", "acc")):
        return metrics.get(identifier)
    if (ignored := _ignored_class(loss)) is not None:
        return _AccuracyWithout(ignored, identifier)
    function = getattr(loss, "function", None) or getattr(type(loss), "_function", None)
    is_signed = getattr(loss, "from_logits", False) or function is losses.hinge
    is_binary = function is losses.binary_crossentropy
    return metrics.MeanMetricWrapper(functools.partial(_accuracy, is_binary, is_signed), identifier)


class _AccuracyWithout(metrics.SparseCategoricalAccuracy):
    def __init__(self, ignore_class: int, name: str) -> None:
        super().__init__(name)
        self.ignore_class = ignore_class

    def _counted(self, y_true: Tensor) -> Tensor | None:
        return targets.counted(y_true, self.ignore_class)

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        labels, y_pred = targets.labelled(y_true, y_pred, self.ignore_class)
        return super()._values(where(labels == self.ignore_class, 0, labels), y_pred)


def _accuracy(is_binary: bool, is_signed: bool, y_true: Tensor, y_pred: Tensor) -> Tensor:
    """The kind of accuracy that suits the loss and the shapes. Logits are cut at 0."""
    if is_binary or y_pred.shape[-1:] in ((), (1,)):
        on_logits = is_signed and logits_of(y_pred, sigmoid) is None
        return metrics.binary_accuracy(y_true, y_pred, 0.0 if on_logits else 0.5)
    if y_true.shape == y_pred.shape:
        return metrics.categorical_accuracy(y_true, y_pred)
    return metrics.sparse_categorical_accuracy(y_true, y_pred)
