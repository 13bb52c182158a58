"""Notebook 13: updates that are smaller than a weight's last bit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.course.exercise import Exercise, Mistake, Unanswered, filled
from autograd_lab.course.picture import Picture, new_plot
from autograd_lab.course.scores import show_accuracies
from autograd_lab.precision import Format
from autograd_lab.views import palette
from autograd_lab.views.charts import stills

__all__ = ["exercise", "neighbours", "show_accuracies", "show_paths"]

_BFLOAT16 = Format(8, 7)


def neighbours(x: Any) -> tuple[np.ndarray, np.ndarray]:
    """Adjacent bfloat16 numbers, with `below <= x < above` in each element."""
    x = np.asarray(x, np.float64)
    # Just above a negative power of two, the gap is already that of the smaller numbers.
    gap = _BFLOAT16.spacing(np.nextafter(x, np.inf))
    below = np.floor(x / gap) * gap
    return below, below + gap


def show_paths(paths: Mapping[str, Sequence[Any]]) -> Picture:
    """A weight's value after each update. The first path is the exact one; arrays are bundles."""
    figure, axes = new_plot(3.0, "One weight, under many tiny updates")
    colours, said = (palette.INK, palette.ORANGE, palette.BLUE, palette.PURPLE), []
    for place, (name, path) in enumerate(paths.items()):
        values = np.asarray(path, np.float64).reshape(len(path), -1)
        width, alpha = (0.7, 0.5) if values.shape[1] > 1 else (1.6, 1)
        style = "steps-post" if place else "default"
        lines = axes.plot(
            values, drawstyle=style, color=colours[place % len(colours)], lw=width, alpha=alpha
        )
        lines[0].set_label(name)
        said.append(f"{name} ends at {values[-1].mean():.3f}")
    axes.set_xlabel("step", **stills.FAINT)
    axes.margins(x=0.01)
    axes.legend(frameon=False, fontsize=8.5, loc="upper left")
    return Picture(figure, f"{'; '.join(said)}.")


_COPIES = 20_000  # A share of this many is within 0.02 of its chance, at more than five sigma.


def _judge(round_stochastically: Function) -> str:
    rng = np.random.default_rng(0)

    def went_up(start: float, part: float) -> np.ndarray:
        """Which copies of a number `part` of the way from `start` to its neighbour round up."""
        below, above = neighbours(start)
        x = np.full(_COPIES, below + part * (above - below))
        rounded = np.asarray(filled(round_stochastically(x.copy(), rng)), np.float64)
        if rounded.shape != x.shape:
            raise Mistake(f"Return an array in the shape of `x`, {x.shape}, not {rounded.shape}.")
        if strays := [value for value in np.unique(rounded) if value not in (below, above)]:
            raise Mistake(
                f"{x[0]:.6g} became {strays[0]:.6g}, which is not one of its bfloat16 neighbours, "
                f"{below:.6g} and {above:.6g}."
            )
        return rounded == above

    unused = rng.bit_generator.state
    if not went_up(1, 0.45).any() and went_up(1, 0.55).all() and rng.bit_generator.state == unused:
        raise Unanswered("That always picks the nearer neighbour. Bring in `rng`.")
    _judge_a_quarter(went_up(1, 0.25), went_up(1, 0.25), went_up(1, 0.75))
    for start, part in (100, 0.1), (-3, 0.25), (0.001, 0.9):
        if abs((share := went_up(start, part).mean()) - part) > 0.02:
            raise Mistake(
                f"Near {start:g}, a number {part:.0%} of the way to `above` goes up {share:.0%} of "
                "the time. The chance is where `x` lies in its own gap, `above - below`, whose "
                "size is not the same everywhere."
            )
    if went_up(1, 0).any():
        raise Mistake("A number that bfloat16 holds exactly must never move.")
    x = np.array([-700.3, -0.0123, 1e-9, 0.999, 1.001, 31.7])
    (below, above), many = neighbours(x), np.tile(x, (_COPIES, 1))
    try:
        rounded = np.asarray(round_stochastically(many.copy(), rng), np.float64)
    except (TypeError, ValueError) as error:
        raise Mistake(f"It works on a vector, but `x` may be a matrix too: {error}") from None
    if rounded.shape != many.shape or (abs(rounded.mean(0) - x) > 0.02 * (above - below)).any():
        raise Mistake(
            "In a matrix of different numbers, the averages are off. Each element needs its own "
            "chance, and its own random number."
        )
    return (
        "Each result is wrong by up to a whole gap, but their average is exact. Run the next cell "
        "to see the weights move."
    )


def _judge_a_quarter(up: np.ndarray, again: np.ndarray, at_three_quarters: np.ndarray) -> None:
    share = up.mean()
    if share in (0, 1):
        raise Mistake(
            f"All {_COPIES:,} copies of one number went the same way. Each element needs a random "
            "number of its own: `rng.random(x.shape)`."
        )
    if (up == again).all():
        raise Mistake(
            "Two calls make the very same choices, so an unlucky weight is unlucky at every step. "
            "Use the `rng` that you are given, and do not seed a new one."
        )
    if abs(share - 0.75) < 0.02:
        raise Mistake("The chances are the wrong way round: the nearer neighbour is the likelier.")
    if abs(share - 0.5) < 0.02 and abs(at_three_quarters.mean() - 0.5) < 0.02:
        raise Mistake(
            "That is a fair coin, so on average every number becomes the midpoint of its gap. The "
            "chance must depend on where in the gap `x` lies."
        )
    if abs(share - 0.25) > 0.02:
        raise Mistake(
            f"A number a quarter of the way up its gap goes up {share:.1%} of the time, so the "
            "average is off. The chance must be that fraction of `above - below`, and the random "
            "number that you compare it with must be uniform from 0 to 1."
        )


exercise = Exercise(
    _judge,
    hints=[
        "If you go up with chance p, the average result is `below + p * (above - below)`. Which p "
        "makes that equal to `x`?",
        "`rng.random(x.shape)` is uniform between 0 and 1, so `rng.random(x.shape) < p` is true "
        "with chance p.",
    ],
    solution="""
        def round_stochastically(x, rng):
            below, above = lesson.neighbours(x)
            chance = (x - below) / (above - below)
            return np.where(rng.random(x.shape) < chance, above, below)
    """,
)
