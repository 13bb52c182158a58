"""Lets one test run on threads and, when `test_mpi.py` starts it again, under mpiexec."""

import os

import numpy as np

import autograd_lab as al
from autograd_lab import distribute

UNDER_MPI = "AUTOGRAD_LAB_TEST_MPI"


def two_replicas():
    if os.environ.get(UNDER_MPI):
        return distribute.MPIStrategy(timeout=120)
    return distribute.MirroredStrategy(2, timeout=120)


def replica_id():
    return distribute.get_replica_context().replica_id_in_sync_group


def on_each(strategy, value):
    """Every replica's `value` as a list, even where the replicas are in other processes."""
    gather = distribute.ReplicaContext.all_gather
    gathered = strategy.run(lambda x: gather(distribute.get_replica_context(), x), (value,))
    return np.asarray(strategy.local_results(gathered)[0]).tolist()


class Mode:
    """Runs a function eagerly or jitted, alone or on two replicas."""

    NAMES = ("eager", "jit", "replicas", "replicas_jit")

    def __init__(self, name):
        self.strategy = two_replicas() if "replicas" in name else distribute.get_strategy()
        self.count = self.strategy.num_replicas_in_sync
        self.wrap = al.jit if "jit" in name else lambda fn: fn

    def results(self, fn, *args):
        """One result for each replica in this process."""
        return self.strategy.local_results(self.strategy.run(self.wrap(fn), args))

    def check(self, fn, expected, rtol=0.0):
        for result in self.results(fn):
            assert_nest(result, expected, rtol)


def assert_nest(actual, expected, rtol=0.0):
    if expected is None:
        assert actual is None
    elif isinstance(actual, tuple | list):
        assert type(actual) is type(expected)
        for pair in zip(actual, expected, strict=True):
            assert_nest(*pair, rtol)
    else:
        assert actual.shape == np.shape(expected)
        np.testing.assert_allclose(np.asarray(actual).astype(float), expected, rtol=rtol)
