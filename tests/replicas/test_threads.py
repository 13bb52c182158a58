import signal
import sys
import threading
import time

import pytest

import autograd_lab as al
from autograd_lab import distribute
from autograd_lab.distribute import MirroredStrategy, PerReplica, ReplicaError
from tests.replicas import digits
from tests.replicas.support import replica_id


def replica_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("replica")]


def test_the_default_strategy_is_one_replica():
    strategy, context = distribute.get_strategy(), distribute.get_replica_context()
    assert (strategy.num_replicas_in_sync, context.replica_id_in_sync_group) == (1, 0)
    assert strategy.local_results(strategy.run(context.all_reduce, ("mean", 3.0))) == (3,)


def test_replicas_take_turns_in_order():
    order = []

    def step(name):
        order.append(name)
        distribute.get_replica_context().all_reduce("sum", 1)
        order.append(name.upper())

    MirroredStrategy(3).run(step, (PerReplica("abc"),))
    assert "".join(order) == "abcABC"
    assert not replica_threads()


@pytest.mark.parametrize("rows", [digits.UNEVEN_LAST_BATCH, digits.TINY_LAST_BATCH])
@pytest.mark.parametrize("count", [1, 3])
def test_digits_train_alike_on_any_number_of_replicas(count, rows):
    digits.assert_same(digits.train(MirroredStrategy(count), rows), digits.train(None, rows))


def test_the_odd_one_out_is_named_apart_from_the_rest():
    def step():
        return replica_id() == 2 or distribute.get_replica_context().all_reduce("sum", 1.0)

    message = r"(?s)each of replicas 0, 1 and 3 all-reduces float32\[\]\n.*replica 2 returned"
    with pytest.raises(ReplicaError, match=message):
        MirroredStrategy(4).run(step)


def test_a_replica_in_an_endless_loop_is_named_and_stopped():
    def step():
        while replica_id() == 1:
            time.sleep(0.01)

    with pytest.raises(ReplicaError, match="for replica 1"):
        MirroredStrategy(2, timeout=1).run(step)
    assert not replica_threads()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send a signal to a thread")
def test_ctrl_c_stops_every_replica_before_it_assigns():
    strategy, v = MirroredStrategy(2), al.Variable(0.0)

    def step():
        if replica_id() == 1:
            time.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            while True:
                time.sleep(0.01)
        v.assign(1.0)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            strategy.run(step)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert v == 0
    assert not replica_threads()
    assert strategy.reduce("sum", 1) == 2


def test_a_replica_cannot_assign_to_anothers_variable():
    made = []

    def step():
        made.append(al.Variable(0.0))
        made[0].assign(1.0)

    with pytest.raises(RuntimeError, match="replica 0 made it"):
        MirroredStrategy().run(step)


@pytest.mark.parametrize("bad", [0, 1.5, 10**6, ["cpu:0", "cpu:1"]])
def test_a_bad_number_of_replicas_is_refused(bad):
    with pytest.raises(ValueError, match="num_replicas"):
        MirroredStrategy(bad)


def test_values_for_another_number_of_replicas_are_refused():
    with pytest.raises(ValueError, match="each of the 2 replicas"):
        MirroredStrategy(2).run(abs, (PerReplica([1, 2, 3]),))


def test_two_strategies_do_not_nest():
    with MirroredStrategy().scope(), pytest.raises(RuntimeError, match="Another strategy"):
        MirroredStrategy().run(lambda: None)


def test_there_is_no_gpu_after_the_last():
    with pytest.raises(RuntimeError, match="'cpu'"):
        al.device(f"gpu:{len(al.devices()) - 1}")
    assert al.constant(1.0).device == "cpu"
