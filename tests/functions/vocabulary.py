"""What the words of a displayed formula mean, in plain NumPy. Nothing here calls the package."""

import functools
import math
import re

import ml_dtypes
import numpy as np


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def cofactors(a):
    found = np.empty_like(a)
    for i, j in np.ndindex(a.shape[-2:]):
        found[..., i, j] = (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, -2), j, -1))
    return found


def slope(f, x, direction=1):
    """The derivative of an analytic function, by a complex step."""
    return f(x + 1e-20j * direction).imag / 1e-20


def diag(values):
    return values[..., None] * np.eye(values.shape[-1])


def gaps(w):
    return np.where(np.eye(w.shape[-1]), np.inf, w[..., None, :] - w[..., None])


def tanh_cdf(x):
    return (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


@functools.partial(np.vectorize, otypes=[float])
def polygamma(order, x):
    """The defining sum, term by term, with an integral for all beyond its 20,000th."""
    if x <= 0 and x == np.rint(x):
        return (
            math.nan
            if x == -math.inf or (x < 0 and order % 2 == 0)
            else -((-1) ** order) * math.inf
        )
    count = 20_000
    head, edge = np.sum((x + np.arange(count, dtype=float)) ** -(order + 1.0)), x + count - 0.5
    tail = edge ** -float(order) / order if order else -np.log(edge)
    tail -= (order + 1) / 24 * edge ** -(order + 2.0)  # What the midpoint rule misses.
    return -((-1) ** order) * math.factorial(order) * (head + tail)


WORDS = vars(np) | {
    "polygamma": polygamma,
    "digamma": functools.partial(polygamma, 0),
    "π": np.pi,
    "ln": np.log,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "cdf": np.vectorize(lambda x: math.erfc(-x / math.sqrt(2)) / 2),
    "pdf": lambda x: np.exp(-x * x / 2) / math.sqrt(2 * math.pi),
    "inv": np.linalg.inv,
    "solve": np.linalg.solve,
    "cofactors": cofactors,
    "diag": diag,
    "gaps": gaps,
    "symmetric": lambda a: (a + a.mT) / 2,
    "mirror_lower": lambda a: np.tril(a) + np.tril(a, -1).mT,
}
OUTPUTS = {
    "eigh": ["w", "V"],
    "svd": ["U", "s", "Vh"],
    "qr": ["Q", "R"],
    "slogdet": ["sign", "logabsdet"],
}
"""What a formula calls an op's several outputs. The gradient of `V` is `g_V`."""

PHRASES = {}


def evaluate(text, c):
    """`c` has the rule's arguments and parameters by name, `inputs`, and the input's `position`."""
    for pattern, meaning in PHRASES.items():
        if match := re.fullmatch(pattern, text):
            return meaning(c, *match.groups())
    return _expression(text, c)


def _expression(text, c, **words):
    return eval(text, {}, WORDS | vars(c) | words)


def phrase(pattern):
    return functools.partial(PHRASES.__setitem__, pattern)


def _lined_up(reduced, c):
    """A reduction's result, or its gradient, with a 1 in place of each reduced axis."""
    if np.shape(reduced) == c.x.shape:
        return reduced
    return np.reshape(reduced, [1 if i in c.axes else n for i, n in enumerate(c.x.shape)])


def _over(axes):
    reductions = {f.__name__: functools.partial(f, axis=axes, keepdims=True) for f in _REDUCTIONS}
    return reductions | {
        "softmax": lambda x: softmax(x, axes),
        "log_softmax": lambda x: np.log(softmax(x, axes)),
    }


_REDUCTIONS = np.sum, np.mean, np.var


@phrase(r"(.*), to each element")
def _(c, text):
    n = math.prod(c.x.shape[axis] for axis in c.axes)
    return _expression(text, c, g=_lined_up(c.g, c), n=n) * np.ones(c.x.shape)


@phrase(r"(.*), over the same axes")
def _(c, text):
    return _expression(text, c, g=_lined_up(c.g, c), **_over(c.axes))


@phrase(r"(.*), row by row")
def _(c, text):
    one_hot = np.eye(c.logits.shape[-1]).__getitem__
    return _expression(text, c, g=c.g[..., None], one_hot=one_hot, **_over(-1))


@phrase(r"(g_\w+)(.*), matrix by matrix")
def _(c, g, rest):
    return _expression(g + rest, c, **{g: vars(c)[g][..., None, None]})


@phrase(r"(.*), and 0 at the origin")
def _(c, text):
    out = _lined_up(c.out, c)
    return np.where(out == 0, 0, _expression(text, c, g=_lined_up(c.g, c), out=out))


@phrase(r"(.*), with tanh for the cdf")
def _(c, text):
    return _expression(text, c, cdf=tanh_cdf, pdf=lambda x: slope(tanh_cdf, x))


@phrase(r"g where (.*), half of it at a tie")
def _(c, condition):
    return c.g * (_expression(condition, c) + (c.x == c.y) / 2)


@phrase(r"g, shared by the (largest|smallest) elements")
def _(c, which):
    wins = c.x == {"largest": np.max, "smallest": np.min}[which](c.x, c.axes, keepdims=True)
    return _lined_up(c.g, c) * wins / wins.sum(c.axes, keepdims=True)


@phrase(r"the running sum of g, from the far end")
def _(c):
    return np.flip(np.flip(c.g, c.axis).cumsum(c.axis), c.axis)


def _each_left_out(x, f):
    """For each element, `f` of its place and of `x` with a 1 there."""
    found = np.empty_like(x)
    for place in np.ndindex(x.shape):
        others = x.copy()
        others[place] = 1
        found[place] = f(place, others)
    return found


@phrase(r"the sum of g \* \(each product from here on, without this factor\)")
def _(c):
    def total(place, x):
        onward = (*place[: c.axis], slice(place[c.axis], None), *place[c.axis + 1 :])
        return (c.g * x.cumprod(c.axis))[onward].sum()

    return _each_left_out(c.x, total)


@phrase(r"g \* \(the product of the other elements\)")
def _(c):
    def product(place, x):
        return np.broadcast_to(x.prod(c.axes, keepdims=True), x.shape)[place]

    return _lined_up(c.g, c) * _each_left_out(c.x, product)


@phrase(r"g, added to the rows that were read")
def _(c):
    found = np.zeros(c.x.shape)
    np.add.at(found, c.indices, c.g)
    return found


@phrase(r"g, added to the places that were read")
def _(c):
    _, shape, order, rows = c.layout
    places = np.arange(c.x.size).reshape(shape).transpose(order).reshape(rows)[c.indices]
    return np.bincount(places.ravel(), c.g.ravel(), c.x.size).reshape(c.x.shape)


@phrase(r"g, with 0 where it was overwritten")
def _(c):
    found = c.g.copy()
    found[c.indices] = 0
    return found


@phrase(r"(.*), with 0 for a row that was overwritten")
def _(c, text):
    found, targets = np.array(_expression(text, c)), list(c.indices.ravel() % len(c.x))
    for turn, place in enumerate(np.ndindex(c.indices.shape)):
        found[place] *= targets[turn] not in targets[turn + 1 :]
    return found


def _places(shape, window):
    """Where in a flattened array a window's elements are."""
    places = np.arange(math.prod(shape)).reshape(shape)
    for axis, entry in reversed(list(enumerate(window))):
        places = places.take(np.array(entry, int), axis)
    return places


@phrase(r"g, in the place that was read")
def _(c):
    found = np.zeros(c.x.shape)
    found.put(_places(c.x.shape, c.window), c.g)
    return found


@phrase(r"its window of g")
def _(c):
    return c.g.take(_places(c.g.shape, c.windows[c.position]))


@phrase(r"its part of g")
def _(c):
    return np.split(c.g, np.cumsum([x.shape[c.axis] for x in c.inputs]), c.axis)[c.position]


@phrase(r"its slice of g")
def _(c):
    return c.g.take(c.position, c.axis)


@phrase(r"the rows' gradients, stacked")
def _(c):
    return np.stack(c.g)


@phrase(r"(.*), plus what comes through U and Vh")
def _(c, text):
    def through(u, g, vh):
        overlap = u.mT @ g
        turn = u @ ((overlap - overlap.mT) / gaps(c.s**2)) @ diag(c.s)
        return (turn + (g - u @ overlap) @ diag(1 / c.s)) @ vh

    left, right = through(c.U, c.g_U, c.Vh), through(c.Vh.mT, c.g_Vh.mT, c.U.mT)
    return _expression(text, c) + left + right.mT


@phrase(r"(.*), plus the parts of g outside the rows and columns of a")
def _(c, text):
    m, n = c.a.shape[-2:]
    columns = (np.eye(m) - c.a @ c.out) @ c.g.mT @ c.out @ c.out.mT
    rows = c.out.mT @ c.out @ c.g.mT @ (np.eye(n) - c.out @ c.a)
    return _expression(text, c) + columns + rows


@phrase(r"the Hessian of det, times g")
def _(c):
    return (cofactors(c.a + 1e-5 * c.g) - cofactors(c.a - 1e-5 * c.g)) / 2e-5


@phrase(r"the third derivative of det, times change and g")
def _(c):
    corners = [(i, j) for i in (1e-4, -1e-4) for j in (1e-4, -1e-4)]
    return sum(cofactors(c.a + i * c.g + j * c.change) / (4 * i * j) for i, j in corners)


@phrase(r"NaN if they are used: any rotation of them would do as well")
def _(c):
    return np.where(c.g.any((-2, -1), keepdims=True), np.nan, np.zeros(c.a.shape))


@phrase(r"g, scaled and rounded to (\w+)")
def _(c, name):
    dtype = getattr(ml_dtypes, name)
    scale = abs(c.g).max() / float(ml_dtypes.finfo(dtype).max)
    return (c.g / scale).astype(dtype).astype(float) * scale


@phrase(r"(.*), on (float8 )?tensor cores")
def _(c, text, is_float8):
    """The calls have float32 operands with few digits, so only `g` is rounded."""
    if is_float8:
        scale = abs(c.g).max() / 57344
        c.g = (c.g / scale).astype(ml_dtypes.float8_e5m2).astype(float) * scale
    else:  # For numbers of this size, TF32 is float16.
        c.g = c.g.astype(np.float16).astype(float)
    return _expression(text, c)
