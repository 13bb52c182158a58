import functools
import inspect
import math

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import precision

pytestmark = pytest.mark.slow


def test_the_transforms_agree(jax):
    x, v = np.float32([0.5, 2]), np.float32([1, -3])

    def results(m, numpy, control, jacobians):
        def f(x):
            return (numpy.sin(x) * control.stop_gradient(x) * x[0]).at[1].add(x[0])

        return [
            m.jit(m.grad(lambda x: m.remat(f)(x).sum()))(x),
            m.jvp(f, (x,), (v,))[1],
            m.vjp(f, x)[1](v)[0],
            m.hessian(lambda x: f(x).sum())(x),
            m.vmap(f)(np.stack([x, v])),
            *(jacobian(f)(x) for jacobian in jacobians),
            *control.scan(lambda total, x: (total + x, total), x[0], v),
            control.cond(x[0] > 1, numpy.sin, numpy.cos, x),
            control.while_loop(lambda x: x < 9, lambda x: 2 * x, x[0]),
        ]

    ours = results(al, anp, al, [al.jacobian, functools.partial(al.jacobian, mode="forward")])
    theirs = results(jax, jax.numpy, jax.lax, [jax.jacrev, jax.jacfwd])
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine, other, atol=1e-5)


def test_a_pullback_can_be_called_again_and_gives_dense_zeros(jax):
    _, pullback = jax.vjp(lambda table, unused: table[1], np.ones(3, "float32"), 1.0)
    for _ in range(2):
        table, unused = pullback(np.float32(1))
        assert table.tolist() == [0, 1, 0] and unused == 0


def test_float64_is_narrowed_and_an_int_is_refused(jax):
    assert jax.numpy.array(np.ones(1)).dtype == np.float32
    with pytest.raises(TypeError, match="int32"):
        jax.grad(lambda x: x * 1.0)(3)


def test_an_index_out_of_range(jax):
    x = jax.numpy.arange(3.0)
    assert x[5] == 2
    assert x.at[5].set(9).tolist() == [0, 1, 2]
    assert math.isnan(jax.numpy.take(x, 5))


def test_the_unused_branch_of_where_gives_nan(jax):
    jnp = jax.numpy
    assert math.isnan(jax.grad(lambda x: jnp.where(x > 0, jnp.sqrt(x), 0))(-4.0))


def test_debug_nans_lets_inf_pass(jax):
    with jax.debug_nans(True):
        assert jax.numpy.log(0.0) == -math.inf
        with pytest.raises(FloatingPointError):
            jax.numpy.log(-1.0)
    with jax.debug_infs(True), pytest.raises(FloatingPointError):
        jax.numpy.exp(100.0)


def test_jit_keeps_the_value_from_the_first_trace(jax):
    rate = 2.0
    f = jax.jit(lambda x: x * rate)
    assert f(1.0) == 2
    rate = 3.0
    assert f(1.0) == 2


def test_control_flow_is_traced_even_outside_jit(jax):
    def doubled(x):
        assert isinstance(x, jax.core.Tracer)
        return 2 * x

    with pytest.raises(ValueError, match="Reverse-mode"):
        jax.grad(lambda x: jax.lax.while_loop(lambda x: x < 9, doubled, x))(1.0)


def test_a_symmetric_matrix_gets_a_symmetric_gradient(jax):
    a = np.float32([[2, 0.5], [0.5, 1]])
    for f in (lambda m, a: m.linalg.cholesky(a).sum()), (lambda m, a: m.linalg.eigh(a)[0][0]):
        g = al.grad(functools.partial(f, anp))(a).numpy()
        np.testing.assert_allclose(
            jax.grad(functools.partial(f, jax.numpy))(a), (g + g.T) / 2, 1e-5
        )


def test_reduce_precision_is_quantize_without_subnormals(jax):
    x = np.float32([1.3, 100, 1000, 2**-6, 2**-7])
    ours = precision.quantize(x, precision.Format(4, 1)).numpy().tolist()
    assert ours == [1.5, 96, math.inf, 2**-6, 2**-7]
    assert jax.lax.reduce_precision(x, 4, 1).tolist() == [*ours[:-1], 0]


def test_float8_overflows_to_nan(jax):
    assert math.isnan(jax.numpy.float32(1000).astype(jax.numpy.float8_e4m3fn))


def test_replicas_sum_and_know_their_number(jax):
    def step(x):
        return jax.lax.psum(x, "batch") + jax.lax.axis_index("batch")

    assert jax.pmap(step, "batch")(np.float32([1, 2])).tolist() == [3, 4]


def test_flax_keeps_master_weights_unless_told(jax, library):
    dense, bfloat16, x = library("flax.linen").Dense, jax.numpy.bfloat16, np.ones((1, 2), "float32")
    for options, stored in ({}, np.float32), ({"param_dtype": bfloat16}, bfloat16):
        y, made = dense(3, dtype=bfloat16, **options).init_with_output(jax.random.key(0), x)
        assert (y.dtype, made["params"]["kernel"].dtype) == (bfloat16, stored)
    assert library("flax.training.dynamic_scale").DynamicScale().growth_interval == 2000


def test_jmp_has_our_rule(jax, library):
    jmp = library("jmp")
    assert inspect.signature(jmp.DynamicLossScale).parameters["period"].default == 2000
    theirs = jmp.DynamicLossScale(loss_scale=jax.numpy.float32(4), period=2)
    ours = precision.DynamicLossScale(4, 2)
    for slope in 1.0, 1.0, 1.0, math.inf, 1.0, 1.0, *[math.inf] * 4:
        gradient = theirs.unscale(theirs.scale(jax.numpy.float32(slope)))
        theirs = theirs.adjust(jmp.all_finite(gradient))
        ours.update([slope])
        assert gradient == slope and theirs.loss_scale == ours().item()
