"""Uses the library as if NumPy were the only package installed. Takes a dtype's name."""

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec
from xml.etree import ElementTree

ALLOWED = {*sys.stdlib_module_names, "numpy", "autograd_lab"}


class OnlyNumpy(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        # `sysconfig` loads a generated module that is not in the standard library's list.
        is_allowed = name.partition(".")[0] in ALLOWED or name.startswith("_sysconfigdata")
        return super().find_spec(name, path, target) if is_allowed else None


sys.meta_path[sys.meta_path.index(PathFinder)] = OnlyNumpy
assert not any(map(find_spec, ["llvmlite", "matplotlib", "ml_dtypes", "tqdm", "IPython"]))

import numpy as np  # noqa: E402

import autograd_lab as al  # noqa: E402
import autograd_lab.numpy as anp  # noqa: E402
from autograd_lab import nn, optimizers, precision  # noqa: E402

DTYPE = sys.argv[1]
POINTS = np.array([0.5, 1, 1.5])


def check(found, expected):
    assert found.numpy().dtype == DTYPE
    np.testing.assert_allclose(found.numpy(), expected, rtol=4 * np.finfo(DTYPE).eps)


def f(x):
    return anp.sum(x * anp.sin(x))


def tapes():
    x = al.Variable(POINTS, DTYPE)
    for tape in al.GradientTape(), precision.LossScaleGradientTape(precision.DynamicLossScale()):
        with tape:
            y = anp.sum(x * x * x)
        check(tape.gradient(y, x), 3 * POINTS**2)


def transforms():
    x, slope = al.constant(POINTS, DTYPE), np.sin(POINTS) + POINTS * np.cos(POINTS)
    check(al.grad(f)(x), slope)
    check(al.grad(al.remat(f))(x), slope)
    check(al.vmap(al.grad(al.grad(anp.sin)))(x), -np.sin(POINTS))
    check(al.jvp(f, (x,), (anp.ones_like(x),))[1], slope.sum())
    check(al.jacobian(anp.exp)(x), np.diag(np.exp(POINTS)))
    terms = al.constant([2.0**13, 2.0**-13, -(2.0**13), 2.0**-12], "float16")
    assert precision.tensor_core_matmul(terms, anp.ones_like(terms)) == 2.0**-12


def jit():
    x, slope = al.constant(POINTS, DTYPE), al.jit(al.grad(f))
    products = al.jit(lambda x: al.scan(lambda total, x: (total * x, total * x), x[0], x)[1])
    for _ in range(50):  # Often enough for `jit` to want machine code.
        check(slope(x), np.sin(POINTS) + POINTS * np.cos(POINTS))
        check(products(x), POINTS[0] * np.cumprod(POINTS))


def fit():
    inputs = np.random.default_rng(0).normal(size=(64, 2)).astype("float32")
    with precision.policy_scope("mixed_float16" if DTYPE == "float16" else DTYPE):
        model = nn.Sequential([nn.Dense(1)])
    model.compile(optimizers.SGD(0.1), "mse")
    model.fit(inputs, inputs @ np.float32([[2], [-3]]) + 1, epochs=30, batch_size=16)
    kernel, bias = model.get_weights()
    np.testing.assert_allclose([*kernel[:, 0], *bias], [2, -3, 1], atol=0.01)
    assert model(inputs).numpy().dtype == DTYPE


def diagnose():
    assert not al.diagnose(f, al.constant(POINTS, DTYPE)).findings
    too_large = 2 * np.sqrt(float(np.finfo(DTYPE).max))
    report = al.diagnose(lambda x: anp.sum(x * x), al.constant([too_large, 1], DTYPE))
    first = report.findings[0]
    assert (first.kind, first.op, first.expression) == ("overflow", "multiply", "x * x")
    assert first.title in repr(report)
    assert first.title in report.to_html()


def trace():
    x, w = al.Variable(3, DTYPE), al.Variable([1] * 5, DTYPE)
    with al.trace() as traced:
        (x * x * w).sum()
    texts = list(ElementTree.fromstring(traced.to_svg()).itertext())
    assert {"x * x", "9", "45", "∇ 30", "∇ ≤9"} <= set(texts)
    assert "x * x" in traced.to_dot()
    assert DTYPE in traced.to_html()


for part in tapes, transforms, jit, fit, diagnose, trace:
    part()
    print("passed:", part.__name__)
