import math
import os
import subprocess
import sys

import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import data

pytestmark = pytest.mark.slow


def test_a_tape_is_used_alike(tf):
    def results(m):
        @m.custom_gradient
        def steep(x):
            return x * 1, lambda g: 10 * g

        w, unused, c = m.Variable([1.0, 2.0]), m.Variable(1.0), m.constant(3.0)
        with m.GradientTape(persistent=True) as tape:
            tape.watch(c)
            y = steep(w) * m.stop_gradient(w) * c
        seed = m.constant([1.0, -2.0])
        assert tape.gradient(y, unused) is None
        return [
            *tape.gradient(y, [w, c], output_gradients=seed),
            tape.gradient(y, w, output_gradients=[seed]),
            tape.jacobian(y, w),
        ]

    for ours, theirs in zip(results(al), results(tf), strict=True):
        np.testing.assert_allclose(ours, theirs)


def test_rows_that_were_gathered_get_a_sparse_gradient(tf):
    table = tf.Variable([1.0, 2.0])
    with tf.GradientTape() as tape:
        row = tf.gather(table, [1])
    assert isinstance(tape.gradient(row, table), tf.IndexedSlices)


def test_the_unused_branch_of_where_gives_nan_for_a_power_but_not_for_sqrt(tf):
    x = tf.Variable(-4.0)
    with tf.GradientTape(persistent=True) as tape:
        root, power = tf.where(x > 0, tf.sqrt(x), 0), tf.where(x > 0, x**0.5, 0)
    assert tape.gradient(root, x) == 0 and math.isnan(tape.gradient(power, x))


def test_mistakes_that_raise_here_pass_in_silence(tf):
    x, c = tf.Variable([1.0, 2.0]), tf.constant(3.0)

    @tf.custom_gradient
    def times_c(x):
        return x * c, lambda g: g * c

    with tf.GradientTape(persistent=True) as tape:
        tape.watch(c)
        through_float, closed_over, square = x * float(c), times_c(x + 0), x * x
    assert tape.gradient(through_float, c) is None
    assert tape.gradient(closed_over, c) is None
    assert tape.gradient(square, x, output_gradients=tf.ones(1)).numpy().tolist() == [2, 4]


@pytest.mark.parametrize("bad", [0.0, -1.0])
def test_check_numerics_stops_at_inf_and_at_nan(tf, bad):
    tf.debugging.enable_check_numerics()
    try:
        with pytest.raises(tf.errors.InvalidArgumentError, match="Infinity or NaN"):
            tf.math.log(bad)
    finally:
        tf.debugging.disable_check_numerics()


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_function_keeps_the_value_from_the_first_trace(tf, jit_compile):
    rate = 2.0
    f = tf.function(lambda x: x * rate, jit_compile=jit_compile, autograph=False)
    assert f(tf.ones(())) == 2
    rate = 3.0
    assert f(tf.ones(())) == 2


def test_the_shape_of_a_draw_comes_first(tf):
    assert tf.random.normal((2, 3), 5).shape == al.random.normal((2, 3), 5).shape


def test_datasets_agree(tf):
    def batches(kind):
        rows = kind.from_tensor_slices(np.arange(7)).map(lambda x: [x, 2 * x])
        found = list(rows.skip(1).repeat(2).batch(5).take(3).as_numpy_iterator())
        return [(type(batch), np.array(batch).tolist()) for batch in found]

    assert batches(data.Dataset) == batches(tf.data.Dataset)


def test_keras_2_takes_unscaled_gradients_and_applies_an_overflow_at_a_fixed_scale(tf, library):
    keras, w = library("tf_keras"), tf.Variable(0.0)
    optimizer = keras.mixed_precision.LossScaleOptimizer(
        keras.optimizers.SGD(1.0), dynamic=False, initial_scale=8
    )
    optimizer.apply_gradients([(tf.constant(1.0), w)])
    assert w == -1
    optimizer.apply_gradients([(tf.constant(math.inf), w)])
    assert w == -math.inf
    half = tf.ones((), "float16")
    assert optimizer.get_scaled_loss(half).dtype == tf.float16
    assert optimizer.get_unscaled_gradients([half])[0].dtype == tf.float16


ON_TENSORFLOW = """
import math, keras, tensorflow as tf

two = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
replica = tf.distribute.get_replica_context

def own(*values):
    return tf.gather(values, replica().replica_id_in_sync_group)

def run(step):
    return strategy.experimental_local_results(strategy.run(step))

with strategy.scope():
    w, mean = keras.Variable(0.0), tf.Variable(0.0, aggregation=tf.VariableAggregation.MEAN)
    plain = keras.optimizers.SGD(1.0)
    scaled = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(1.0), 8.0)
    plain.build([w]), scaled.build([w])
    norms = [keras.layers.BatchNormalization(synchronized=on) for on in (False, True)]
    for norm in norms:
        norm.build((None, 1))

assert run(lambda: replica().all_reduce("sum", own(1.0, 2.0))) == (3, 3)
run(lambda: mean.assign(own(1.0, 2.0)))
assert mean.numpy() == 1.5
run(lambda: plain.apply([own(1.0, 2.0)], [w]))
assert w.numpy() == -3
run(lambda: scaled.apply([own(math.inf, 8.0)], [w]))
assert w.numpy() == -3 and scaled.dynamic_scale.numpy() == 4
run(lambda: scaled.apply([own(8.0, math.inf)], [w]))
assert w.numpy() == -math.inf  # It asks only the first replica whether its gradients are finite.
alone, together = (run(lambda: norm(own(1.0, 3.0)[None, None], training=True)) for norm in norms)
assert alone == (0, 0) and together[0] < -0.9 and together[1] > 0.9

shards = next(iter(strategy.experimental_distribute_dataset(tf.data.Dataset.range(4).batch(4))))
assert [shard.numpy().tolist() for shard in shards.values] == [[0, 1], [2, 3]]

model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
one = tf.ones((1, 1))
model.train_on_batch(one, 9 * one)
model.trainable, before = False, model(one)
model.train_on_batch(one, 9 * one)
assert model(one) != before  # With no new `compile`, the frozen model still trains.
"""


def test_keras_on_tensorflow(tf, keras):
    environment = os.environ | {"KERAS_BACKEND": "tensorflow"}
    subprocess.run([sys.executable, "-c", ON_TENSORFLOW], env=environment, check=True)
