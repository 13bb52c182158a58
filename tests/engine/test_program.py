"""`jit`, traces and diagnosis share one record of a run, and one executor."""

import inspect
import pickle
import tracemalloc
import weakref

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn
from autograd_lab.analysis.diagnosis.arithmetic import Arithmetic
from autograd_lab.analysis.diagnosis.record import record
from autograd_lab.analysis.diagnosis.replay import Variation, values_in
from autograd_lab.analysis.diagnosis.subject import subject_of
from autograd_lab.dtypes import as_dtype
from autograd_lab.program.executor import execute, interpret
from autograd_lab.program.record import Program


class Block(nn.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.inner = nn.Dense(2, name="inner")

    def call(self, x):
        return self.inner(x) * anp.sin(x)


def test_staged_and_recorded_nodes_have_the_same_file_line_span_and_scope():
    block, x = Block(name="block"), anp.ones((1, 2))
    block(x)
    staged = al.jit(block).inspect(x).traced.nodes
    recorded = record(subject_of(lambda x: block(x).sum(), [x]))[0].forward
    for nodes in staged, recorded:
        found = {node.op.name: node for node in nodes}
        assert (found["matmul"].scope, found["sin"].scope) == ("block.inner", "block")
        place = pickle.loads(pickle.dumps(found["sin"].location))  # It holds no code object.
        assert (place.filename, place.expression) == (__file__, "anp.sin(x)")
        assert place.lineno == inspect.getsourcelines(Block.call)[1] + 1


def test_a_recording_runs_as_a_program_on_other_inputs():
    (step,) = record(subject_of(lambda x: anp.sum(x * x * x), [anp.ones(2)]))
    other, outputs = al.constant([2.0, 3.0]), [step.loss, step.sources[0].gradient]
    inputs = [other if x is step.sources[0].value else x.kept for x in step.program.inputs]
    loss, gradient = interpret(Program(step.program.inputs, step.nodes, outputs), inputs)
    assert (loss.item(), gradient.tolist()) == (35, [12, 27])


def test_the_executor_frees_each_value_after_its_last_use():
    def chain(x):
        for _ in range(20):
            x = anp.sin(x)
        return x

    made, most_alive = [], 0

    def evaluate(node, inputs):
        nonlocal most_alive
        most_alive = max(most_alive, sum(ref() is not None for ref in made))
        made.append(weakref.ref(result := np.sin(inputs[0])))
        return [result]

    (last,) = execute(al.jit(chain).inspect(anp.ones(3)).traced, [np.ones(3)], evaluate)
    np.testing.assert_allclose(last, chain(np.ones(3)))
    assert (len(made), most_alive) == (20, 1)


def test_a_replay_holds_only_what_is_still_needed():
    def loss(x):
        for _ in range(50):
            x = x + 1
        return x.sum()

    (step,) = record(subject_of(loss, [anp.ones(100_000)]))
    tracemalloc.start()
    try:
        results = values_in(step, Variation(Arithmetic.FLOAT64), [step.loss])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert results[step.loss] == 5_100_000
    assert peak < 5 * 800_000  # All its values would be fifty such arrays.


def test_a_dtype_is_stored_and_computed_apart_and_a_value_has_a_device():
    half = al.constant([0.1], "float16")
    assert (half.spec.dtype.storage, half.spec.dtype.compute) == (np.float16, np.float32)
    assert (half.numpy().dtype, half.array.dtype) == (np.float16, np.float32)
    assert as_dtype("int8").storage == as_dtype("int8").compute
    assert half.device == "cpu"
