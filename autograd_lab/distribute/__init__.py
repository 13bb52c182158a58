"""Data-parallel training: the same function on several replicas, which share their Variables."""

from autograd_lab.distribute.mpi import MPIStrategy
from autograd_lab.distribute.rendezvous import ReplicaError
from autograd_lab.distribute.replica import ReplicaContext, get_replica_context
from autograd_lab.distribute.strategy import Strategy, get_strategy
from autograd_lab.distribute.threads import MirroredStrategy
from autograd_lab.distribute.values import PerReplica

__all__ = [
    "MPIStrategy",
    "MirroredStrategy",
    "PerReplica",
    "ReplicaContext",
    "ReplicaError",
    "Strategy",
    "get_replica_context",
    "get_strategy",
]
