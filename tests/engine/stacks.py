"""Six transforms that each turn a scalar function into another, so that they can be stacked."""

import autograd_lab as al
import autograd_lab.numpy as anp


def tape(f):
    def derivative(x):
        x = al.identity(x)
        with al.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        return tape.gradient(y, x, unconnected_gradients="zero")

    return derivative


def jvp(f):
    return lambda x: al.jvp(f, (x,), (anp.ones_like(x),))[1]


def vmap(f):
    return lambda x: al.vmap(f)(anp.stack([-x / 2, x]))[1]


TRANSFORMS = {
    "grad": al.grad,
    "tape": tape,
    "jvp": jvp,
    "vmap": vmap,
    "jit": al.jit,
    "remat": al.remat,
}


def stacked(names, f):
    """`f` under the transforms, the first outermost, and the order of the derivative."""
    for name in reversed(names):
        f = TRANSFORMS[name](f)
    return f, sum(name in ("grad", "tape", "jvp") for name in names)
