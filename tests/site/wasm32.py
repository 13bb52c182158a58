"""Runs in Pyodide. Its NumPy has 32-bit integers, no BLAS, and another C library."""

import gc

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, precision

assert np.array(1).dtype == np.int32

x = al.constant([3.0, 1.0, 3.0])
whole_numbers = [
    *(al.constant(1), al.constant([1]), al.Variable(1), x.astype(int), x.astype("int")),
    *(anp.arange(1, 3), anp.indices((2,)), anp.full(2, 1), anp.count_nonzero(x), (x > 0).sum()),
    *(x.argmax(), x.argmin(), x.argsort(), al.jit(anp.argsort)(x), anp.argwhere(x)),
    *(*anp.nonzero(x), *anp.unique(x, True, True, True)[1:], anp.searchsorted(x, x)),
    *(*anp.tril_indices(2), *anp.triu_indices(2), *anp.diag_indices(2)),
]
for number in whole_numbers:
    assert number.dtype == np.int64
    large = (number * 2**20 + 2**20) * 2**20
    assert np.ravel(large).tolist() == [(n + 1) * 2**40 for n in np.ravel(number).tolist()]

written = al.grad(lambda rows: anp.zeros(2).at[[0, 0, 1]].set(rows).sum())(x)
assert written.tolist() == [0, 1, 1]

for dtype in "float16", "bfloat16", "float8_e5m2":
    for size in range(1, 50):  # `frexp` leaves the exponent of inf as it found that memory.
        np.full(2 * size, 2**20, np.int32)
        rounded = al.constant(np.full(2 * size, np.inf)).astype(dtype)
        assert anp.all(rounded == np.inf)
infinite = al.constant(np.full((8, 8), np.inf), "float16")
assert anp.all(precision.tensor_core_matmul(infinite, infinite) == np.inf)

tenths = anp.full((32, 20_000), 0.1)
np.testing.assert_allclose(tenths @ tenths.T, 200, rtol=1e-5)

# WebAssembly has no floating-point flags, so trouble must be found from the values.
w = al.Variable([1.0], "float16")
scale = precision.DynamicLossScale(2.0**15)
with precision.LossScaleGradientTape(scale) as tape:
    loss = anp.sum(w * 100)
assert tape.gradient(loss, w).item() == 100
assert scale().item() == 2**9
tiny = al.diagnose(lambda w: anp.sum(w * 1e-4 + 1) * 1e-4, al.constant([1.0], "float16"))
assert tiny.findings[0].kind == "underflow"

with precision.policy_scope("mixed_bfloat16"):
    model = nn.Sequential([nn.Embedding(4, 2), nn.Dense(4)])
model.compile(
    al.optimizers.Adam(0.1), nn.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"]
)
ids = np.arange(4).repeat(8)
model.fit(ids, ids, epochs=15, batch_size=8, verbose=0)
assert model.evaluate(ids, ids, verbose=0)[1] == 1

with al.trace() as long_trace:
    y = al.Variable(1.0)
    for _ in range(5000):
        y = y + 1
long_trace.to_html()
del long_trace, y  # Freed recursively, its nodes would overflow the stack and end Pyodide.
gc.collect()

for missing, action in [
    ("threads", al.distribute.MirroredStrategy),
    ('micropip.install("ml_dtypes")', x.astype("bfloat16").numpy),
    ('micropip.install("matplotlib")', model.history.figure),
    ('micropip.install("safetensors")', lambda: model.save("/tmp/model.safetensors")),
    ('micropip.install("safetensors")', lambda: nn.load_model(__file__)),
    ('micropip.install("safetensors")', lambda: model.load_weights(__file__)),
]:
    try:
        action()
    except (RuntimeError, ImportError) as error:
        assert missing in str(error), error
    else:
        raise AssertionError(f"{missing} was not needed")
print("passed: wasm32")
