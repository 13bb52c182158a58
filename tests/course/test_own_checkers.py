"""The steps of "Build your own": right answers in other styles pass, and wrong ones hear why."""

import pytest

from autograd_lab.course.own import parts
from autograd_lab.course.own.step import STEPS
from tests.course.support import attempt, run_cell, starter

# Each answer is a whole cell, or the solution with some texts replaced: old, new, old, new.
RIGHT = {
    "record": [
        ("is not None", "", "inputs, output, rule))", "list(inputs), output, rule))"),
        ("Entry(op, inputs, output, rule)", "Entry(op, rule=rule, output=output, inputs=inputs)"),
        """
def record(name, array, parents, back):
    result, tape = Tensor(np.array(array), name), Tape.current
    if not tape:
        return result
    tape.entries += [Entry(name, parents, result, lambda g: back(g))]
    return result""",
    ],
    "multiply": [
        ("-g * quotient / b", "-g * x.value / b**2", "(g * b, g * a)", "[b * g, a * g]"),
        ("(x, y), lambda g: (g * b, g * a)", "(y, x), lambda g: (g * z for z in (a, b))"),
        """
def multiply(x, y):
    def rule(g):
        return np.multiply(g, y.value), np.multiply(g, x.value)
    return record("multiply", x.value * y.value, [x, y], rule)
def divide(x, y):
    return x * record("reciprocal", 1 / y.value, [y], lambda g: [-g / np.square(y.value)])""",
    ],
    "exp": [
        ("g * (1 - value * value)", "g / np.cosh(x.value) ** 2", "g / a", "g * a**-1"),
        (
            'record("tanh", value, (x,), lambda g: (g * (1 - value * value),))',
            "(exp(x * 2) - 1) / (exp(x * 2) + 1)",
        ),
        """
def unary(f, slope):
    return lambda x: record(f.__name__, f(x.value), [x], lambda g: [g * slope(x.value)])
exp, log = unary(np.exp, np.exp), unary(np.log, np.reciprocal)
tanh = unary(np.tanh, lambda x: 1 - np.tanh(x) ** 2)""",
        """
from functools import partial
def unary(f, slope, x):
    return record(f.__name__, f(x.value), [x], lambda g: [g * slope(x.value)])
exp, log = partial(unary, np.exp, np.exp), partial(unary, np.log, np.reciprocal)
tanh = partial(unary, np.tanh, lambda x: 1 - np.tanh(x) ** 2)""",
        """
class Unary:
    def __init__(self, f, slope):
        self.f, self.slope = f, slope
    def __call__(self, x):
        return record(self.f.__name__, self.f(x.value), [x], lambda g: [g * self.slope(x.value)])
exp, log = Unary(np.exp, np.exp), Unary(np.log, np.reciprocal)
tanh = Unary(np.tanh, lambda x: 1 - np.tanh(x) ** 2)""",
    ],
    "backward": [
        ("gradients[x] + part if x in gradients else part", "gradients.get(x, 0) + part"),
        """
from collections import defaultdict
def backward(tape, loss):
    total = defaultdict(float, {loss: loss.value.dtype.type(1)})
    for _, inputs, output, rule in tape.entries[::-1]:
        for i in range(len(inputs) * (output in total)):
            total[inputs[i]] = total[inputs[i]] + rule(total[output])[i]
    return total""",
        """
def backward(tape, loss):
    waiting, entries = {loss: [np.ones((), loss.value.dtype)]}, list(tape.entries)
    while entries:
        entry = entries.pop()
        if entry.output in waiting:
            for x, part in zip(entry.inputs, entry.rule(sum(waiting[entry.output]))):
                waiting.setdefault(x, []).append(part)
    return {x: sum(parts) for x, parts in waiting.items()}""",
    ],
    "value_and_grad": [
        ("float(loss.value)", "loss.value"),
        ("    gradients = backward", "        gradients = backward"),
        ("[gradients.get(w, np.zeros_like(w.value)) for w in weights]",
         "tuple(gradients[w] if w in gradients else 0 * w.value for w in weights)"),
    ],
    "reduce_sum": [
        ("np.broadcast_to(lined_up, shape)", "lined_up * np.ones_like(x.value)"),
        ("g if axis is None else np.expand_dims(g, axis)",
         "np.reshape(g, x.value.sum(axis, keepdims=True).shape)"),
        """
def reduce_sum(x, axis=None):
    if axis is None:
        return record("sum", np.sum(x.value), [x], lambda g: [np.full_like(x.value, g)])
    n = x.value.shape[axis]
    return record("sum", np.sum(x.value, axis), [x], lambda g: [np.stack([g] * n, axis)])""",
    ],
    "broadcast_to": [
        ("g.sum(axis=stretched, keepdims=True)", "np.sum(g, stretched).reshape(own)"),
        ("    own = x.value.shape", "    own = x.value.shape\n    if own == shape: return x"),
        """
def broadcast_to(x, shape):
    def rule(g):
        dtype, g = g.dtype, g.astype(float)
        while g.ndim > x.value.ndim:
            g = g.sum(0)
        for axis in range(g.ndim):
            if g.shape[axis] != x.value.shape[axis]:
                g = g.sum(axis, keepdims=True)
        return [g.astype(dtype)]
    return record("broadcast", x.value + np.zeros(shape, x.value.dtype), [x], rule)""",
    ],
    "matmul": [
        ("(g @ b.T, a.T @ g)", "(np.inner(g, b), np.tensordot(a, g, (0, 0)))"),
        ("g @ b.T", "(g[:, None] * b).sum(-1)", "a @ b", "np.dot(a, b)"),
        ("a.T @ g", "np.einsum('ik,ij->kj', a, g)"),
    ],
    "relu": [
        ("np.where(a > 0, g, 0)", "g * (a > 0)"),
        ("np.maximum(a, 0)", "(a + abs(a)) / 2", "np.where(a > 0, g, 0)", "g * np.heaviside(a, 0)"),
        "def relu(x): return x * Tensor((x.value > 0).astype(x.value.dtype))",
    ],
    "numerical_gradient": [
        ("(above - float(loss_of().value)) / (2 * step)", "0.5 * (above - loss_of().value) / step"),
        """
def numerical_gradient(f, x, h):
    slopes = []
    for i in range(x.value.size):
        x.value.flat[i] += h
        above = f().value
        x.value.flat[i] -= 2 * h
        slopes.append((above - f().value) / 2 / h)
        x.value.flat[i] += h
    return np.reshape(slopes, x.value.shape)""",
        """
def numerical_gradient(f, x, h):
    kept = x.value
    def at(nudge):
        x.value = kept + nudge.reshape(kept.shape)
        return f().value
    slopes = np.array([at(e) - at(-e) for e in h * np.eye(kept.size)]) / (2 * h)
    x.value = kept
    return slopes.reshape(kept.shape)""",
    ],
    "Dense": [
        ("rng.normal(scale=np.sqrt(2 / inputs), size=(inputs, outputs))",
         "rng.uniform(-1, 1, (inputs, outputs)) * (6 / inputs) ** 0.5"),
        ("x @ w + b", "b + matmul(x, w)"),
        """
class Dense:
    def __init__(self, n, m, rng):
        self.w = Tensor(rng.standard_normal((m, n), np.float32).T * (2 / n) ** 0.5)
        self.b = Tensor(np.float32([0] * m))
    @property
    def weights(self):
        return self.w, self.b
    def __call__(self, x):
        return x @ self.w + self.b""",
    ],
    "cross_entropy": [
        ("log_probabilities[is_label]", "log_probabilities[range(len(labels)), labels]"),
        ("np.log(np.exp(shifted).sum(axis=1, keepdims=True))",
         "np.logaddexp.reduce(shifted, 1, keepdims=True)"),
        """
def cross_entropy(logits, labels):
    z = logits - Tensor(logits.value.max(1, keepdims=True))
    picked = reduce_sum(z * np.eye(z.value.shape[1])[labels], 1)
    return reduce_sum(log(reduce_sum(exp(z), 1)) - picked) / len(labels)""",
    ],
    "Adam": [
        ("w.value = w.value - self", "w.value -= self"),
        ("= 0.9 * self.means[i] + 0.1 * g", "+= (g - self.means[i]) / 10"),
        """
class Adam(SGD):
    t, averages = 0, None
    def step(self, gradients):
        self.t += 1
        old = zip(self.averages or [(0, 0)] * len(gradients), gradients)
        self.averages = [(0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2) for (m, v), g in old]
        a, b = 1 - 0.9**self.t, 1 - 0.999**self.t
        super().step([m / a / ((v / b) ** 0.5 + 1e-8) for m, v in self.averages])""",
    ],
    "train_step": [
        ("value_and_grad(loss_of, optimizer.weights, *batch)",
         "value_and_grad(lambda: loss_of(*batch), list(optimizer.weights))"),
        ("    return loss", "    return np.float64(loss)"),
        """
def train_step(f, optimizer, *batch):
    before = f(*batch).value
    with Tape() as tape:
        loss = f(*batch)
    optimizer.step([backward(tape, loss)[w] for w in optimizer.weights])
    return before""",
    ],
    "cast": [
        ("    own = x.value.dtype", "    own = x.value.dtype\n    if own == dtype: return x"),
        ("x.value.astype(dtype)", "dtype(x.value)"),
        ("(g.astype(own),)", "[np.asarray(g, x.value.dtype)]"),
    ],
    "MixedDense": [
        ("x.value.dtype != np.float16", "True"),
        ("dense.weights", "list(dense.weights)", "x @ w + b", "b + x @ w"),
        """
class MixedDense:
    def __init__(self, dense):
        self.weights = tuple(dense.weights)
    def __call__(self, x):
        x, w, b = [cast(each, np.float16) for each in (x, *self.weights)]
        return matmul(x, w) + b""",
    ],
    "mixed_cross_entropy": [
        ("cross_entropy(cast(logits, np.float32), labels)",
         "cast(cross_entropy(cast(logits, np.float64), labels), np.float32)"),
        ("np.float32", "np.single"),
        """
def mixed_cross_entropy(logits, labels):
    z, dtype = logits.value.astype(np.float32), logits.value.dtype.type
    z -= np.logaddexp.reduce(z - z.max(1)[:, None], 1)[:, None] + z.max(1)[:, None]
    slope = (np.exp(z) - np.eye(z.shape[1])[labels]) / len(z)
    loss = -z[np.arange(len(z)), labels].mean()
    return record("cross_entropy", loss, [logits], lambda g: [dtype(g * slope)])""",
    ],
    "lost_share": [
        ("(weight + update).astype(weight.dtype)", "weight + update.astype(weight.dtype)"),
        ("(weight + update)", "(np.float64(weight) + update)"),
        """
def lost_share(weight, update):
    lost = [w == type(w)(w + u) for w, u in zip(weight.flat, update.flat) if u]
    return sum(lost) / max(len(lost), 1)""",
    ],
    "scaled_value_and_grad": [
        ("loss_of(*batch) * scale", "scale * loss_of(*batch)", "g / scale", "g * (1 / scale)"),
        ("loss / scale", "loss_of(*batch).value"),
        """
def scaled_value_and_grad(f, weights, scale, *batch):
    with Tape() as tape:
        loss = f(*batch)
        scaled = record("scale", loss.value, [loss], lambda g: [g * scale])
    found = backward(tape, scaled)
    return float(loss.value), [found.get(w, 0 * w.value) / scale for w in weights]""",
    ],
    "LossScale": [
        ("not all(np.isfinite(g).all() for g in gradients)",
         "any(np.isnan(g).any() or np.isinf(g).any() for g in gradients)"),
        ("== self.period", ">= self.period", "max(self.scale / 2, 1.0)", "max(1, self.scale/2)"),
        """
class LossScale:
    def __init__(self, scale, period):
        self.scale, self.period, self.left = scale, period, period
    def update(self, gradients):
        ok = np.isfinite(np.concatenate([g.ravel() for g in gradients])).all()
        self.left -= 1
        if not (ok and self.left):
            self.scale, self.left = np.maximum(self.scale * (2 if ok else 0.5), 1), self.period
        return ok""",
    ],
    "scaled_train_step": [
        ("    if loss_scale.update(gradients):\n    ",
         "    if not loss_scale.update(gradients):\n        return loss\n"),
        ("    if loss_scale.update(gradients):",
         "    loss_scale.update(gradients)\n    if all(np.isfinite(g).all() for g in gradients):"),
        """
def scaled_train_step(f, optimizer, loss_scale, *batch):
    scale = loss_scale.scale
    loss, scaled = value_and_grad(lambda: f(*batch) * scale, optimizer.weights)
    if loss_scale.update(scaled):
        optimizer.step([g / scale for g in scaled])
    return loss / scale""",
    ],
}  # fmt: skip

SUM = "gradients[x] = gradients[x] + part if x in gradients else part"

# The step, words of the verdict, and the texts to replace in the solution.
WRONG = [
    ("record", "very Tensor", "return output", "return Tensor(value)"),
    ("record", "With no tape", "Tape.current is not None", "True"),
    ("record", "an `Entry`", "Entry(op, inputs, output, rule)", "(op, inputs, output, rule)"),
    ("record", "`return` missing", "return output", "output"),
    ("record", "`...`", "Entry(op, inputs, output, rule)", "Entry(*...)"),
    ("exp", "with the comma", "value, (x,)", "value, (x)"),
    ("backward", "go on to the entries", "continue ", "break "),
    ("backward", "not a Tensor", "return gradients", "return {x: x for x in gradients}"),
    ("Dense", "Use its operator", "x @ w + b", "add(x @ w, b)"),
    ("multiply", "other input's", "(g * b, g * a)", "(g * a, g * b)"),
    ("multiply", "upstream gradient", "(g * b, g * a)", "(b, a)"),
    ("multiply", "sign", "-g * quotient", "g * quotient"),
    ("multiply", "on the tape as `add`", '"multiply"', '"add"'),
    ("multiply", "not their values", "a * b, (x, y)", "a * b, (a, b)"),
    ("multiply", "nan", "(g * b, g * a)", "(g * a * b / a, g * a)"),
    ("multiply", "`...`", "(g * b, g * a)", "(g * b, ...)"),
    (
        "multiply",
        "must return a Tensor",
        'record("multiply", a * b, (x, y), lambda g: (g * b, g * a))',
        "a * b",
    ),
    ("exp", "tuple", "(g * value,)", "(g * value)"),
    ("exp", "in place", "(g * value,)", "(np.multiply(g, value, out=g),)"),
    (
        "exp",
        "`log`",
        'a = x.value\n    return record("log", np.log(a), (x,), lambda g: (g / a,))',
        "...",
    ),
    ("exp", "should be float32", "np.exp(x.value)", "np.exp(np.float64(x.value))"),
    ("backward", "newest first", "reversed(tape.entries)", "tape.entries"),
    ("backward", "used three times", SUM, "gradients[x] = part"),
    (
        "backward",
        "`+=`",
        SUM,
        "if x in gradients: gradients[x] += part\n            else: gradients[x] = part",
    ),
    ("backward", "skip them", "entry.output not in gradients", "False"),
    ("backward", "0 * inf", "continue ", "gradients[entry.output] = 0 * loss.value "),
    ("backward", "own dtype", "np.ones_like(loss.value)", "1.0"),
    ("backward", "that entry's output", "rule(gradients[entry.output])", "rule(gradients[loss])"),
    (
        "backward",
        "Leave the tape",
        "    for entry in reversed(tape.entries):",
        "    tape.entries.reverse()\n    for entry in tape.entries:",
    ),
    ("value_and_grad", "plain number", "float(loss.value)", "loss"),
    ("value_and_grad", "does not use", "np.zeros_like(w.value)", "0.0"),
    (
        "value_and_grad",
        "inside the tape",
        "        loss = loss_of",
        "        pass\n    loss = loss_of",
    ),
    ("reduce_sum", "Put it back", "g if axis is None else np.expand_dims(g, axis)", "g"),
    ("reduce_sum", ", -2)`", "expand_dims(g, axis)", "expand_dims(g, max(axis, -1))"),
    (
        "reduce_sum",
        "should be float32",
        "np.broadcast_to(lined_up, shape)",
        "lined_up * np.ones(shape)",
    ),
    ("broadcast_to", "shape (2, 1)", ", keepdims=True", ""),
    ("broadcast_to", "all its copies", "g.sum(axis=stretched", "g.mean(axis=stretched"),
    ("matmul", "first input", "g @ b.T", "b.T @ g"),
    ("relu", "sends to its input", "a > 0", "a >= 0"),
    ("relu", "sends to its input", "np.where(a > 0, g, 0)", "np.maximum(g, 0)"),
    ("numerical_gradient", "Put it back", "    x.value = original\n", ""),
    ("numerical_gradient", "`2 * step` apart", "(2 * step)", "step"),
    ("numerical_gradient", "each way", "original - nudge", "original", "(2 * step)", "step"),
    ("Dense", "square root", "np.sqrt(2 / inputs)", "2 / inputs"),
    ("Dense", "variance", "2 / inputs", "2 / outputs"),
    ("Dense", "from `rng`", "rng.normal", "np.random.default_rng(1).normal"),
    ("Dense", "reaches the bias", "x @ w + b", "x @ w + b.value"),
    ("cross_entropy", "overflows", " - logits.value.max(axis=1, keepdims=True)", ""),
    ("cross_entropy", "its own largest", "max(axis=1, keepdims=True)", "max()"),
    (
        "cross_entropy",
        "rounds to 0",
        "-log_probabilities[is_label]",
        "-np.log(np.exp(log_probabilities))[is_label]",
    ),
    ("cross_entropy", "divided by their number", " / len(labels)", ""),
    ("Adam", "corrections", " / (1 - 0.9**self.steps)", ""),
    (
        "Adam",
        "counts steps",
        "        self.steps += 1\n",
        "",
        "enumerate(gradients):",
        "enumerate(gradients):\n            self.steps += 1",
    ),
    ("Adam", "after taking the square root", "np.sqrt(square) + 1e-8", "np.sqrt(square + 1e-8)"),
    (
        "Adam",
        "should be float32",
        "means = [np.zeros_like(w.value)",
        "means = [np.zeros(w.value.shape)",
    ),
    ("Adam", "did not move", "w.value = w.value -", "w = w.value -"),
    (
        "train_step",
        "before the weights moved",
        "    return loss",
        "    return loss_of(*batch).value",
    ),
    ("cast", "comes back", "g.astype(own)", "g.astype(dtype)"),
    ("cast", "inf or 0", "x.value.astype(dtype)", "x.value.clip(-65504, 65504).astype(dtype)"),
    ("MixedDense", "very Tensors", "dense.weights", "[cast(w, np.float16) for w in dense.weights]"),
    (
        "MixedDense",
        "Cast first",
        "        w, b = (cast",
        "        return cast(cast(x, np.float32) @ self.weights[0] + self.weights[1], np.float16)\n"
        "        w, b = (cast",
    ),
    (
        "MixedDense",
        "Cast first",
        "w, b = (cast",
        "return cast(x @ self.weights[0] + self.weights[1], np.float16)\n        w, b = (cast",
    ),
    ("MixedDense", "reaches the input", "cast(x, np.float16)", "Tensor(np.float16(x.value))"),
    (
        "mixed_cross_entropy",
        "before the loss",
        "cross_entropy(cast(logits, np.float32), labels)",
        "cast(cross_entropy(logits, labels), np.float32)",
    ),
    (
        "mixed_cross_entropy",
        "where the lab has",
        "cast(logits, np.float32)",
        "cast(cast(logits, np.float16), np.float32)",
    ),
    ("lost_share", "Round the sum", ".astype(weight.dtype)", ""),
    ("lost_share", "update of 0", "/ is_wanted.sum()", "/ update.size"),
    ("lost_share", "Add the update", "weight + update", "weight - update"),
    ("lost_share", "Add the update", "astype(weight.dtype)", "astype(np.float16)"),
    ("lost_share", "Return 0", " if is_wanted.any() else 0.0", ""),
    (
        "scaled_value_and_grad",
        "before the backward pass",
        " * scale,",
        ",",
        "loss / scale",
        "loss",
        "g / scale",
        "g",
    ),
    ("scaled_value_and_grad", "true loss", "loss / scale", "loss"),
    ("scaled_value_and_grad", "Hand an inf on", "g / scale", "np.nan_to_num(g) / scale"),
    ("LossScale", "a single nan", "np.isfinite(g).all()", "not np.isinf(g).any()"),
    ("LossScale", "large ones", "np.isfinite(g).all()", "np.isfinite(g.sum())"),
    ("LossScale", "never below 1", "max(self.scale / 2, 1.0)", "self.scale / 2"),
    ("LossScale", "starts again", "1.0), 0", "1.0), self.good_steps"),
    (
        "scaled_train_step",
        "must not be called",
        "    return loss",
        "    else: optimizer.step([np.zeros_like(g) for g in gradients])\n    return loss",
    ),
    (
        "scaled_train_step",
        "every step",
        "if loss_scale",
        "if np.isfinite(gradients).all() and loss_scale",
    ),
    ("scaled_train_step", "true gradients", "loss_scale.scale, *", "1.0, *"),
]


def written(name, answer):
    if isinstance(answer, str):
        return answer
    source = STEPS[name].solution
    for old, new in zip(answer[::2], answer[1::2], strict=True):
        assert old in source, old
        source = source.replace(old, new)
    return source


def test_each_exercise_of_the_reference_is_a_step_with_three_other_right_answers():
    exercises = {part.name for part in parts.REFERENCE.values() if part.kind == "exercise"}
    assert exercises == STEPS.keys() == {name for name, each in RIGHT.items() if len(each) >= 3}


@pytest.mark.parametrize(("name", "number"), [(k, i) for k in RIGHT for i in range(len(RIGHT[k]))])
def test_another_right_answer_passes(name, number):
    verdict = attempt(STEPS[name], written(name, RIGHT[name][number]))
    assert verdict, verdict


@pytest.mark.parametrize("row", WRONG, ids=lambda row: f"{row[0]}: {row[1]}")
def test_a_wrong_answer_hears_why(row):
    name, words, *changes = row
    verdict = attempt(STEPS[name], written(name, changes))
    assert verdict.outcome == "wrong" and words in verdict.message, verdict


def notebook_with(**answers):
    """The names after every cell of all five notebooks has run, with these answers filled in."""
    names = {"__name__": "__main__"}
    run_cell(parts.HEADER, names)
    for part in parts.REFERENCE.values():
        cell = part.source if part.kind == "given" else starter(part)
        run_cell(written(part.name, answers[part.name]) if part.name in answers else cell, names)
    return names


def verdict_on(name, names):
    before = dict(names)
    verdict = STEPS[name].check(*[names[x] for x in STEPS[name].answers])
    assert names == before, "The reference stayed among the student's definitions."
    return verdict


@pytest.mark.parametrize("name", STEPS)
def test_a_step_can_be_done_first_and_is_unanswered_until_then(name):
    assert verdict_on(name, notebook_with()).outcome == "unanswered"
    verdict = verdict_on(name, notebook_with(**{name: ()}))
    assert verdict and "But" not in verdict.message, verdict


@pytest.mark.parametrize("number", range(3))
def test_the_other_right_answers_work_together(number):
    names = notebook_with(**{name: each[number] for name, each in RIGHT.items()})
    for name in STEPS:
        verdict = verdict_on(name, names)
        assert verdict and "But" not in verdict.message, verdict


def test_a_mistake_fails_only_its_own_step_and_later_ones_point_at_it():
    answers = dict.fromkeys(STEPS, ()) | {"backward": (SUM, "gradients[x] = part")}
    names = notebook_with(**answers)
    verdicts = {name: verdict_on(name, names) for name in STEPS}
    assert [name for name, verdict in verdicts.items() if not verdict] == ["backward"]
    assert "in place of your `backward` (notebook 20)." in verdicts["scaled_train_step"].message
    assert "But" not in verdicts["Adam"].message


def test_with_two_mistakes_each_step_hears_of_its_own():
    names = notebook_with(record=("return output", "return value"), multiply=("-g *", "g *"))
    assert "sign" in verdict_on("multiply", names).message


def test_an_answer_may_rely_on_what_the_student_added_to_an_earlier_one():
    earlier = ("rule: Rule)", "rule: Rule, note='')")
    names = notebook_with(record=earlier, relu=("0),))", "0),), note='mine')"))
    assert verdict_on("relu", names)


def test_a_wrong_answer_that_relies_on_an_addition_hears_of_its_real_mistake():
    names = notebook_with(**dict.fromkeys(STEPS, ()))
    run_cell("Tensor.__neg__ = lambda x: x * -1\ndef relu(x): return -x", names)
    assert "The value of `relu" in verdict_on("relu", names).message


NEGATION = "Tensor.__neg__ = lambda x: record('negative', -x.value, (x,), lambda g: (-g,))"
TANH = "def tanh(x): return (exp(-x * -2) - 1) / (exp(x * 2) + 1)"


def lesson_20_with(tanh, **answers):
    """`tanh` may use `-x`, which the student added. There is no `broadcast_to` yet."""
    names = notebook_with(exp=(), **answers)
    del names["broadcast_to"]
    run_cell(f"{NEGATION}\n{tanh}", names)
    return names


@pytest.mark.parametrize("earlier", [{"record": (), "multiply": ()}, {}], ids=["written", "blank"])
def test_an_answer_may_need_both_an_addition_and_a_step_that_is_not_written(earlier):
    verdict = verdict_on("exp", lesson_20_with(TANH, **earlier))
    assert verdict and "But" not in verdict.message, verdict


def test_an_answer_that_relies_on_an_addition_points_at_an_earlier_mistake():
    verdict = verdict_on("exp", lesson_20_with(TANH, multiply=("-g *", "g *")))
    assert verdict and "in place of your `multiply`/`divide`" in verdict.message, verdict


@pytest.mark.parametrize("multiply", [(), ("-g *", "g *")], ids=["right", "wrong"])
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [("+ 1", "+ 2", "The value of `tanh"), ("+ 1", "+ one", "'one'"), ("+ 1", "+ ...", "`...`")],
)
def test_an_addition_is_not_blamed_for_another_mistake(old, new, words, multiply):
    verdict = verdict_on("exp", lesson_20_with(TANH.replace(old, new), multiply=multiply))
    assert verdict.outcome == "wrong" and words in verdict.message, verdict
