"""The model and the exercise of notebook 17. The exercise needs neither PyTorch nor a download."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from autograd_lab.base.functions import Function
from autograd_lab.base.installed import has
from autograd_lab.course.exercise import Exercise, Mistake, Unanswered, close, filled
from autograd_lab.course.picture import Picture, new_plot
from autograd_lab.views import palette
from autograd_lab.views.charts import stills
from autograd_lab.views.report import Report

NAME = "google/flan-t5-small"


class Unavailable(Exception):
    """This notebook cannot run here."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows in place of a traceback."""
        return [str(self), "To read the notebook's stored outputs, reload it without saving."]


def require() -> None:
    """Downloads the model, unless it is there already."""
    if missing := [x for x in ("torch", "transformers") if not has(x)]:
        names = " ".join(missing)
        raise Unavailable(f"This lesson needs {' and '.join(missing)}: %pip install {names}")
    import huggingface_hub
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        files = ["*.json", "spiece.model", "model.safetensors"]
        huggingface_hub.snapshot_download(NAME, allow_patterns=files, ignore_patterns="*/*")
    except Exception as error:
        raise Unavailable(f"This lesson needs {NAME}, whose download failed: {error}") from None


def why_not_here(code: str) -> str:
    """Why a notebook with this code cannot run, if it needs the model and cannot have it."""
    try:
        if "import real_model" in code:
            require()
    except Unavailable as reason:
        return str(reason)
    return ""


def show_stream(report: Report) -> Picture:
    """The largest value that each block of the encoder adds to the stream."""
    rows = [x for x in report.ranges if x.phase == "forward" and x.layer.startswith("encoder")]
    figure, axes = new_plot(3.0, "The largest value that each block of the encoder adds")
    for ending, label, colour in (
        (".o", "attention", palette.BLUE),
        (".wo", "feed-forward", palette.ORANGE),
    ):
        largest = [row.largest for row in rows if row.layer.endswith(ending)]
        axes.semilogy(largest, "o-", color=colour, label=label)
    end = float(np.finfo(np.float16).max)
    axes.axhline(end, color=palette.OVERFLOW, linewidth=1)
    axes.annotate("float16 ends here", (0, 1.15 * end), **stills.TEXT)
    axes.set_ylim(top=4 * end)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.minorticks_off()
    axes.set_xlabel("block", **stills.TEXT)
    axes.legend(frameon=False, fontsize=8.5, labelcolor=palette.INK, loc="center left")
    over = " and ".join(str(block) for block, size in enumerate(largest) if size > end)
    return Picture(figure, f"The feed-forward layers outgrow float16 in blocks {over}.")


def with_weights(model: Any, shrunk: Function) -> Any:
    """A copy of a PyTorch model, with `shrunk(name, weight)` in place of each weight."""
    model = copy.deepcopy(model)
    for name, parameter in model.named_parameters():
        parameter.data = shrunk(name, parameter.data)
    return model


# The checker's model is a T5 of one block in each half, with the same names.

_PARTS = {
    "encoder": ["SelfAttention", "DenseReluDense"],
    "decoder": ["SelfAttention", "EncDecAttention", "DenseReluDense"],
}
_WIDTH, _FACTOR = 6, 8


def _tiny_weights() -> dict[str, np.ndarray]:
    matrices, gains = ["shared", "lm_head"], [f"{half}.final_layer_norm" for half in _PARTS]
    for half, parts in _PARTS.items():
        for i, part in enumerate(parts):
            own = ["wi_0", "wi_1", "wo"] if part == "DenseReluDense" else list("qkvo")
            matrices += [f"{half}.block.0.layer.{i}.{part}.{name}" for name in own]
            gains.append(f"{half}.block.0.layer.{i}.layer_norm")
    rng = np.random.default_rng(0)
    weights = {f"{name}.weight": rng.normal(0, 0.5, (_WIDTH, _WIDTH)) for name in matrices}
    return weights | {f"{name}.weight": rng.uniform(0.5, 1.5, _WIDTH) for name in gains}


def _tiny_t5(weights: Mapping[str, np.ndarray]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Its logits, and what is added to each stream, by the name of the module that adds it."""

    def times(x: np.ndarray, name: str) -> np.ndarray:
        return x @ weights[f"{name}.weight"].T

    def normed(x: np.ndarray, name: str) -> np.ndarray:
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True)) * weights[f"{name}.weight"]

    added = {"shared": weights["shared.weight"]}
    result = added["shared"]
    for half, parts in _PARTS.items():
        stream = added["shared"]
        for i, part in enumerate(parts):
            layer = f"{half}.block.0.layer.{i}"
            x, own = normed(stream, f"{layer}.layer_norm"), f"{layer}.{part}"
            if part == "DenseReluDense":
                x, last = np.tanh(times(x, f"{own}.wi_0")) * times(x, f"{own}.wi_1"), f"{own}.wo"
            else:
                source = result if part == "EncDecAttention" else x
                scores = times(x, f"{own}.q") @ times(source, f"{own}.k").T
                shares = np.exp(scores - scores.max(-1, keepdims=True))
                x, last = shares / shares.sum(-1)[:, None] @ times(source, f"{own}.v"), f"{own}.o"
            added[last] = times(x, last)
            stream = stream + added[last]
        result = normed(stream, f"{half}.final_layer_norm")
    return times(result, "lm_head"), added


def _judge(shrunk: Function) -> str:
    before = _tiny_weights()
    after = {name: np.asarray(filled(shrunk(name, x.copy()))) for name, x in before.items()}
    if any(x.shape != before[name].shape or x.dtype.kind != "f" for name, x in after.items()):
        raise Mistake("`shrunk` should return the new weight, in the shape of the old one.")
    if all(close(x, before[name]) for name, x in after.items()):
        raise Unanswered(
            "No weight is changed yet. The names end in `.weight`, as in `shared.weight`."
        )
    (right, was_added), (logits, added) = _tiny_t5(before), _tiny_t5(after)
    factor = np.linalg.norm(was_added["shared"]) / np.linalg.norm(added["shared"])
    if factor < 0.99 * _FACTOR:
        if not close(factor, 1):
            raise Mistake(f"`shared` is {1 / factor:.2g} of its old size, over 1/{_FACTOR}.")
        raise Mistake(
            f"Each stream starts as rows of `shared`, so that must get {_FACTOR} times smaller too."
        )
    for name, values in added.items():  # The first that is wrong spoils all the later ones.
        if close(values, was_added[name]):
            raise Mistake(f"What `{name}` adds is as large as before, so now it drowns the rest.")
        if not close(values * factor, was_added[name]):
            raise Mistake(
                f"What `{name}` adds is no longer the same, only smaller. Shrink one matrix on the "
                "way to it, after the last step that is not linear, and leave the norms alone."
            )
    if not close(logits, right):
        raise Mistake("The logits have changed. A norm hides the stream's size from `lm_head`.")
    return f"The same logits, from streams that are {factor:.0f} times smaller."


exercise = Exercise(
    _judge,
    hints=[
        "RMS norm gives the same for x and for x / 8. So only what *writes* to the stream matters.",
        "Three kinds of module write to it: the embedding, and the last matrix of each attention "
        "and of each feed-forward layer. Their names end in `shared`, `o` and `wo`.",
    ],
    solution="""
        def shrunk(name, weight):
            writes_to_the_stream = name.endswith(("shared.weight", ".o.weight", ".wo.weight"))
            return weight / 8 if writes_to_the_stream else weight
    """,
)
