"""Large narrow values take their own bits, as `tracemalloc` sees it."""

import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.course import memory as lesson
from tests.storage.support import FORMATS, MIB, measured, normal


def layers(weights, h):
    for w in weights:
        h = anp.tanh(h @ w)
    return h


@pytest.mark.parametrize("dtype", FORMATS.values(), ids=FORMATS)
def test_a_result_takes_its_dtypes_bytes(dtype, run):
    f, x = run(lambda x: x * x + x), normal(MIB, dtype)
    f(x)
    assert measured(lambda: f(x))[0] == pytest.approx(MIB * dtype.itemsize, rel=0.05)


@pytest.mark.parametrize("dtype", ["float16", pytest.param("bfloat16", marks=pytest.mark.slow)])
def test_sixty_layers_peak_at_little_over_half_of_float32(dtype, run):
    def peak(dtype):
        gradient = run(al.grad(lambda w, h: layers([w] * 60, h).astype("float32").sum()))
        w, h = normal((16, 16), dtype, 0.25), normal((2**15, 16), dtype)
        gradient(w, h)  # Its workspace is too large to be kept for the next call.
        return measured(lambda: gradient(w, h))[1]

    assert 60 * MIB <= peak(dtype) <= 0.6 * peak("float32")


def test_views_and_numpy_copy_nothing():
    x = normal((1024, 1024), "float16")
    views = [lambda: x.T, lambda: x[::2], lambda: x.reshape(-1), lambda: al.Variable(x), x.numpy]
    assert max(measured(view)[1] for view in views) < MIB / 10
    assert not x.numpy().flags.writeable


def test_a_traces_limit_counts_the_bytes_that_it_holds():
    def is_cut_short(dtype):
        x = normal(MIB, dtype)
        with al.trace(max_bytes=5 * MIB) as trace:
            x * x + x
        return any("passed the limit" in note for note in trace.notes)

    assert is_cut_short("float32") and not is_cut_short("float16")


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_lesson_counts_what_is_really_allocated(dtype):
    weights, x = lesson.weights_and_batch(depth=36)
    weights, x = [w.astype(dtype) for w in weights], x.astype(dtype)
    counted = max(lesson.measure(layers, weights, x).live)
    assert counted == pytest.approx(37 * x.nbytes / MIB, abs=0.1)
    assert counted < measured(lambda: lesson.measure(layers, weights, x))[1] / MIB < counted + 4
