"""Notebook 15: five broken runs. Each is a function that returns a new, compiled classifier."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import data, nn, optimizers, precision
from autograd_lab.course.exercise import Exercise, Mistake, Unanswered, close, filled, ops_of
from autograd_lab.course.picture import Picture
from autograd_lab.course.printing import show_warnings
from autograd_lab.dtypes import Shape, as_dtype
from autograd_lab.precision.rounding import format_of
from autograd_lab.views import palette
from autograd_lab.views.charts import stills
from autograd_lab.views.report import Report

_BATCH_SIZE = 32
_EPOCHS = 20
_GOOD = 0.85


def classifier(layers: Sequence[nn.Layer], optimizer: Any, loss_weight: float = 1.0) -> nn.Model:
    """A compiled model from 64 pixels to the scores of ten digits, always with the same seed."""
    al.random.seed(0)
    model = nn.Sequential([nn.Input((64,)), *layers])
    loss = nn.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, metrics=["accuracy"], loss_weights=[loss_weight])
    return model


def first_batch() -> tuple[np.ndarray, np.ndarray]:
    """The digits and labels of the first training step."""
    (x, y), _ = data.load_digits()
    return x[:_BATCH_SIZE], y[:_BATCH_SIZE]


def one_of_each_digit(shape: Shape) -> np.ndarray:
    """An initializer of shape (10, 64): the first training image of each digit."""
    (x, y), _ = data.load_digits()
    return x[np.unique(y, return_index=True)[1]].reshape(shape)


def train(model: nn.Model) -> Picture:
    """Trains the model, and shows the symptoms: its loss and accuracy in each epoch."""
    history, accuracy = _fit(model)
    figure = stills.new_figure(2.1)
    left, right = figure.subplots(1, 2)
    epochs, losses = np.arange(1, _EPOCHS + 1), stills.gaps(history["loss"])
    stills.tidy(left, "Training loss").plot(epochs, losses, ".-", color=palette.BLUE)
    left.set_ylim(0, 1.1 * np.nan_to_num(losses).max() or 1)
    left.yaxis.set_major_formatter(lambda value, _: f"{value:.2g}")
    if broken := epochs[np.isnan(losses)].tolist():
        left.plot(broken, [0] * len(broken), "X", color=palette.RED, clip_on=False)
        left.text(0.5, 0.12, "inf or NaN", ha="center", transform=left.transAxes, **stills.TEXT)
    stills.tidy(right, f"Test accuracy: {accuracy:.0%}")
    right.plot(epochs, history["val_accuracy"], ".-", color=palette.BLUE, clip_on=False)
    right.axhspan(_GOOD, 1, color=palette.tint(palette.GREEN, 0.15))
    right.set_yticks([0, 0.5, _GOOD], ["0%", "50%", f"goal: {_GOOD:.0%}"])
    right.set_ylim(0, 1)
    for axes in left, right:
        axes.set(xlim=(0.5, _EPOCHS + 0.5), xticks=range(5, _EPOCHS + 1, 5))
        axes.set_xlabel("epoch", **stills.FAINT)
    loss = "inf or NaN" if broken else "finite"
    goal = "reaches" if accuracy > _GOOD else "misses"
    return Picture(figure, f"The loss is {loss}, and the test accuracy {goal} {_GOOD:.0%}.")


def _fit(model: nn.Model) -> tuple[Any, float]:
    (x, y), test = data.load_digits()
    with show_warnings():
        history = model.fit(x, y, _BATCH_SIZE, _EPOCHS, 0, shuffle=False, validation_data=test)
    return history, history["val_accuracy"][-1]


@dataclasses.dataclass(frozen=True, repr=False)
class Folded:
    """A report that stays shut until it is clicked, so that it does not spoil the guess."""

    report: Report

    def __repr__(self) -> str:
        found = [f"{x.kind} in the {x.phase} pass" for x in self.report.findings]
        return f"Folded({', '.join(found) or 'no findings'})"

    def _repr_html_(self) -> str:
        summary = '<summary style="cursor: pointer">Make your guess, then open the report</summary>'
        return f"<details>{summary}{self.report.to_html()}</details>"


class _Case(Exercise):
    """A repair must cure the fault of this `kind`, and otherwise match the solution's model."""

    def __init__(
        self,
        name: str,
        kind: str,
        bug: tuple[str, str],
        praise: str,
        hints: list[str],
        solution: str,
    ) -> None:
        """Replacing `bug[0]` by `bug[1]` turns the solution into the notebook's broken run."""
        super().__init__(self._judge_repair, answers=[name], hints=hints, solution=solution)
        self._kind, self._praise, self._broken = kind, praise, self.solution.replace(*bug)

    def _judge_repair(self, run: Callable[[], Any]) -> str:
        model, ours = filled(run()), self._model_from(self.solution)
        if not isinstance(model, nn.Model) or model.optimizer is None:
            raise Mistake("Return the compiled model that `lesson.classifier` gives.")
        if _behaviour(model) == _behaviour(self._model_from(self._broken)):
            raise Unanswered("`diagnose` still finds the fault. Edit the run, and try again.")
        _judge_what_was_kept(model, ours)
        report = al.diagnose(model, *first_batch())
        our_report = al.diagnose(ours, *first_batch())
        if report.findings and not _scaler_will_cope(model, report):
            self._explain(report, our_report)
        _judge_gradients(model)
        _judge_storage(model)
        right = _scores(ours)
        rounding = 3 * _coarsest_gap(model) * abs(right).max()
        # 0.001 under a square root is a fair repair, and moves a score by 0.13.
        slack = 0.15 if self._kind == "nan" else 0.05
        if not close(_scores(model), right, rtol=0.01, atol=slack + rounding):
            raise Mistake(
                "The fault is gone, but the untrained model now gives other scores, so this is a "
                "different computation. Change how it is computed, not what."
            )
        if not close(report.loss, wanted := our_report.loss, rtol=0.01, atol=0):
            raise Mistake(
                f"The first loss is {report.loss:.3g}, where it should be {wanted:.3g}, so this is "
                "a different loss. Its weight has to stay."
            )
        history, accuracy = _fit(model)
        is_finite = np.isfinite(history["loss"]).all()
        if accuracy <= _GOOD or not is_finite:
            later = (
                f"test accuracy ends at {accuracy:.0%}" if is_finite else "loss turns inf or NaN"
            )
            raise Mistake(
                f"The first step is healthy, but the {later}. Train a model and then diagnose it, "
                "to see what goes wrong later."
            )
        return f"It reaches {accuracy:.0%}. {self._praise}"

    def _explain(self, report: Report, our_report: Report) -> NoReturn:
        finding = report.findings[0]
        if finding.kind != self._kind:
            raise Mistake(f"Now there is another fault. {finding}")
        if report.loss_scale in (1, our_report.loss_scale):
            raise Mistake(f"The fault is still there. {finding.title}. {finding.message}")
        if finding.kind == "underflow":
            raise Mistake(
                f"A loss scale is the right idea, but {report.loss_scale:g} is too small."
            )
        raise Mistake(
            "You changed the loss scale, and the fault is still there. A scale only moves the "
            "gradients within the float's range, and that is not the trouble here."
        )

    def _model_from(self, source: str) -> nn.Model:
        names: dict[str, Any] = {"al": al, "anp": anp, "nn": nn, "lesson": sys.modules[__name__]}
        names |= {"optimizers": optimizers, "precision": precision}
        exec(source, names)
        return names[self.answers[0]]()


def _judge_what_was_kept(model: nn.Model, ours: nn.Model) -> None:
    if [w.shape for w in model.trainable_weights] != [w.shape for w in ours.trainable_weights]:
        raise Mistake("Keep the same layers, with all their weights trainable.")
    if not close(model.optimizer.learning_rate, rate := ours.optimizer.learning_rate.item()):
        raise Mistake(f"Keep the learning rate at {rate:.2g}. It is not what is broken.")
    if _has_wide_products(model) and not _has_wide_products(ours):
        raise Mistake("That gives up on 16 bits. Keep every matrix product narrow.")


def _judge_gradients(model: nn.Model) -> None:
    """Paths that cancel are no fault to `diagnose`, since the weights are connected."""
    with al.GradientTape() as tape:
        score = model(first_batch()[0])[:, 0].sum()
    if not np.any(tape.gradient(score, model.trainable_weights[0])):
        raise Mistake("The first layer's gradient is still exactly 0. Do two paths to it cancel?")


def _judge_storage(model: nn.Model) -> None:
    narrow = [w.dtype for w in model.trainable_weights if w.dtype.itemsize < 4]
    if narrow and model.optimizer.rounding != "stochastic":
        raise Mistake(
            f"The first update survives, but weights are still stored in {narrow[0]}. Later "
            "updates are smaller, and will be lost. Keep the weights in float32."
        )


def _products(model: nn.Model) -> list[Any]:
    return [output[0] for op, output, *_ in _forward_ops(model) if op == "matmul"]


def _forward_ops(model: nn.Model) -> list[Any]:
    return ops_of(model, first_batch()[0])


def _has_wide_products(model: nn.Model) -> bool:
    return any(dtype.itemsize > 2 for dtype in _products(model))


def _coarsest_gap(model: nn.Model) -> float:
    """Between 1 and the next number, in the dtypes of its products."""
    return max([format_of(as_dtype(dtype)).eps for dtype in _products(model)], default=0)


def _behaviour(model: nn.Model) -> list[object]:
    """All that tells an edited run from the one that the notebook starts with."""
    scores = np.asarray(model(first_batch()[0])).tobytes()
    loss = repr(model.evaluate(*first_batch(), verbose=0))
    flags = [w.trainable for w in model.weights]
    return [_forward_ops(model), scores, loss, flags, model.optimizer.get_config()]


def _scores(model: nn.Model) -> np.ndarray:
    return model(first_batch()[0]).astype("float32").numpy()


def _scaler_will_cope(model: nn.Model, report: Report) -> bool:
    """Whether the only trouble is a dynamic scale that starts too high, and will come down."""
    is_dynamic = isinstance(getattr(model.optimizer, "loss_scale", 1), precision.DynamicLossScale)
    only_overflow = all(finding.kind == "overflow" for finding in report.findings)
    return is_dynamic and only_overflow and report.safe_scales is not None


case_1 = _Case(
    "run_1",
    kind="overflow",
    bug=("scores - scores.max(axis=-1, keepdims=True)", "scores"),
    praise="No loss scale can help an overflow in the forward pass: only a formula or a dtype can.",
    hints=[
        "`exp` overflows float16 from 11.1 upward. The scores are larger than that, because the "
        "pixels go up to 16.",
        "Subtracting the same number from every score does not change the result. Which number "
        "makes every `exp` at most 1?",
    ],
    solution="""
        def log_softmax(scores):
            scores = scores - scores.max(axis=-1, keepdims=True)  # nn.log_softmax does this too.
            return scores - anp.log(anp.exp(scores).sum(axis=-1, keepdims=True))


        def run_1():
            with precision.policy_scope(precision.Policy("mixed_float16", loss_scale=1024)):
                layers = [
                    nn.Lambda(lambda pixels: 16 * pixels, name="raw"),
                    nn.Dense(64, "relu", name="hidden"),
                    nn.Dense(10, name="scores"),
                    nn.Lambda(log_softmax, name="log_softmax"),
                ]
            return lesson.classifier(layers, optimizers.Adam(0.003))
    """,
)

case_2 = _Case(
    "run_2",
    kind="disconnected",
    bug=("code + al.stop_gradient(rounded - code)", "rounded"),
    praise="This is the straight-through estimator, with which quantised networks are trained.",
    hints=[
        "Sketch `round`. What is its slope? So what does the encoder learn?",
        "You want the value of `rounded` with the gradient of `code`. Add to `code` something that "
        "has the right value and no gradient.",
    ],
    solution="""
        def quantise(code):
            rounded = anp.round(4 * code) / 4
            return code + al.stop_gradient(rounded - code)


        def run_2():
            layers = [
                nn.Dense(6, "tanh", name="encoder"),
                nn.Lambda(quantise, name="quantise"),
                nn.Dense(10, name="scores"),
            ]
            return lesson.classifier(layers, optimizers.Adam(0.01))
    """,
)

case_3 = _Case(
    "run_3",
    kind="underflow",
    bug=("optimizers.LossScaleOptimizer", ""),
    praise="A policy brings its loss scale with it. With casts of your own, you bring it.",
    hints=[
        "Adam does not mind how small the gradients are, but float16 does. With no policy, nothing "
        "has given this optimizer a loss scale.",
        "Wrap the optimizer in `optimizers.LossScaleOptimizer`, or use a 16-bit type with more "
        "range.",
    ],
    solution="""
        class FastDense(nn.Dense):
            def call(self, x):
                with precision.autocast("float16"):
                    return super().call(x)


        def run_3():
            layers = [FastDense(64, "relu", name="hidden"), FastDense(10, name="scores")]
            optimizer = optimizers.LossScaleOptimizer(optimizers.Adam(0.003, epsilon=1e-12))
            return lesson.classifier(layers, optimizer, loss_weight=5e-7)
    """,
)

case_4 = _Case(
    "run_4",
    kind="nan",
    bug=(" + 1e-8", ""),
    praise="The value was fine and only the slope was infinite, so no dtype could have helped.",
    hints=[
        "Each template starts as a copy of a training image. What is the distance between the two, "
        "and what is the slope of `sqrt` there?",
        "Add a tiny number under the root, or use `anp.linalg.norm`, whose gradient at 0 is 0.",
    ],
    solution="""
        class NearestTemplate(nn.Layer):
            def build(self, input_shape):
                self.templates = self.add_weight("templates", (10, 64), lesson.one_of_each_digit)

            def call(self, x):
                differences = x[:, None, :] - self.templates
                return -4 * anp.sqrt(anp.sum(differences**2, axis=-1) + 1e-8)


        def run_4():
            return lesson.classifier([NearestTemplate(name="nearest")], optimizers.Adam(0.01))
    """,
)

case_5 = _Case(
    "run_5",
    kind="lost_update",
    bug=('"he_normal"', '"he_normal", dtype=self.compute_dtype'),
    praise="Under a mixed policy a weight is stored wide, and reads narrow inside `call`.",
    hints=[
        "The policy is a mixed one. But print `run_5().weights[0].dtype`.",
        "Let `add_weight` choose the dtype. Inside `call`, the layer casts the weight for you.",
    ],
    solution="""
        class Linear(nn.Layer):
            def __init__(self, units, **options):
                super().__init__(**options)
                self.units = units

            def build(self, input_shape):
                shape = (input_shape[-1], self.units)
                self.w = self.add_weight("w", shape, "he_normal")

            def call(self, x):
                return x @ self.w


        def run_5():
            with precision.policy_scope("mixed_bfloat16"):
                layers = [Linear(256, name="hidden"), nn.Activation("relu"), Linear(10, name="out")]
            return lesson.classifier(layers, optimizers.Adam(0.0001))
    """,
)
