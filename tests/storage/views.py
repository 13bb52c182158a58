"""Each way to look at a run, as a function that gives all that it shows, to be compared."""

import copy
import pickle

import numpy as np

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import nn, optimizers, precision, widgets

VIEWS = {}


def view(f):
    VIEWS[f.__name__] = f
    return f


def step(size=1.0):
    """A loss and its weight. All sums are exact, so that no device's order of adding shows."""
    numbers = np.random.default_rng(0).integers(-2, 3, (2, 6, 6))
    x, w = al.constant(numbers[0] * size, "float16"), al.Variable(numbers[1], "float32", name="w")

    def loss():
        h = nn.relu(x @ w.astype("float16"))
        return (h * h.T)[1:].astype("float32").sum()

    return loss, w


def pictures(trace):
    colourings = [widgets.TapeGraph(trace, color_by=x).to_svg() for x in ("memory", "arithmetic")]
    return trace.to_svg(), trace.to_dot(), trace.notes, widgets.TapeGraph(trace).steps, colourings


@view
def a_trace():
    loss, _ = step()
    with al.trace() as trace:
        al.implicit_grad(loss)()
    return pictures(trace)


@view
def a_trace_that_overflows_and_takes_its_own_gradient():
    loss, _ = step(256)
    with al.trace() as trace:
        loss()
    return pictures(trace)


@view
def a_trace_past_its_limit():
    loss, _ = step()
    with al.trace(max_bytes=0) as trace:
        loss()
    return pictures(trace)


@view
def a_trace_of_a_loop_and_an_assignment():
    total = al.Variable(np.ones(3), "float16")
    rows = al.constant(np.arange(6).reshape(2, 3), "float16")
    with al.trace() as trace, al.GradientTape() as tape:
        last, _ = al.scan(lambda h, row: (h * row, h), total.value, rows)
        total.assign(last)
        tape.gradient((last * total).sum(), total)
    return pictures(trace)


@view
def a_diagnosis_and_its_range_map():
    report = al.diagnose(step(256)[0])
    assert [x.kind for x in report.findings] == ["overflow"]
    return str(report), report.ranges, widgets.RangeMap(report).to_svg()


@view
def gradient_flow():
    flow = widgets.GradientFlow(step()[0])
    return flow.snapshots[0]["layers"], flow.to_svg()


@view
def a_timeline_with_an_overflow():
    loss, w = step()
    optimizer = optimizers.LossScaleOptimizer(
        optimizers.SGD(0.0), precision.DynamicLossScale(2**14)
    )
    timeline = widgets.LossScaleTimeline(optimizer)
    for _ in range(4):
        timeline.record(loss)
        optimizer.minimize(loss, [w])
    assert timeline.spans[0].skipped
    return timeline.to_svg(), pictures(timeline.trace(0))


@view
def tensors_as_text_and_pictures():
    small = al.constant([[0.1, np.inf], [-0.0, 6e-8]], "float16")
    large = al.Variable(np.linspace(-1, 1, 1600).reshape(40, 40), "bfloat16")
    explorer = widgets.FloatExplorer(small[0, :1])
    shown = [(repr(x), str(x), x._repr_html_(), x.tolist()) for x in (small, large, small.T)]
    return shown, f"{small[0, 0]:.3f}", explorer.to_svg()


@view
def pickles_and_copies():
    x = al.constant([[0.1, 3], [-7, 1e-3]], "bfloat16").T
    copies = [f(y) for y in (x, al.Variable(x)) for f in (copy.deepcopy, _pickled)]
    return [(y.dtype, (y * y).tolist()) for y in copies]


def _pickled(x):
    return pickle.loads(pickle.dumps(x))


@view
def a_callback_of_each_op():
    seen = []
    with al.op_callback(lambda event: seen.append([y.tolist() for y in event.outputs])):
        anp.sum(al.constant([1, 2], "float16") * 3)
    return seen
