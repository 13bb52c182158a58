"""A checker judges what an answer does, over all that the task names, and not how it is written."""

import pytest

from tests.course.support import all_exercises, assert_names_the_mistake, attempt

EXERCISES = all_exercises()
SOFTPLUS = "anp.maximum(x, 0) + anp.log1p(anp.exp(-anp.abs(x)))"
BOTH = "return unbroadcast(g, x.shape), unbroadcast(g, y.shape)"
NORM = "np.sqrt(sum(np.sum(g * g) for g in gradients))"
ALL_FINITE = "all(np.isfinite(g).all() for g in gradients)"
PARTS = "for x, part in zip(inputs, rule(gradients[output])):"
STABLE = "scores - scores.max(axis=-1, keepdims=True)"
DRAW = "rng.random(x.shape) < chance"
SIGMA = "sigma * al.random.normal(shape)"
STRAIGHT_THROUGH = "code + al.stop_gradient(rounded - code)"
DISTANCE = "anp.sqrt(anp.sum(differences**2, axis=-1) + 1e-8)"
HE = '"he_normal"'

# Each answer is the solution with some texts replaced: old, new, old, new.
RIGHT = {
    "finite_differences.exercise": [("eps ** (1 / 3)", "float(np.exp(np.log(eps) / 3))")],
    "tape.exercise": [
        (PARTS, "for i, x in enumerate(inputs):", "+ part", "+ rule(gradients[output])[i]"),
        ("reversed(tape)", "tape[::-1]"),
    ],
    "backward_rules.add_exercise": [
        ("g.sum(axis=stretched, keepdims=True)", "np.sum(g, stretched).reshape(shape)"),
        ("g.sum(axis=0)", "g.sum(tuple(range(g.ndim - len(shape))))"),
        (BOTH, "return [unbroadcast(al.constant(g), z.shape) for z in (x, y)]"),
    ],
    "backward_rules.matmul_exercise": [
        ("g @ w.T, x.T @ g", "np.inner(g, w), np.tensordot(x, g, (0, 0))"),
        ("g @ w.T", "(g[:, None] * w).sum(-1)"),
    ],
    "forward_or_reverse.exercise": [
        ("return product", "return al.grad(lambda x: al.jvp(f, (x,), (v,))[1])(x)"),
        ("return product", "return al.vjp(al.grad(f), x)[1](v)[0]"),
    ],
    "nan_and_none.exercise": [
        (SOFTPLUS, "anp.where(x > 20, x, anp.log1p(anp.exp(x)))"),
        ("g / (1 + anp.exp(-x))", "g * anp.exp(x - value)"),
    ],
    "jit_and_scan.exercise": [
        ("fast_step(w, rate)", "fast_step(w, np.float32(rate))"),
        ("al.jit(step)", "al.jit(lambda w, rate: w - al.value_and_grad(loss)(w)[1] * rate)"),
    ],
    "memory.exercise": [
        ("k = 10", "k = round(len(weights) ** 0.5)"),
        ("@al.remat\n", "", "= block(", "= al.remat(block)("),
    ],
    "vanishing_gradients.exercise": [(SIGMA, "np.random.default_rng(1).normal(0, sigma, shape)")],
    "float_formats.exercise": [("values[:half]", "values[::2]", "values[half:]", "values[1::2]")],
    "mixed_precision.exercise": [("anp.mean(wide * wide, ", "(wide**2).mean(")],
    "underflow.exercise": [
        ("clears_the_floor and under_the_ceiling", "100 / 2**25 / small <= scale <= 65504 / large"),
        ("clears_the_floor and under_the_ceiling", "np.all([clears_the_floor, under_the_ceiling])"),
    ],
    "loss_scaler.scaler": [("max(scale / 2, 1)", "scale * 0.5 if scale >= 2 else 1")],
    "loss_scaler.clipping": [
        (NORM, "np.linalg.norm(np.concatenate([g.ravel() for g in gradients]))"),
        (f"not {ALL_FINITE}", "any(np.isnan(g).any() or np.isinf(g).any() for g in gradients)"),
    ],
    "master_weights.exercise": [
        (DRAW, "rng.uniform(below, above) < x"),
        (DRAW, "rng.binomial(1, chance) == 1"),
    ],
    "replicas.exercise": [
        ('"sum"', '"mean"'),
        ("anp.isfinite(combined).all()", "anp.isfinite(total).all()"),
    ],
    "mystery_runs.case_1": [
        (STABLE, "scores", "mixed_float16", "mixed_bfloat16"),
        (STABLE, "scores", 'name="log_softmax"', 'dtype="float32"'),
        ("Lambda(log_softmax", "Lambda(nn.log_softmax", "1024", '"dynamic"'),
    ],
    "mystery_runs.case_2": [
        (STRAIGHT_THROUGH, "al.stop_gradient(rounded) + (code - al.stop_gradient(code))"),
        (STRAIGHT_THROUGH, "al.custom_gradient(lambda c: (anp.round(4*c) / 4, lambda g: g))(code)"),
        (STRAIGHT_THROUGH, "code - al.stop_gradient(code - anp.floor(4 * code + 0.5) / 4)"),
    ],
    "mystery_runs.case_3": [
        ("optimizers.LossScaleOptimizer", "", '"float16"', '"bfloat16"'),
        ("1e-12))", "1e-12), 2**24)"),
        ("optimizers.LossScaleOptimizer", "", "name=", 'dtype="mixed_float16", name='),
    ],
    "mystery_runs.case_4": [
        ("1e-8", "1e-3"),
        (DISTANCE, "anp.linalg.norm(differences, axis=-1)"),
        (DISTANCE, "anp.sqrt(anp.maximum(anp.sum(differences**2, axis=-1), 1e-12))"),
        (DISTANCE, "anp.sum(differences * differences + 1e-9, -1) ** 0.5"),
    ],
    "mystery_runs.case_5": [
        (HE, f"{HE}, dtype=self.compute_dtype", "0.0001", '0.0001, rounding="stochastic"'),
        (HE, f"{HE}, dtype=self.variable_dtype"),
        (" Linear(10,", f" nn.Dense(10, use_bias=False, kernel_initializer={HE},"),
    ],
}
WRONG = {
    "backward_rules.add_exercise": [
        ("unbroadcast(g, y.shape)", "unbroadcast(g, y.shape) if x.shape == g.shape else g"),
    ],
    "nan_and_none.exercise": [
        (SOFTPLUS, f"anp.where(x > {switch}, x, anp.log1p(anp.exp(x)))") for switch in (4, 100)
    ],
    "underflow.exercise": [(" and ", " or ")],
    "loss_scaler.clipping": [
        ("np.sum(g * g)", "np.sum(g) ** 2"),
        ("np.isfinite(g).all()", "np.isfinite(g)"),
        ("g / scale for", "g for", "return gradients", "return [g / scale for g in gradients]"),
    ],
    "replicas.exercise": [('replica.all_reduce("sum", rows)', "rows")],
    "mystery_runs.case_1": [(STABLE, "scores - 10")],
    "mystery_runs.case_5": [
        ('"he_normal"', '"he_normal", dtype=self.compute_dtype', "bfloat16", "float16"),
        ('"he_normal"', '"he_normal", dtype="float32" if self.units == 10 else "bfloat16"'),
    ],
}
NAMED = [
    ("mixed_precision.exercise", '"float32"', '"bfloat16"', "a little off"),
    ("replicas.exercise", "not anp.isfinite(combined).all", "anp.isinf(combined).any", "a NaN"),
    ("replicas.exercise", ".all()", ".any()", "No replica skips"),
    ("master_weights.exercise", "x.shape", "len(x)", "may be a matrix"),
    ("master_weights.exercise", "rng.random(", "rng.normal(size=", "uniform"),
    ("forward_or_reverse.exercise", "n product", "n al.vjp(al.grad(f), x)[1](v)", "Take `[0]`"),
]


@pytest.mark.parametrize(("name", "old", "new", "words"), NAMED)
def test_the_message_names_the_true_cause(name, old, new, words):
    assert_names_the_mistake(EXERCISES[name], old, new, words)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("outcome", "name", "texts"),
    [
        (outcome, name, texts)
        for outcome, table in (("right", RIGHT), ("wrong", WRONG))
        for name, answers in table.items()
        for texts in answers
    ],
)
def test_the_verdict(outcome, name, texts):
    source = EXERCISES[name].solution
    for old, new in zip(texts[::2], texts[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    verdict = attempt(EXERCISES[name], source)
    assert verdict.outcome == outcome, verdict
