"""The random numbers of a training run, kept with the model so that a saved run can go on."""

import contextlib
from collections.abc import Iterator

import numpy as np

from autograd_lab import random
from autograd_lab.distribute.strategy import Strategy


class RandomStream:
    """While `fit` runs, `autograd_lab.random` draws from this stream: for shuffling, for dropout
    and in the user's own layers. Its seed is drawn from the global stream on first use.
    """

    def __init__(self, state: np.ndarray | None = None) -> None:
        self._state, self._in_use = state, False

    @property
    def state(self) -> np.ndarray:
        if self._in_use:
            return random._default._state.array
        if self._state is None:
            self._state = np.array([random._default._draw_seed(), 0], np.uint64)
        return self._state

    @contextlib.contextmanager
    def in_use(self, strategy: Strategy) -> Iterator[None]:
        variable = random._default._state
        own = strategy.broadcast(self.state)  # All processes must shuffle alike.
        outer, was_in_use = variable.array, self._in_use
        try:
            variable.array, self._in_use = own, True
            yield
        finally:
            self._state, variable.array, self._in_use = variable.array, outer, was_in_use
