"""Ctrl-C can arrive whenever a function is called, and `__exit__` is a function too."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import autograd_lab as al
import autograd_lab.numpy as anp


def interrupted(job, turn):
    """Runs `job`, interrupting that call of an `__exit__`. Returns whether it came to that."""
    exits = itertools.count(1)

    def interrupt(frame, event, argument):
        if frame.f_code.co_name == "__exit__" and next(exits) == turn:
            raise KeyboardInterrupt

    before = sys.gettrace()
    sys.settrace(interrupt)
    try:
        job()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


@pytest.mark.parametrize("transform", [al.remat, lambda f: al.jit(f, backend="numpy"), al.vmap])
def test_engine_works_after_an_interrupt_on_the_way_out_of_any_block(transform):
    def job():
        slopes = al.vmap(al.grad(al.remat(lambda x: al.cond(x > 0, anp.sin, anp.cos, x))))
        return transform(slopes)(anp.ones((2, 2)) if transform is al.vmap else anp.ones(2))

    def check():
        counter, turns = al.Variable(0), itertools.count(1)
        while interrupted(job, turn := next(turns)):
            assert counter.assign_add(1).item() == turn
        return turn

    with ThreadPoolExecutor(1) as thread:  # A failure must not spoil the other tests' state.
        assert thread.submit(check).result() > 10
