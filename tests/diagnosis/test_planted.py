"""One fault, planted in a random healthy program, is found on its line and cured by its edits."""

import random

import numpy as np
import pytest

from tests.diagnosis.scripts import apply, diagnosed, write

HEALTHY = [
    "h = anp.tanh(h @ w[{i}].astype(DTYPE))",
    "h = h + nn.gelu(h @ w[{i}].astype(DTYPE)) / 2",
    "h = nn.softplus(h @ w[{i}].astype(DTYPE)) - 0.5",
    "h = h * nn.sigmoid(h @ w[{i}].astype(DTYPE)) * 2",
    "h = h + nn.softmax(h @ h.T / 16) @ h @ w[{i}].astype(DTYPE) / 2",
    "h = (h - h.mean(-1, keepdims=True)) @ w[{i}].astype(DTYPE)",
]
FAULTS = {
    "float16": [
        ("overflow", "h = h / anp.sqrt(anp.mean((h * 900) ** 2, -1, keepdims=True)) * 900"),
        ("overflow", "h = anp.log(anp.exp(h + 12) + 1) - 12"),
        ("overflow", "h = anp.clip(h * 400 * 400, -65504, 65504) / 400 / 400"),
        ("underflow", "h = h * 1e-4 * 1e-4 * 1e4 * 1e4"),
        ("lost_precision", "h = (h + 3000) - 3000"),
        ("lost_precision", "h = anp.log(1 + h * 4e-4) * 2500"),
        ("lost_precision", "h = h * anp.cos(anp.arange(5000, 5016).astype(DTYPE))"),
    ],
    "bfloat16": [
        ("lost_precision", "h = (h + 300) - 300"),
        ("lost_precision", "h = anp.log(1 + h * 4e-3) * 250"),
        ("lost_precision", "h = (anp.exp(h / 300) - 1) * 300"),
        ("lost_precision", "h = h * anp.cos(anp.arange(1000, 1016).astype(DTYPE))"),
        ("lost_precision", "h = h * (1 - nn.sigmoid(h / 8 + 6)) * 400"),
    ],
}
FOR_BOTH = [
    ("nan", "h = anp.where(h > 0, anp.sqrt(h), h)"),
    ("disconnected", "h = al.stop_gradient(h)"),
    ("disconnected", "h = anp.round(h * 8) / 8"),
]
SCRIPT = """
DTYPE = "{dtype}"
w = [al.Variable(rng.normal(size=(16, 16)) / 4, "float32") for _ in range(8)]
x, y = rng.normal(size=(2, 8, 16)).astype("f")
def loss():
    h = al.cast(x, DTYPE)
    {lines}
    return anp.mean((h.astype("float32") - y) ** 2)
subject, options = (loss,), dict(loss_scale=16)
"""


@pytest.mark.parametrize(
    "seed", [*range(40), *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(40, 400)]]
)
def test_a_planted_fault_is_found_on_its_line(seed, tmp_path):
    rng = random.Random(seed)
    dtype = rng.choice(list(FAULTS))
    lines = [rng.choice(HEALTHY).format(i=i) for i in range(rng.randint(2, 6))]

    def script(name):
        return write(tmp_path / name, SCRIPT.format(dtype=dtype, lines="\n    ".join(lines)))

    assert not diagnosed(script("healthy.py")).findings
    kind, fault = rng.choice(FAULTS[dtype] + FOR_BOTH)
    lines.insert(rng.randint(1, len(lines)), fault)
    report = diagnosed(path := script("broken.py"))
    assert [(x.kind, x.source) for x in report.findings] == [(kind, fault)], report

    (finding,) = report.findings
    assert finding.edits, report
    apply(finding.edits)
    after = diagnosed(path)
    assert not after.findings, path.read_text()
    if kind in ("overflow", "underflow"):  # Then the trial's figure is the largest of all errors.
        assert np.isclose(finding.trial.after, max(after.errors.values()), rtol=1e-3, atol=1e-6)
