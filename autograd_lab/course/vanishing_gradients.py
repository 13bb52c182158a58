"""Notebook 08: where gradients vanish, and the initialisation that keeps them alive."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.course.exercise import Exercise, Mistake, Unanswered, close, filled
from autograd_lab.course.picture import Picture, new_plot
from autograd_lab.course.scores import show_accuracies
from autograd_lab.views import palette
from autograd_lab.views.charts import stills

__all__ = ["exercise", "show_accuracies", "show_sizes"]


def show_sizes(sizes: Mapping[str, Sequence[float]]) -> Picture:
    """Each network's gradient sizes, given from its input to its output."""
    figure, axes = new_plot(3.0, "The gradient's size, on its way back from the loss")
    colours, said = (palette.ORANGE, palette.BLUE, palette.PURPLE, palette.GREEN), []
    for place, (name, values) in enumerate(sizes.items()):
        colour = colours[place % len(colours)]
        factor = (values[0] / values[-1]) ** (1 / (len(values) - 1))
        said.append(f"{name}: × {factor:.1f} a layer")
        axes.semilogy(values, ".-", color=colour, label=said[-1])
    axes.set_xlabel("layer (the input is at the left, the loss at the right)", **stills.FAINT)
    axes.minorticks_off()
    axes.legend(frameon=False, fontsize=8.5)
    return Picture(figure, "; ".join(said))


# Large, so that a sample's spread is close to the true one. The last two tell fan-in from size.
_SHAPES = (400, 400), (100, 100), (1600, 100), (100, 1600)
_STARTER_SPREAD = 0.05


def _judge(initializer: Function) -> str:
    draws = [_draw(initializer, shape) for shape in _SHAPES]
    spreads = [float(weights.std()) for weights in draws]
    if close(spreads, [_STARTER_SPREAD] * len(spreads), rtol=0.05):
        raise Unanswered("Change `sigma` in `initializer`, run it, then run this cell again.")
    if close(spreads[0], spreads[1], rtol=0.1):
        raise Mistake(
            f"Your weights have a spread of {spreads[0]:.2g} in a layer of 400 units and in one of "
            "100. A wider layer adds up more terms, so `sigma` must depend on `shape`."
        )
    _judge_square_layers(spreads[0], spreads[1])
    fan_in, fan_out = np.transpose(_SHAPES[2:])
    widths = fan_in, fan_out, (fan_in + fan_out) / 2  # Each has its advocates.
    if not any(close(spreads[2:], np.sqrt(2 / n), rtol=0.1) for n in widths):
        raise Mistake(
            f"Square layers are right, but not both {_SHAPES[2]} and {_SHAPES[3]}. Take the "
            "width from `shape[0]`, the number of inputs that each unit adds up."
        )
    return (
        "Each layer now hands the gradient on at the size that it came in. You have derived He "
        'initialisation, `"he_normal"`. Run the next cell to see the network learn.'
    )


def _draw(initializer: Function, shape: tuple[int, int]) -> np.ndarray:
    weights = np.asarray(filled(initializer(shape)), np.float64)
    if weights.shape != shape:
        raise Mistake(f"`initializer({shape})` must give that shape, but gave {weights.shape}.")
    if not np.isfinite(weights).all():
        raise Mistake("Some of your weights are inf or NaN.")
    if (weights == weights[:, :1]).all():
        raise Mistake(
            "All the units start with the same weights. They would get the same gradients and "
            "stay copies of each other for ever. Draw the weights at random."
        )
    if abs(weights.mean()) > 0.1 * weights.std():
        raise Mistake(
            "Your weights are not centred on 0. Terms of one sign do not cancel, so their sum "
            "grows as n, not as √n. Use `al.random.normal`."
        )
    return weights


def _judge_square_layers(spread_at_400: float, spread_at_100: float) -> None:
    if close(spread_at_100 / spread_at_400, 4, rtol=0.1):
        raise Mistake(
            "Your `sigma` falls as 1/n. That is how the variance should fall, and `sigma` is its "
            "square root. (The `n` in the formula is one side of `shape`, not its whole size.)"
        )
    factors = [spread_at_400 * math.sqrt(400 / 2), spread_at_100 * math.sqrt(100 / 2)]
    if close(factors, [math.sqrt(0.5)] * 2, rtol=0.07):
        raise Mistake(
            "That is right for a layer with no activation. ReLU blocks half of the gradient's "
            "elements, so each layer still multiplies its size by 0.71, and twelve by 0.016."
        )
    if close(factors, [math.sqrt(2)] * 2, rtol=0.07):
        raise Mistake(
            "Too large: each layer multiplies the gradient's size by 1.41. Blocking half of the "
            "elements halves the mean square, so it takes a factor of √2 to make up for it, not 2."
        )
    worst = max(factors, key=lambda factor: abs(math.log(factor)))
    if not close(worst, 1, rtol=0.07):
        raise Mistake(
            f"Each ReLU layer multiplies the gradient's size by {worst:.2g}, so over twelve it "
            f"{'explodes' if worst > 1 else 'vanishes'}: × {worst**12:.1g}. Aim for 1."
        )


exercise = Exercise(
    _judge,
    hints=[
        "One layer multiplies the gradient's size by √n × `sigma` × the size of the slopes. Set "
        "that to 1, and solve for `sigma`.",
        "ReLU's slope is 1 for about half of the units and 0 for the rest. What is the root mean "
        "square of such numbers?",
    ],
    solution="""
        def initializer(shape):
            n = shape[0]
            sigma = (2 / n) ** 0.5  # √n × sigma × √½ = 1
            return sigma * al.random.normal(shape)
    """,
)
