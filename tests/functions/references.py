"""Each function of the table beside its reference: NumPy's own, or its definition in NumPy."""

import math
import operator

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn
from autograd_lab.ops import cross_entropy, elementary, gamma, normalization
from tests.functions.vocabulary import polygamma


def _erf(function):
    return np.vectorize(function, otypes=[float])


def _logsumexp(x, axis=None, keepdims=False):
    return np.log(np.sum(np.exp(x), axis, keepdims=keepdims))


def _log_softmax(x, axis=-1):
    return x - _logsumexp(x, axis, keepdims=True)


def _gelu(x, approximate=False):
    if approximate:
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * _erf(math.erfc)(-x / math.sqrt(2))


def _one_hot(indices, num_classes, dtype="float32", axis=-1):
    hot = np.equal.outer(indices, np.arange(num_classes))
    return np.moveaxis(hot, -1, axis).astype(dtype)


def _normalize(x, axis=-1, epsilon=1e-5):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + epsilon)


def _cross_entropy(logits, labels, axis=-1):
    return -np.sum(labels * _log_softmax(logits, axis), axis)


def _assigned(x, index, values):
    x = x.copy()
    x[index] = values
    return x


def _added(x, index, values):
    x = x.copy()
    np.add.at(x, index, values)
    return x


def _lstsq(a, b, rcond=None):
    """NumPy leaves the residuals out where they must be zero, and we do not."""
    solution, _, rank, values = np.linalg.lstsq(a, b, rcond)
    return solution, np.atleast_1d(np.sum((b - a @ solution) ** 2, 0)), int(rank), values


def _average(a, *args, **kwargs):
    """NumPy's own divides by zero on an empty result."""
    return (np.average if a.size else np.mean)(a, *args, **kwargs)


def _partition(a, kth, axis=-1):
    """Any order on either side of element `kth` is right. Ours is the sorted one."""
    return np.sort(a, axis)


def _stable_argsort(a, axis=-1, **options):
    return np.argsort(a, axis, stable=True)


def _gammaln(x):
    return math.inf if x <= 0 and x == np.rint(x) else math.lgamma(x)


def _top_k(x, k, axis=-1):
    indices = np.lexsort([-x.astype(float), ~np.isnan(x)], axis).take(np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


FUNCTIONS = {
    **{name: (getattr(anp, name), getattr(np, name, None)) for name in anp.__all__},
    **{
        f"linalg.{name}": (getattr(anp.linalg, name), getattr(np.linalg, name))
        for name in anp.linalg.__all__
    },
    "empty": (anp.empty, np.zeros),
    "empty_like": (anp.empty_like, np.zeros_like),
    "partition": (anp.partition, _partition),
    "argpartition": (anp.argpartition, lambda a, kth, axis=-1: _stable_argsort(a, axis)),
    "argsort": (anp.argsort, _stable_argsort),
    "average": (anp.average, _average),
    "reciprocal": (anp.reciprocal, lambda x: 1 / x),
    "rsqrt": (anp.rsqrt, lambda x: 1 / np.sqrt(x)),
    "erf": (anp.erf, _erf(math.erf)),
    "erfc": (anp.erfc, _erf(math.erfc)),
    "gammaln": (anp.gammaln, _erf(_gammaln)),
    "digamma": (anp.digamma, lambda x: polygamma(0, x)),
    "top_k": (anp.top_k, _top_k),
    "linalg.lstsq": (anp.linalg.lstsq, _lstsq),
    "x[index]": (operator.getitem, operator.getitem),
    "x.at[index].get": (lambda x, index: x.at[index].get(), operator.getitem),
    "x.at[index].set": (lambda x, index, values: x.at[index].set(values), _assigned),
    "x.at[index].add": (lambda x, index, values: x.at[index].add(values), _added),
    "al.add_n": (al.add_n, lambda xs: sum(xs[1:], xs[0])),
    "al.cast": (al.cast, lambda x, dtype: x.astype(dtype)),
    "al.constant": (al.constant, np.array),
    "al.gather": (al.gather, lambda x, indices, axis=0: np.take(x, indices, axis)),
    "al.identity": (al.identity, np.copy),
    "al.stop_gradient": (al.stop_gradient, np.copy),
    "nn.gelu": (nn.gelu, _gelu),
    "nn.log_sigmoid": (nn.log_sigmoid, lambda x: -np.log1p(np.exp(-x))),
    "nn.log_softmax": (nn.log_softmax, _log_softmax),
    "nn.logsumexp": (nn.logsumexp, _logsumexp),
    "nn.one_hot": (nn.one_hot, _one_hot),
    "nn.relu": (nn.relu, lambda x: np.maximum(x, 0)),
    "nn.sigmoid": (nn.sigmoid, lambda x: (1 + np.tanh(x / 2)) / 2),
    "nn.softmax": (nn.softmax, lambda x, axis=-1: np.exp(_log_softmax(x, axis))),
    "nn.softplus": (nn.softplus, lambda x: np.log1p(np.exp(x))),
    # Not public, but the layers and losses stand on them.
    "ops.polygamma": (gamma.polygamma, polygamma),
    "ops.tanh_backward": (elementary._tanh_backward, lambda g, out: g * (1 - out**2)),
    "ops.normalize": (normalization.normalize, _normalize),
    "ops.softmax_cross_entropy": (cross_entropy.softmax_cross_entropy, _cross_entropy),
    "ops.sparse_softmax_cross_entropy": (
        cross_entropy.sparse_softmax_cross_entropy,
        lambda logits, labels, axis=-1: _cross_entropy(
            logits, _one_hot(labels, logits.shape[axis], axis=axis), axis
        ),
    ),
    "ops.sigmoid_cross_entropy": (
        cross_entropy.sigmoid_cross_entropy,
        lambda x, labels: labels * np.log1p(np.exp(-x)) + (1 - labels) * np.log1p(np.exp(x)),
    ),
}
del FUNCTIONS["linalg"], FUNCTIONS["linalg.LinAlgError"]
