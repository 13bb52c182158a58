"""The checkers of notebooks 08 to 14, and 16 to 18 name each mistake, and accept other answers."""

import numpy as np
import pytest

from autograd_lab.course import (
    float_formats,
    four_bits,
    loss_scaler,
    master_weights,
    mixed_precision,
    real_model,
    replicas,
    speed,
    tensor_cores,
    underflow,
    vanishing_gradients,
)
from autograd_lab.precision import DynamicLossScale
from tests.course.support import assert_names_the_mistake, attempt

SIGMA = "(2 / n) ** 0.5"
DRAW = "al.random.normal(shape)"
HALVES = "add_up(values[:half]) + add_up(values[half:])"
ONE_VALUE = "len(values) == 1:\n        return values[0]"
WIDE_NORM = "(wide / anp.sqrt(mean_square + 1e-6)).astype(x.dtype)"
FLOOR = "2**-25 <= 0.01 * scale * small"
UNSCALE = "[g / scale for g in scaled_gradients]"
CHANCE = "(x - below) / (above - below)"
SHARED_TEST = "anp.isfinite(combined).all()"
TOTAL = '    total = replica.all_reduce("sum", rows * gradient)\n'
ROOFLINE_IN_TENSORS = "anp.array([chip[0], nbytes / chip[1], flops / chip[2]]).max()"

MISTAKES = {
    vanishing_gradients.exercise: [
        (SIGMA, "0.2", "must depend on `shape`"),
        (SIGMA, "2 / n", "square root"),
        (SIGMA, "(1 / n) ** 0.5", "no activation"),
        (SIGMA, "2 / n**0.5", "√2"),
        (SIGMA, "(20 / n) ** 0.5", "explodes"),
        (SIGMA, "(0.2 / n) ** 0.5", "vanishes"),
        ("n = shape[0]", "n = (shape[0] * shape[1]) ** 0.5", "`shape[0]`"),
        (DRAW, "np.ones(shape)", "same weights"),
        (DRAW, "al.random.uniform(shape)", "not centred"),
        (DRAW, "al.random.normal(shape[::-1])", "must give that shape"),
        (SIGMA, "np.nan", "inf or NaN"),
    ],
    float_formats.exercise: [
        (HALVES, "values.sum()", "behind the scenes"),
        ("return values[0]", 'return values[0].astype("float32")', "works in float32"),
        (HALVES, "al.constant(sum(values.numpy().tolist()), 'float16')", "No float16 Tensors"),
        (HALVES, "add_up(values[:half] + values[half : 2 * half])", "left out"),
        (HALVES, "add_up(values[:half]) + add_up(values[half:]) + values[0]", "counted twice"),
        (
            HALVES,
            "sum(sum(values[i : i + 100]) for i in range(0, len(values), 100))",
            "still meets a much larger",
        ),
        (
            ONE_VALUE,
            "len(values) <= 3001 and len(values) != 2500:\n        return sum(values)",
            "random numbers",
        ),
    ],
    mixed_precision.exercise: [
        (").astype(x.dtype)", ")", "Cast it back"),
        ("wide * wide", '(x * x).astype("float32")', "cast to float32 before"),
        (WIDE_NORM, "x / anp.sqrt(mean_square.astype(x.dtype) + 1e-6)", "too soon"),
        (" + 1e-6", "", "row of zeros"),
        ("axis=-1, ", "", "its own squares"),
        ("wide * wide", "wide.numpy() ** 2", "gradient is not"),
        (WIDE_NORM, f"{WIDE_NORM}.numpy()", "Return a Tensor"),
        ('x.astype("float32")', 'anp.clip(x, -100, 100).astype("float32")', "should give"),
    ],
    underflow.exercise: [
        (FLOOR, "2**-24 <= scale * small", "Not being 0"),
        (FLOOR, "2**-14 <= scale * small", "Subnormal"),
        (FLOOR, "2**-24 <= 0.01 * scale * small", "half of the gap"),
        (FLOOR, "True", "a scale of 1"),
        ("scale * small", "small / scale", "multiplied by the scale"),
        ("scale * large <= 65504", "True", "a ceiling as well"),
        ("65504", "2**16", "already inf"),
        ("65504", "2048", "Too strict"),
        ("scale * small", "scale * 2**-30", "Use the arguments"),
        ("clears_the_floor and under_the_ceiling", "scale", "`True` or `False`"),
    ],
    loss_scaler.scaler: [
        ("max(scale / 2, 1), 0", "scale * 2, 0", "must halve"),
        ("max(scale / 2, 1), 0", "max(scale / 2, 1), good_steps", "An overflow must set"),
        ("max(scale / 2, 1)", "scale / 2", "below 1"),
        ("good_steps + 1 >= period", "good_steps >= period", "grows after 4"),
        ("good_steps + 1 >= period", "good_steps + 1 >= 3", "`period=5` your scale grows after 3"),
        ("good_steps + 1 >= period", "True", "after one finite step"),
        ("good_steps + 1 >= period", "False", "does not grow"),
        ("scale * 2, 0", "scale * 2, good_steps + 1", "After growing"),
        ("scale * 2, 0", "scale + 2, 0", "must double"),
        ("scale, good_steps + 1", "scale, good_steps", "add 1"),
        ("scale, good_steps + 1", "scale", "Return `scale, good_steps`"),
    ],
    loss_scaler.clipping: [
        (UNSCALE, "scaled_gradients", "never unscaled"),
        ("norm > max_norm", "norm > 0", "stretches"),
        ("g * (max_norm / norm)", "np.clip(g, -max_norm, max_norm)", "or element alone"),
        ("np.sqrt(sum(np.sum(g * g) for g in gradients))", "sum(g * g for g in gradients)", "0.6"),
        ("np.isfinite(g).all()", "not np.isinf(g).any()", "neither inf nor NaN"),
        ("if not all(", "if not any(", "get through"),
        ("if not all(", "if all(", "skips the step"),
        ("norm > max_norm", "norm > max_norm or norm == 0", "zeros"),
    ],
    master_weights.exercise: [
        (CHANCE, "0.5", "fair coin"),
        ("above, below)", "below, above)", "wrong way round"),
        (CHANCE, "10 * (x - below)", "that fraction of"),
        (CHANCE, "(x - below) * 128", "not the same everywhere"),
        ("rng.random(x.shape)", "rng.random()", "a random number of its own"),
        ("rng.random", "np.random.default_rng(0).random", "very same choices"),
        ("above, below)", "above, x)", "not one of its bfloat16 neighbours"),
        (CHANCE, f"0.005 + {CHANCE}", "must never move"),
        ("above, below)", "above, below).mean()", "shape of `x`"),
    ],
    replicas.exercise: [
        (TOTAL, f"    if not anp.isfinite(gradient).all():\n        return w, 1\n{TOTAL}", "hang"),
        (SHARED_TEST, "anp.isfinite(gradient).all()", "travels through"),
        (f"not {SHARED_TEST}", "anp.isinf(combined).any()", "a NaN gets into"),
        ("rows * gradient)", "rows * anp.nan_to_num(gradient, posinf=0))", "Skip the whole step"),
        ("scale / 2", "scale if anp.isfinite(gradient).all() else scale / 2", "one scale for all"),
        ("scale / 2", "scale", "Halve it"),
        ("    gradient =", "    rows = 1\n    gradient =", "mean of means"),
        ("    gradient =", "    rows = rows**2\n    gradient =", "(3 + 4 + 9) / 8"),
        ("0.1 * combined", "0.1 * gradient", "drift apart"),
        ("scaled_gradient / scale", "scaled_gradient", "should go down"),
        ("combined, scale", "combined", "Return the new weights"),
    ],
    speed.exercise: [
        ("2 * m * k * n", "m * k * n", "Half the arithmetic"),
        ("2 * m * k * n", "2 * n**3", "arithmetic is the slow part"),
        ("2 * m * k * n", "itemsize * m * k * n", "whatever the dtype"),
        ("m * k + k * n + m * n", "m * k + k * n", "leave out the result"),
        ("m * k + k * n + m * n", "k * n + m * n", "leave out the left"),
        ("m * k + k * n + m * n", "m * k + m * n", "leave out the right"),
        (" * itemsize", "", "Use `itemsize`"),
        (" * itemsize", " * 4", "memory is the slow part"),
        (" * itemsize", " * itemsize * 8", "memory is the slow part"),
        ("max(chip.launch, ", "max(", "still takes `chip.launch`"),
        ("max(", "min(", "waits for its slowest"),
        ("max(chip.launch, ", "chip.launch + max(", "do not add them up"),
        ("max(", "(lambda *times: sum(times))(", "do not add them up"),
        ("return max", "return ", "should return a time"),
    ],
    four_bits.exercise: [
        ("lesson.fp4(blocks / scale)", "(blocks / scale)", "Nothing was rounded"),
        ("(blocks / scale) * scale", "(blocks)", "plain FP4"),
        (") * scale", ")", "Multiply them"),
        ("axis=1, keepdims=True", "", "share one scale"),
        (", keepdims=True", "", "keepdims"),
        ("axis=1", "axis=0", "not a column"),
        ("amax / 6", "amax", "wastes"),
        ("np.abs(blocks)", "blocks", "negative value"),
        ("amax / 6", "amax / 4", "should become"),
        ("np.where(amax > 0, amax / 6, 1)", "amax / 6", "block of zeros"),
        ("* scale", "[0] * scale[0]", "shape"),
    ],
    tensor_cores.exercise: [
        ("np.trunc", "np.floor", "cut downward"),
        ("np.trunc", "np.round", "round to nearest"),
        ("exponent(a) + exponent(b)", "exponent(a * b)", "finished product"),
        (", exponent(total))", ", -99)", "Let it take part"),
        ("cut(a * b, largest - 13)", "(a * b)", "Cut each product before"),
        ("cut(total, largest - 13)", "total", "cut like any product"),
        ("cut(total, exponent(total) - 13)", "total", "The sum is cut too"),
        ("exponent(total) - 13", "largest - 13", "The sum is cut too"),
        ("largest - 13", "largest - 14", "the three steps again"),
        ("exponent(total) - 13", "exponent(total) - 23", "The sum is cut too"),
        (".sum()", "", "one number"),
    ],
    real_model.exercise: [
        ('"shared.weight", ', "", "starts as rows of `shared`"),
        ('".o.weight", ', "", "SelfAttention.o` adds is as large"),
        ('".o.weight"', '"SelfAttention.o.weight"', "EncDecAttention.o` adds is as large"),
        ('".wo.weight"', '".wi_0.weight"', "not linear"),
        ('".wo.weight"', '".wo.weight", ".wi_1.weight"', "one matrix"),
        ('".wo.weight"', '".wo.weight", "lm_head.weight"', "logits have changed"),
        ("if writes_to_the_stream", "if True", "leave the norms alone"),
        ("/ 8", "/ 2", "0.5 of its old size"),
        ("weight / 8", "1 / 8", "in the shape"),
    ],
}

OTHER_ANSWERS = {
    vanishing_gradients.exercise: [
        (SIGMA, "(2 / shape[1]) ** 0.5"),
        (DRAW, "np.random.default_rng(0).uniform(-(3**0.5), 3**0.5, shape)"),
    ],
    float_formats.exercise: [
        (
            f"return {HALVES}",
            "total = lost = values[0] - values[0]\n"
            "    for value in values:\n"
            "        value = value - lost\n"
            "        lost, total = (total + value - total) - value, total + value\n"
            "    return total",
        ),
        (HALVES, "add_up(anp.concatenate([values[:half] + values[-half:], values[half:-half]]))"),
    ],
    mixed_precision.exercise: [
        ("float32", "float64"),
        (WIDE_NORM, "x / anp.sqrt(mean_square + 1e-6).astype(x.dtype)"),
    ],
    underflow.exercise: [(FLOOR, "np.float64(scale * small) > 3e-6")],
    loss_scaler.scaler: [("scale / 2", "scale // 2"), (">= period", "== period")],
    loss_scaler.clipping: [("norm > max_norm", "norm >= max_norm")],
    master_weights.exercise: [(f"{CHANCE}", "1 - (above - x) / (above - below)")],
    replicas.exercise: [
        (SHARED_TEST, 'replica.all_reduce("min", anp.isfinite(gradient).all() * 1.0)'),
    ],
    speed.exercise: [
        ("return max(", "return (lambda *times: sorted(times)[-1])("),
        ("2 * m * k * n", "m * n * (2 * k - 1)"),
        ("max(chip.launch, nbytes / chip.bandwidth, flops / chip.rate)", ROOFLINE_IN_TENSORS),
    ],
    four_bits.exercise: [
        ("np.where(amax > 0, amax / 6, 1)", "amax / 6 + 1e-12"),
        ("np.where(amax > 0, amax / 6, 1)", "np.maximum(amax, 1e-8) / 6"),
        ("np.where(amax > 0, amax / 6, 1)", "amax / 6 + 1e-8"),
        ("lesson.fp4(blocks / scale)", "precision.quantize(blocks / scale, 'float4_e2m1fn')"),
    ],
    tensor_cores.exercise: [
        ("np.trunc(x / 2.0**last_bit) * 2.0**last_bit", "x - np.fmod(x, 2**last_bit)"),
        ("np.trunc(x / 2.0**last_bit)", "np.sign(x) * (abs(x) // 2**last_bit)"),
        ("cut(a * b, largest - 13).sum()", "sum(cut(x, int(largest) - 13) for x in a * b)"),
    ],
    real_model.exercise: [(".o.", ".v."), (".wo.", ".wi_1."), ("/ 8", "* 0.0625")],
}


def cases(table):
    return [
        pytest.param(exercise, *row, id=f"{exercise.answers[0]}: {row[-1][:40]}")
        for exercise, rows in table.items()
        for row in rows
    ]


@pytest.mark.parametrize(("exercise", "old", "new", "words"), cases(MISTAKES))
def test_names_the_mistake(exercise, old, new, words):
    assert_names_the_mistake(exercise, old, new, words)


@pytest.mark.parametrize(("exercise", "old", "new"), cases(OTHER_ANSWERS))
def test_accepts_another_right_answer(exercise, old, new):
    assert old in exercise.solution
    verdict = attempt(exercise, exercise.solution.replace(old, new))
    assert verdict, verdict


def test_the_scaler_that_we_teach_is_the_one_that_we_ship():
    names = {}
    exec(loss_scaler.scaler.solution, names)
    shipped, scale, good_steps = DynamicLossScale(4, increment_period=3), 4, 0
    for finite in np.random.default_rng(0).random(200) < 0.75:
        shipped.update([1.0 if finite else np.inf])
        scale, good_steps = names["adjust"](scale, good_steps, finite, 3)
        assert scale == shipped().item()


def test_neighbours_are_adjacent_bfloat16_numbers():
    bits = np.arange(0x0100, 0x7F00, dtype=np.uint32) << 16  # bfloat16 is float32's top half.
    positive = bits.view(np.float32).astype(np.float64)
    for numbers in positive, -positive[::-1]:
        for x in numbers[:-1], (numbers[:-1] + numbers[1:]) / 2:
            below, above = master_weights.neighbours(x)
            np.testing.assert_array_equal([below, above], [numbers[:-1], numbers[1:]])
