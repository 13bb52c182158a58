"""The random numbers of a training run, kept with the model so that a saved run can go on."""

import contextlib
from collections.abc import Iterator

import numpy as np

from autograd_lab import random
from autograd_lab.distribute.strategy import Strategy


class RandomStream:
    """While `fit` runs, `autograd_lab.random` draws from this stream: for shuffling, for dropout
    and in the user's own layers. Other threads are not affected. Its seed is drawn from the global
    stream on first use.
    """

    def __init__(self, state: np.ndarray | None = None) -> None:
        self.array, self._in_use = state, False

    @property
    def state(self) -> np.ndarray:
        if self.array is None:
            self.array = np.array([random._default._draw_seed(), 0], np.uint64)
        return self.array

    @contextlib.contextmanager
    def in_use(self, strategy: Strategy) -> Iterator[None]:
        self.array = strategy.broadcast(self.state)  # All processes must shuffle alike.
        was_in_use = self._in_use
        try:
            self._in_use = True
            with random._STREAM.using(self):
                yield
        finally:
            self._in_use = was_in_use
