import json
import threading

import ml_dtypes
import numpy as np
import pytest

import autograd_lab as al
from autograd_lab import nn, precision
from autograd_lab.precision import DynamicLossScale, FixedLossScale, Format, Policy


@pytest.mark.parametrize(
    ("name", "compute", "variable"),
    [
        ("float32", np.float32, np.float32),
        (np.float64, np.float64, np.float64),
        ("float16", np.float16, np.float16),
        ("bfloat16", ml_dtypes.bfloat16, ml_dtypes.bfloat16),
        ("mixed_float16", np.float16, np.float32),
        ("mixed_bfloat16", ml_dtypes.bfloat16, np.float32),
        ("mixed_float8", ml_dtypes.bfloat16, np.float32),
        ("infer_float32_vars", None, np.float32),
        (Format(4, 5), Format(4, 5), np.float32),
    ],
)
def test_each_policys_dtypes_and_scale_survive_a_config(name, compute, variable):
    made = Policy(name)
    for policy in made, Policy.from_config(json.loads(json.dumps(made.get_config()))):
        assert (policy.compute_dtype, policy.variable_dtype) == (compute, variable)
        scaled = name == "mixed_float16"
        assert type(policy.loss_scale) is (DynamicLossScale if scaled else type(None))


def test_the_loss_scale_can_be_chosen():
    scale = DynamicLossScale(4)
    assert Policy("mixed_float16", loss_scale=None).loss_scale is None
    assert Policy("float32", loss_scale=scale).loss_scale is scale
    assert isinstance(Policy("float32", loss_scale=8).loss_scale, FixedLossScale)
    with pytest.raises(ValueError, match='a number, "dynamic" or a LossScale'):
        Policy("float32", loss_scale="dinamic")


@pytest.mark.parametrize(
    "name", ["int32", "mixed_float32", "mixed", "mixed_", "fp16", "", None, 16]
)
def test_an_unknown_policy_lists_the_known_ones(name):
    with pytest.raises(ValueError, match="mixed_float16"):
        Policy(name)


def test_scopes_nest_and_end_even_on_an_error():
    with precision.policy_scope("mixed_float16") as outer:
        with pytest.raises(KeyError), precision.policy_scope("float64"):
            assert precision.global_policy().name == "float64"
            raise KeyError
        assert precision.global_policy() is outer
    assert precision.global_policy().name == "float32"


def test_the_global_policy_reaches_other_threads_and_a_scope_does_not():
    seen = []
    precision.set_global_policy("mixed_bfloat16")
    try:
        with precision.policy_scope("float64"):
            thread = threading.Thread(target=lambda: seen.append(precision.global_policy().name))
            thread.start()
            thread.join()
    finally:
        precision.set_global_policy(None)
    assert seen == ["mixed_bfloat16"]
    assert precision.global_policy().name == "float32"


def test_jit_follows_the_policy():
    cast = al.jit(lambda x: al.cast(x, precision.global_policy().compute_dtype))
    assert cast(1.0).dtype == np.float32
    with precision.policy_scope("mixed_float16"):
        assert cast(1.0).dtype == np.float16
    precision.set_global_policy("float64")
    try:
        assert cast(1.0).dtype == np.float64
    finally:
        precision.set_global_policy(None)


class Counting(nn.Layer):
    def build(self, shape):
        self.total = self.add_weight("total", initializer="ones")

    def call(self, x):
        self.total.assign_add(2**-20)
        return x * self.total


def test_a_weight_reads_narrow_and_is_updated_wide():
    layer = Counting(dtype="mixed_float16")
    with al.GradientTape() as tape:
        y = layer(al.constant([3.0]))
    gradient = tape.gradient(y, layer.total)
    assert (y.dtype, y.item()) == (np.float16, 3)
    assert (layer.total.dtype, layer.total.item()) == (np.float32, 1 + 2**-20)
    assert (gradient.dtype, gradient.item()) == (np.float32, 3)


@pytest.mark.parametrize("jitted", [False, True])
def test_a_format_is_a_compute_type_in_both_passes(jitted):
    """float8_e5m2's layout is a reference for the path that any Format takes."""
    x = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
    for format, reference in (Format(3, 4), "float8_e3m4"), (Format(5, 2), "float8_e5m2"):

        def rounded(values, reference=reference):
            return values.astype(getattr(ml_dtypes, reference)).astype(np.float32)

        layer = nn.Dense(2, use_bias=False, dtype=Policy(format))
        layer(x)

        def step(layer=layer):
            with al.GradientTape() as tape:
                y = layer(x)
            return al.cast(y, "float32"), tape.gradient(y, layer.kernel)

        y, gradient = al.jit(step)() if jitted else step()
        np.testing.assert_array_equal(y, rounded(rounded(x) @ rounded(layer.kernel.numpy())))
        np.testing.assert_array_equal(gradient, rounded(rounded(x).T @ np.ones((4, 2), "f")))
