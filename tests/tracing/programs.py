"""Small traced programs that the tests here and in the browser share."""

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import distribute, nn, precision

HOSTILE_NAMES = [
    "<img src=x onerror=alert(1)>",
    "</script><b id=bold>x</b>",
    'it\'s "quoted" \\N &amp;',
    "two\nlines",
    "$x^2$ and $\\frac{",
    "{{module}} ${x}",
]


def diamond():
    """h = 0.5 is used twice. The steps are: start, 4 forward, seed, 2 rules, sum, 2 rules, end."""
    x, w, b = al.Variable(2.0), al.Variable(-0.5), al.Variable(1.5)
    with al.trace() as trace:
        h = x * w + b
        a = anp.tanh(h)
        loss = a * h  # noqa: F841
    return trace


def network(scale=2**21):
    """Three layers in mixed_float16. At this scale the first attempts overflow."""
    al.random.seed(0)
    rng = np.random.default_rng(0)
    images, labels = rng.random((32, 64), np.float32), rng.integers(10, size=32)
    with precision.policy_scope("mixed_float16"):
        layers = [nn.Dense(size, "relu", name=name) for size, name in [(64, "one"), (32, "two")]]
        model = nn.Sequential([nn.Input((64,)), *layers, nn.Dense(10, name="three")], name="model")
    cross_entropy = nn.losses.SparseCategoricalCrossentropy(from_logits=True)
    with al.trace() as trace:
        with precision.LossScaleGradientTape(precision.DynamicLossScale(scale)) as tape:
            loss = cross_entropy(labels, model(images))
        tape.gradient(loss, model.trainable_variables)
    return trace


def recurrence(rounds, size=None, **limits):
    """Three ops a round, on scalars or on vectors of this size."""
    w, h = al.Variable(0.9), al.constant(1.0 if size is None else np.linspace(-1, 1, size))
    with al.trace(**limits) as trace:
        for _ in range(rounds):
            h = anp.tanh(h * w + 0.1)
        if size:
            h.sum()
    return trace


def second_derivative():
    x = al.Variable(3.0)
    with al.trace() as trace:
        with al.GradientTape() as outer:
            with al.GradientTape() as inner:
                y = x * x * x
            slope = inner.gradient(y, x)
        outer.gradient(slope, x)
    return trace


def two_replicas():
    """Replica 1's gradient is 6 × 2**14, which float16 cannot hold. Half of that fits."""
    strategy = distribute.MirroredStrategy(2)
    with strategy.scope():
        w, loss_scale = al.Variable(1.0, name="w"), precision.DynamicLossScale(2**14)

    def step():
        x = al.constant(
            1 + 5 * distribute.get_replica_context().replica_id_in_sync_group, "float16"
        )
        with precision.LossScaleGradientTape(loss_scale) as tape:
            y = al.cast(w, "float16") * x
            loss = al.cast(y, "float32")
        return tape.gradient(loss, w)

    with al.trace() as trace:
        strategy.run(step)
    return trace


def named(names):
    """Each name is a Variable's, and that of a layer which holds two ops."""
    variables = [al.Variable(1.0 + i, name=name) for i, name in enumerate(names)]
    layers = [nn.Lambda(lambda x: anp.sin(x) * 2, name=name) for name in names]
    with al.trace() as trace:
        al.add_n([layer(v * 3) for layer, v in zip(layers, variables, strict=True)])
    return trace


def tangle(seed, size=25):
    """A random graph with fan-outs, inside nested calls and loops."""
    rng = np.random.default_rng(seed)
    values = [al.Variable(x, name=f"v{i}") for i, x in enumerate(rng.uniform(0.5, 1.5, 3))]

    def grow(depth):
        for _ in range(rng.integers(2, 4)):
            a, b = (values[i] for i in rng.integers(len(values), size=2))
            if depth < 2 and len(values) < size and rng.random() < 0.4:
                grow(depth + 1)
            else:
                values.append(anp.sin(a) if rng.random() < 0.3 else a * b)

    with al.trace() as trace:
        while len(values) < size:
            grow(0)
        al.add_n(values[-6:])
    return trace


def fitted(steps=4, **options):
    """`fit`, for this many batches."""
    rng = np.random.default_rng(0)
    layers = [nn.Input((3,)), nn.Dense(4, "relu", name="hidden"), nn.Dense(1, name="top")]
    model = nn.Sequential(layers, name="model")
    model.compile("adam", "mse", **options)
    x, y = rng.random((8 * steps, 3), np.float32), rng.random((8 * steps, 1), np.float32)
    with al.trace() as trace:
        model.fit(x, y, batch_size=8, verbose=0)
    return trace


def masked_attention(mask_with, size=1.0, scale=1):
    """Causal attention in float16. A large `size` overflows forward, and a large `scale` back."""
    q = al.Variable(np.abs(np.random.default_rng(0).normal(size=(4, 3))) * size, "float16")
    future = np.triu(np.ones((4, 4), bool), 1)
    with al.trace() as trace:
        with precision.LossScaleGradientTape(precision.FixedLossScale(scale)) as tape:
            mask = al.cast(np.float32(-1e9) * future, "float16")
            scores = q @ q.T
            weights = nn.softmax(mask_with(scores, mask, future))
            loss = ((weights @ q) * 4).astype("float32").sum()
        tape.gradient(loss, q)
    return trace
