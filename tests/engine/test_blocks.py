"""The object that a `with` statement takes can be kept, and entered again."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import autograd_lab as al
from autograd_lab import distribute, precision
from autograd_lab.engine.context import AGGREGATION, OBSERVERS

ONES = [[1.0]]
STRATEGY = distribute.MirroredStrategy(2)
BLOCKS = {
    "autocast": (
        lambda: precision.autocast("float16"),
        lambda: (al.constant(ONES) @ al.constant(ONES)).dtype == "float16",
    ),
    "policy_scope": (
        lambda: precision.policy_scope("float16"),
        lambda: precision.global_policy().name == "float16",
    ),
    "strategy.scope": (STRATEGY.scope, lambda: distribute.get_strategy() is STRATEGY),
    "aggregation": (lambda: al.aggregation(2, 0), lambda: AGGREGATION.value == (2, 0)),
    "op_callback": (lambda: al.op_callback(id), lambda: bool(OBSERVERS.value)),
}
every_block = pytest.mark.parametrize(("make", "is_on"), BLOCKS.values(), ids=list(BLOCKS))


@every_block
def test_one_object_works_twice_and_inside_itself(make, is_on):
    block = make()
    for _ in range(2):
        with block:
            with pytest.raises(KeyError), block:
                raise KeyError
            assert is_on()
        assert not is_on()


@every_block
def test_one_object_serves_two_threads_and_as_a_decorator(make, is_on):
    block = make()
    with ThreadPoolExecutor(1) as pool:
        with block:
            pool.submit(block.__enter__).result()
        assert not is_on() and pool.submit(is_on).result()
        pool.submit(block.__exit__, None, None, None).result()
        assert not pool.submit(is_on).result()
    assert block(is_on)() and not is_on()


def test_each_use_of_a_policy_scope_gets_a_loss_scale_of_its_own():
    block = precision.policy_scope("mixed_float16")
    with block as first, block as second:
        assert first.loss_scale is not second.loss_scale


def test_a_tape_can_pause_twice_with_one_object():
    x = al.Variable(2.0)
    with al.GradientTape() as tape:
        pause, y = tape.stop_recording(), x * 1
        for _ in range(2):
            with pause:
                square = x * x
            y = y * square
    assert tape.gradient(y, x).item() == 16
