"""Random programs of views, reductions, indexing and control flow, against eager NumPy.

They work on small whole numbers, so every order of summing gives the very same answer, and any
difference is a fault in fusion, in the reuse of memory, or at the edge of a vector.
"""

import random

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from tests.native.support import leaves, native

SIZES = [1, 2, 3, 4, 5, 8, 9, 16, 17, 33]


def tame(x):
    return anp.clip(x, -9, 9)


def fitted(x, shape):
    """`x` cut or repeated to the shape."""
    size = int(np.prod(shape))
    flat = anp.reshape(x, -1)
    if not flat.size:
        return anp.ones(shape, x.dtype)
    flat = anp.reshape(anp.broadcast_to(flat, (-(-size // flat.size), flat.size)), -1)
    return anp.reshape(flat[:size], shape)


def pointwise(rng, x, y, pool):
    alike = [z for z in pool if z.shape == x.shape]
    shape = tuple(rng.choice([size, size, 1]) for size in x.shape)
    y = rng.choice(alike) if rng.random() < 0.7 else fitted(y, shape)
    choices = [
        anp.add,
        anp.subtract,
        anp.multiply,
        anp.maximum,
        lambda a, b: anp.where(a > b, a, 1),
    ]
    return tame(rng.choice(choices)(x, y))


def transposed(rng, x, y, pool):
    return anp.transpose(x, rng.sample(range(x.ndim), x.ndim))


def reshaped(rng, x, y, pool):
    first = rng.choice([n for n in range(1, 40) if x.size % n == 0])
    return anp.reshape(
        x, rng.choice([(-1,), (first, x.size // first), (x.size // first, 1, first)])
    )


def sliced(rng, x, y, pool):
    def entry(size):
        whole, row = slice(None), rng.randrange(size) if size else slice(None)
        return rng.choice(
            [whole, whole, slice(None, None, -1), slice(1, None), slice(0, 7, 2), row]
        )

    return x[tuple(map(entry, x.shape))]


def reduced(rng, x, y, pool):
    axes = tuple(axis for axis in range(x.ndim) if rng.random() < 0.5)
    how = rng.choice([anp.sum, anp.sum, anp.max, anp.min]) if x.size else anp.sum
    return tame(how(x, axis=axes, keepdims=rng.random() < 0.5)).astype(x.dtype)


def along_an_axis(rng, x, y, pool):
    x = x if x.ndim and x.size else fitted(x, (5,))
    how = rng.choice([anp.cumsum, anp.argmax, anp.argmin])
    return tame(how(x, axis=rng.randrange(x.ndim))).astype(x.dtype)


def joined(rng, x, y, pool):
    x = x if x.size < 500 and 0 < x.ndim < 4 else fitted(x, (3, 5))
    return rng.choice([anp.concatenate, anp.stack])([x, fitted(y, x.shape)], rng.randrange(x.ndim))


def multiplied(rng, x, y, pool):
    x = x if x.ndim else fitted(x, (4,))
    inner, columns = x.shape[-1], rng.choice(SIZES)
    layouts = [
        lambda: fitted(y, (inner, columns)),
        lambda: fitted(y, (columns, inner)).T,
        lambda: fitted(y, (inner,)),
        lambda: fitted(y, (*x.shape[:-2], inner, columns)),
    ]
    return tame(x @ rng.choice(layouts)())


def indexed(rng, x, y, pool):
    x = x if x.ndim and x.size else fitted(x, (5, 3))
    indices = fitted(y, (rng.choice(SIZES),)).astype("int64") % len(x) - rng.choice([0, len(x)])
    rows = fitted(y, (len(indices), *x.shape[1:]))
    ways = [lambda: x[indices], lambda: x.at[indices].set(rows), lambda: x.at[indices].add(rows)]
    return tame(rng.choice(ways)())


def body_for(rng, carried, pool):
    """A function that is the same program each time that it runs, eagerly or traced."""
    seed, captured = rng.random(), rng.sample(pool, min(2, len(pool)))

    def body(values, *extra):
        inner = random.Random(seed)
        made = grow(inner, [*captured, *values, *extra], inner.randrange(4), nested=True)
        return [fitted(inner.choice(made[-4:]), x.shape) for x in carried], made[-1]

    return body


def scanned(rng, x, y, pool):
    xs = x if x.ndim and 0 < len(x) < 10 else fitted(x, (3, 17))
    carried = [y, rng.choice(pool)]
    carry, ys = al.scan(body_for(rng, carried, pool), carried, xs, reverse=rng.random() < 0.5)
    pool += carry
    return ys


def branched(rng, x, y, pool):
    first, second = body_for(rng, [x, y], pool), body_for(rng, [x, y], pool)
    one, other = al.cond(anp.sum(y) > 0, lambda v: first(v)[0], lambda v: second(v)[0], [x, y])
    pool.append(one)
    return other


def repeated(rng, x, y, pool):
    body, rounds = body_for(rng, [x, y], pool), rng.randrange(4)
    _, (one, other) = al.while_loop(
        lambda s: s[0] < rounds, lambda s: (s[0] + 1, body(s[1])[0]), (al.constant(0), [x, y])
    )
    pool.append(one)
    return other


MOVES = [pointwise] * 5 + [transposed, reshaped, sliced, reduced] * 2
MOVES += [along_an_axis, joined, multiplied, multiplied, indexed]
CONTROL = [scanned, branched, repeated]


def grow(rng, pool, steps, nested=False):
    for _ in range(steps):
        move = rng.choice(CONTROL if rng.random() < (0.1 if nested else 0.15) else MOVES)
        made = move(rng, rng.choice(pool[-3:]), rng.choice(pool), pool)
        pool.append(made if made.size < 4000 and made.ndim < 5 else fitted(made, (9, 17)))
    return pool


def check(seed, compiled=native):
    rng = random.Random(seed)
    dtype = rng.choice(["float32", "float32", "float64", "int32"])
    shapes = [[rng.choice(SIZES) for _ in range(rng.randrange(4))] for _ in range(3)]

    def program(*inputs):
        rng = random.Random(seed)
        pool = grow(rng, list(inputs), 12)
        return [*pool[-2:], *rng.sample(pool, 3)]

    jitted, numbers = compiled(program), np.random.default_rng(seed)
    for _ in range(2):
        inputs = [al.constant(numbers.integers(-3, 4, shape), dtype) for shape in shapes]
        for got, wanted in zip(leaves(jitted(*inputs)), leaves(program(*inputs)), strict=True):
            np.testing.assert_array_equal(got, wanted, f"seed {seed}", strict=True)


@pytest.mark.parametrize("seed", range(25))
def test_a_random_program_matches_eager(seed, cpu):
    check(seed + 25 * ["host", "avx2", "baseline"].index(cpu))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 400))
def test_many_more_random_programs_match_eager(seed, cpu):
    check(seed)
