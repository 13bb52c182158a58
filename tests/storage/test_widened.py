"""Float32 values that follow from a packed one are computed again, and not kept."""

import gc
import weakref

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, precision
from autograd_lab.analysis.trace.costs import kept_bytes
from autograd_lab.compiler.passes import for_a_back_end
from tests.storage.support import MIB, assert_packing_changes_nothing, measured, normal


class NormByHand(nn.Layer):
    def build(self, shape):
        self.gain = self.add_weight("gain", shape[-1:], "ones", autocast=False)

    def call(self, x):
        wide = x.astype("float32")
        centered = wide - wide.mean(-1, keepdims=True)
        spread = anp.sqrt((centered * centered).mean(-1, keepdims=True) + 1e-5)
        return (centered / spread * self.gain).astype(x.dtype)


class TransformerBlock(nn.Layer):
    def build(self, shape):
        width = shape[-1]
        self.first, self.second = nn.LayerNormalization(), nn.LayerNormalization()
        self.attention = nn.MultiHeadAttention(2, width // 2, dropout=0.1)
        self.up, self.down, self.drop = (
            nn.Dense(4 * width, "gelu"),
            nn.Dense(width),
            nn.Dropout(0.1),
        )

    def call(self, x, training=False):
        normed = self.first(x)
        x = x + self.attention(normed, normed, training=training)
        return x + self.drop(self.down(self.up(self.second(x))), training=training)


NORMS = [nn.LayerNormalization, nn.RMSNormalization, nn.BatchNormalization, NormByHand]
BACK_ENDS = pytest.mark.parametrize("run", ["eager", "numpy", "host"], indirect=True)


def stack(policy, layers, depth, shape):
    """A model of `depth` times the `layers`, and an input for it."""
    al.random.seed(0)
    with precision.policy_scope(policy):
        model = nn.Sequential([layer() for _ in range(depth) for layer in layers])
    x = normal(shape, "float32")
    model(x[:1])
    return model, x


def gradients(model, x, tape=al.GradientTape):
    with tape() as recording:
        loss = anp.sin(model(x, training=True).astype("float32")).mean()
    return recording.gradient(loss, model.trainable_variables)


def peak(run, model, x, tape=al.GradientTape):
    step = run(lambda x: gradients(model, x, tape))
    step(x)  # Its workspace is too large to be kept for the next call.
    return measured(lambda: step(x))[1]


def with_retries():
    scale = precision.DynamicLossScale(2.0**30)
    return lambda: precision.LossScaleGradientTape(scale)


@BACK_ENDS
@pytest.mark.parametrize("norm", NORMS)
def test_normalized_layers_peak_at_under_half_of_float32(norm, run):
    layers = [lambda: nn.Dense(64), norm]
    wide, narrow = [
        peak(run, *stack(policy, layers, 30, (4096, 64))) for policy in ("float32", "mixed_float16")
    ]
    assert 30 * MIB <= narrow <= 0.5 * wide


def test_a_rematerialized_model_keeps_no_more_than_a_plain_one():
    model, x = stack("mixed_float16", [lambda: nn.Dense(64), nn.LayerNormalization], 20, (4096, 64))
    with al.GradientTape() as tape:
        loss = anp.sin(al.remat(model)(x).astype("float32")).mean()
    rematerialized = measured(lambda: tape.gradient(loss, model.trainable_variables))[1]
    assert 10 * MIB < rematerialized < 1.2 * peak(lambda f: f, model, x)


def test_a_table_that_every_round_reads_is_not_widened_in_each():
    def unrolled(narrow, x):
        table = narrow.astype("float32")
        for i in range(50):
            for _ in range(20):
                x = anp.sin(x) * 2
            x = x + table[i]
        return x

    def looped(narrow, x):
        table = narrow.astype("float32")
        return al.while_loop(lambda x: x[0] < 9, lambda x: x + table @ x, x)

    def casts(f):
        traced = al.jit(f).inspect(normal((256, 256), "float16"), anp.ones(256)).traced
        program = for_a_back_end(traced)
        return [sum(x.op.key == "cast" for x in nodes) for nodes in (program.nodes, program.walk())]

    assert (casts(unrolled), casts(looped)) == ([2, 2], [1, 1])


@pytest.mark.slow
@BACK_ENDS
def test_a_transformer_peaks_at_little_over_half_of_float32(run):
    wide, narrow = [
        peak(run, *stack(policy, [TransformerBlock], 12, (32, 64, 64)))
        for policy in ("float32", "mixed_bfloat16")
    ]
    assert 32 * MIB <= narrow <= 0.6 * wide


@pytest.mark.parametrize("run", ["host"], indirect=True)
def test_a_compiled_draw_keeps_no_table_of_positions(run):
    def held():
        f = run(lambda: al.random.uniform((MIB,)).max())
        return measured(f)[0]

    held()  # Imports.
    assert held() < 6 * MIB  # The table would take 8.


@BACK_ENDS
@pytest.mark.parametrize("layer", [*NORMS, TransformerBlock])
def test_gradients_of_two_orders_are_those_of_kept_values(layer, run):
    def compute():
        model, x = stack("mixed_bfloat16", [lambda: nn.Dense(18), layer], 2, (3, 7, 18))

        def both(x):
            with al.GradientTape() as tape:
                first = gradients(model, x)
                penalty = sum((g * g).sum() for g in first)
            return first, tape.gradient(penalty, model.trainable_variables)

        return run(both)(x)

    assert_packing_changes_nothing(compute)


@BACK_ENDS
def test_a_retried_pass_gives_the_gradients_of_kept_values(run):
    def compute():
        model, x = stack("mixed_float16", [lambda: nn.Dense(18), *NORMS], 2, (21, 18))
        tape = with_retries()
        found = run(lambda x: gradients(model, x, tape))(x)
        assert all(np.isfinite(g.numpy()).all() for g in found)  # The first pass overflowed.
        return found

    assert_packing_changes_nothing(compute)


def scaled_twice(w, x):
    wide = (x * w.astype("float16")).astype("float32")
    return anp.sin(al.stop_gradient(wide) * w + (wide.T / 3).T * w).sum()


@pytest.mark.parametrize(
    "f",
    [
        lambda w, x: al.jvp(lambda w: al.grad(scaled_twice)(w, x), (w,), (w,)),
        lambda w, x: al.grad(lambda w: al.jvp(lambda w: scaled_twice(w, x), (w,), (w,))[1])(w),
        lambda w, x: al.vmap(al.grad(scaled_twice), (None, 0))(w, x),
        al.grad(lambda w, x: al.vmap(scaled_twice, (None, 0))(w, x).sum()),
        al.grad(lambda w, x: al.jit(scaled_twice)(w, x.astype("float32") * w)),
        al.grad(lambda w, x: al.remat(scaled_twice)(w, x.astype("float32") * w)),
    ],
    ids=["jvp of grad", "grad of jvp", "vmap of grad", "grad of vmap", "into jit", "into remat"],
)
def test_transforms_give_the_results_of_kept_values(f):
    assert_packing_changes_nothing(lambda: f(normal(9, "float32"), normal((5, 20, 9), "float16")))


def test_a_value_is_computed_again_from_what_its_variables_held():
    values = np.random.default_rng(0).normal(size=(512, 64)).astype("float16")
    x, shift, w = al.Variable(values), al.Variable(3.0), al.Variable(np.ones(values.shape, "f4"))
    with al.GradientTape() as tape:
        loss = ((x.astype("float32") - shift) * w).sum()
    x.assign(np.zeros_like(values))
    shift.assign(0.0)
    np.testing.assert_array_equal(tape.gradient(loss, w), values.astype("float32") - 3)


def test_a_tape_holds_no_source_that_its_rules_do_not_need():
    w = al.Variable(2.0)
    gc.disable()
    try:
        with al.GradientTape():
            x = normal(2**15, "float16")
            source = weakref.ref(x.array)
            y = x.astype("float32") + w
            del x, y
            assert source() is None
    finally:
        gc.enable()


def test_a_long_chain_is_not_computed_again_from_its_start():
    x, w = normal(MIB, "float16"), al.Variable(1.5)

    def record():
        with al.GradientTape() as tape:
            y = x.astype("float32")
            for _ in range(10):
                y = y * w
        return tape

    # The rules use the cast and nine products. The cast and three of those are not kept.
    assert measured(record)[0] == pytest.approx(6 * 4 * MIB, rel=0.02)


@pytest.mark.parametrize("norm", NORMS)
def test_a_trace_counts_the_bytes_that_the_allocator_holds(norm):
    model, x = stack("mixed_float16", [lambda: nn.Dense(64), norm], 3, (4096, 64))
    x = x.astype("float16")

    def record():
        with al.GradientTape() as tape:
            model(x, training=True)
        return tape

    record()
    with al.trace() as trace:
        record()
    made = sum(size for node, size in kept_bytes(trace._graph).items() if node.applied)
    assert made == pytest.approx(measured(record)[0], abs=x.nbytes / 2)


def test_a_trace_counts_a_value_that_was_widened_before_the_tape_opened():
    x, w = normal((512, 256), "float16"), al.Variable(2.0)
    with al.trace() as trace:
        wide = x.astype("float32")
        with al.GradientTape():
            (wide * w).sum()
    assert kept_bytes(trace._graph).total() == wide.nbytes
