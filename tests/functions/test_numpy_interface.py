"""Tensors where NumPy users expect arrays: methods, operators, dispatch and refusals."""

import inspect
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lab as al
import autograd_lab.numpy as anp
from tests.functions.references import FUNCTIONS

X = np.array([[0.5, -1.25, 2.0], [1.5, 0.75, -0.25]])

EXPRESSIONS = """
    x.all(0); x.any(); x.argmax(1); x.argmin(); x.argsort(); x.astype("float32"); x.clip(0, 1)
    x.clip(max=1); x.compress([False, True], 0); x.conj(); x.copy(); x.cumprod(1); x.cumsum()
    x.diagonal(1); x.dot(x.T); x.flatten("F"); x.max(0); x.mean(-1, keepdims=True); x.min()
    x.nonzero()[1]; x.prod(0); x.ravel(); x.repeat(2, 0); x.reshape(3, 2); x.reshape((-1,))
    x.round(1); x[None].squeeze(); x.std(ddof=1); x.sum((0, 1)); x.swapaxes(0, 1); x.take([4, 0])
    x.trace(); x.transpose(); x.transpose(1, 0); x.transpose((1, 0)); x.var(0); x.T; x.mT; x.real
    x.imag; x.itemsize; -x; +x; abs(x); 2 ** x; 2 % x; 2 // x; divmod(x, 2)[1]; round(x[0, 1])
    ~(x > 0) | (x == 2) & (x != 1) ^ (x <= 0); sum(x); max(x[0]); [*x][1]; 2.0 in x; len(x)
    np.add.reduce(x); np.multiply.reduce(x, 1); np.maximum.reduce(x, axis=None)
    np.logaddexp.reduce(x, 1); np.add.accumulate(x, 1); np.subtract.outer(x, x[0])
    X * x; X.T @ x; X < x; np.float64(2) * x; [1, 2, 3] * x; np.where(X > 0, x, X)
"""


@pytest.mark.parametrize("kind", [al.constant, al.Variable])
@pytest.mark.parametrize(
    "source", [e.strip() for e in EXPRESSIONS.strip().replace("\n", ";").split(";")]
)
def test_an_expression_means_what_it_means_on_an_array(source, kind):
    actual, desired = (eval(source, {"np": np, "X": X, "x": x}) for x in (kind(X), X))
    assert_allclose(np.asarray(actual), np.asarray(desired), rtol=1e-14, strict=True)


def test_a_function_written_in_plain_numpy_is_differentiated():
    def loss(w):
        return np.mean(np.log1p(np.exp(-np.dot(X, w)))) + np.linalg.norm(w) ** 2

    w = np.array([0.1, 0.2, 0.3])
    assert_allclose(al.grad(loss)(w), -X.T @ (1 / (1 + np.exp(X @ w))) / 2 + 2 * w)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name.split(".")[0] in anp.__all__])
def test_no_argument_stands_where_numpy_has_another(name):
    """Otherwise `np.f(tensor, a, b)` would quietly give `b` a different meaning."""
    if not hasattr(np, name.split(".")[0]):
        pytest.skip("This NumPy has no such function")
    numpys = operator.attrgetter(name)(np)
    try:
        theirs = inspect.signature(numpys).parameters.values()
    except ValueError:
        pytest.skip("This NumPy does not give the signature")
    ours = inspect.signature(FUNCTIONS[name][0]).parameters.values()
    optional = [
        (mine, other)
        for mine, other in zip(ours, theirs, strict=False)
        if mine.kind is mine.POSITIONAL_OR_KEYWORD and mine.default is not mine.empty
        if other.kind is not other.KEYWORD_ONLY  # NumPy refuses a position for those.
    ]
    assert [mine.name for mine, _ in optional] == [other.name for _, other in optional]


REFUSALS = [
    ("np.fft.fft(x)", TypeError, r"np\.fft\.fft is not supported.*custom_gradient"),
    ("np.linalg.eig(x)", TypeError, r"np\.linalg\.eig is not supported"),
    ("np.nextafter(x, 1)", TypeError, r"np\.nextafter is not supported.*al\.defop"),
    ("np.subtract.reduce(x)", TypeError, r"np\.subtract\.reduce is not supported"),
    ("np.add.at(X.copy(), 0, x[0])", TypeError, r"np\.add\.at is not supported"),
    ("np.add(x, 1, where=X > 0)", TypeError, "unexpected keyword argument 'where'"),
    ("np.exp(x, dtype='float32')", TypeError, "unexpected keyword argument 'dtype'"),
    ("np.cov(x, fweights=[1, 2, 3])", TypeError, "supported arguments are: m, y, rowvar"),
    ("np.sum(x, 0, None, None, True)", TypeError, "too many positional"),
    ("np.exp(x, out=X.copy())", TypeError, "in place"),
    ("X.copy().__iadd__(x)", TypeError, "in place"),
    ("np.copyto(X.copy(), x)", TypeError, "silently drop the gradient"),
    ("np.array([x, x])", TypeError, "silently drop the gradient"),
    ("np.sum([x, x])", TypeError, "silently drop the gradient"),
    ("X.dot(x.T)", TypeError, "silently drop the gradient"),
    ("anp.quantile(X, x[0, 0])", TypeError, "silently drop the gradient"),
    ("anp.arange(x[0, 2])", TypeError, "silently drop the gradient"),
    ("anp.linalg.norm(X[0], x[0, 2])", TypeError, "silently drop the gradient"),
    ("anp.fft", AttributeError, "not supported"),
    ("anp.linalg.eig", AttributeError, "not supported"),
    ("anp.random", AttributeError, r"Use autograd_lab\.random"),
    ("anp.exp(x, out=x)", TypeError, "out"),
    ("anp.pad(x, 1, 'median')", ValueError, "`mode` must be .*'median'"),
    ("anp.pad(x, 1, 'edge', constant_values=1)", ValueError, "constant_values"),
    ("anp.quantile(x, 0.5, method='hazen')", ValueError, "`method` must be .*'hazen'"),
    ("anp.var(x, ddof=1, correction=1)", ValueError, "only one"),
    ("x.reshape(6, order='K')", ValueError, "`order` must be .*'K'"),
    ("x.sort()", TypeError, r"x = sort\(x\)"),
    ("x.__setitem__(0, 1)", TypeError, r"x\.at\[index\]\.set"),
    ("x + 1j", TypeError, "Complex"),
    ("x & 1", TypeError, "integers and bools"),
    ("x + x.T", ValueError, r"\(2, 3\) and \(3, 2\) cannot be broadcast"),
    ("x @ x", ValueError, "3 columns and the right has 2 rows"),
    ("x.reshape(4, -1)", ValueError, "Cannot reshape the 6 elements"),
    ("x.sum(2)", np.exceptions.AxisError, "axis 2 is out of bounds"),
    ("x.sum((0, -2))", ValueError, "repeated"),
    ("x.sum(0.5)", TypeError, "integer"),
    ("anp.zeros(2, 3)", TypeError, "not a dtype"),
    ("x[:0].max()", ValueError, "no elements"),
    ("anp.stack([x, x.T])", ValueError, "ragged"),
    ("anp.einsum('ij,jk', x, x)", ValueError, "gives 'j' sizes 3 and 2"),
    ("anp.linalg.inv(x)", np.linalg.LinAlgError, "square"),
    ("x[2]", IndexError, "index 2 is out of bounds"),
    ("x[[0, -3]]", IndexError, "index -3 is out of bounds"),
    ("x[[0, 0], [0, 3]]", IndexError, "index 3 is out of bounds"),
    ("x[0, 0, 0]", IndexError, "Too many indices"),
    ("x[x]", IndexError, "must be integers"),
    ("x[X[0] > 0]", IndexError, "mask of shape"),
    ("x.at[2].set(0)", IndexError, "index 2 is out of bounds"),
    ("x.at[0].set([1, 2])", ValueError, "broadcast"),
    ("anp.arange(3).at[0].set(0.5)", TypeError, "truncated"),
    ("al.vmap(lambda row: row[row > 0])(x)", TypeError, r"try where\(mask, x, 0\)"),
]


@pytest.mark.parametrize(("source", "error", "message"), REFUSALS, ids=[r[0] for r in REFUSALS])
def test_what_is_wrong_or_unsupported_raises(source, error, message):
    with pytest.raises(error, match=message):
        al.vjp(lambda x: eval(source, {"al": al, "anp": anp, "np": np, "X": X, "x": x}), X)


def test_an_array_can_accumulate_tensors_that_nobody_differentiates():
    total = np.ones((2, 3))
    total += al.constant(X)
    assert_array_equal(total, X + 1, strict=True)


def test_python_floats_and_the_creation_functions_give_float32():
    made = [
        anp.array([1.0]),
        anp.sin(1),
        anp.zeros(1),
        anp.eye(1),
        anp.linspace(0, 1),
        anp.arange(1.0),
    ]
    assert {x.dtype for x in [*made, anp.arange(2) / 2, anp.arange(2).mean()]} == {
        np.dtype("float32")
    }


@pytest.mark.parametrize("exponent", [-3, -2.0, -1, 0, 1, 3, 4, 0.5, 2.5, np.inf, -np.inf, np.nan])
def test_a_python_exponent_keeps_every_special_case_of_numpys_power(exponent):
    x = np.array([-np.inf, -2, -1, -0.5, -0.0, 0, 0.5, 1, 2, np.inf, np.nan])
    with np.errstate(all="ignore"):
        assert_allclose(al.constant(x) ** exponent, np.power(x, exponent), rtol=1e-15)


@pytest.mark.parametrize("zero", [0, 0.0, -0.0])
def test_where_on_a_large_mask_drops_nans_and_keeps_signs(zero):
    x = np.resize(np.float32([np.nan, -np.inf, -1, -0.0, 3]), (40, 30)).T
    mask = np.resize([True, False, False], 40)
    desired = np.where(mask, x, np.float32(zero))
    actual = anp.where(np.broadcast_to(mask, x.shape), al.constant(x.T).T, zero).numpy()
    assert actual.tobytes() == desired.tobytes()


@pytest.mark.parametrize(("left", "right"), [((1,), (1, 2)), ((2, 1), (1, 2)), ((2,), (2, 2))])
def test_zero_times_inf_is_nan_in_a_matrix_product_and_its_gradient(left, right):
    out, pullback = al.vjp(anp.matmul, np.zeros(left), np.full(right, np.inf))
    assert np.isnan(out).all()
    assert np.isnan(pullback(np.full(out.shape, np.inf))[1]).all()


@pytest.mark.parametrize(
    "f", [anp.convolve, anp.correlate, anp.dot, anp.inner, anp.vecdot, anp.vdot]
)
def test_products_follow_autocast(f):
    x = anp.ones(3)
    with al.precision.autocast("bfloat16"):
        assert f(x, x).dtype == anp.einsum("i,i", x, x).dtype == anp.bfloat16


def test_an_integer_tensor_indexes_an_array():
    assert_array_equal(np.eye(3)[anp.array([2, 0])], [[0, 0, 1], [1, 0, 0]])
    assert [5, 6, 7][anp.argmax(X[0])] == 7


def test_matplotlib_draws_tensors():
    from matplotlib.figure import Figure

    axes, x = Figure().subplots(), anp.linspace(1, 2, 5)
    u, v = anp.meshgrid(x, x)
    (line,) = axes.plot(x, anp.sin(x).astype("float16"))
    axes.scatter(x, x, x, x)
    axes.bar(x, x)
    axes.fill_between(x, x, 2 * x)
    axes.errorbar(x, x, x)
    axes.contourf(u, v, u * v)
    axes.quiver(u, v, u, v)
    axes.pcolormesh(u, v, u * v)
    axes.axhline(x[0])
    assert axes.hist(x, 2)[0].tolist() == [2, 3]
    assert_array_equal(axes.imshow(u).get_array(), u)
    assert_allclose(line.get_xydata()[:, 1], np.sin(x), rtol=1e-3)
    axes.figure.draw_without_rendering()
