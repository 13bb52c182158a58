"""The steps that TapeGraph tells, its folding, and its attributes."""

import itertools
import re

import numpy as np
import pytest

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab import distribute, nn, optimizers
from autograd_lab.views.tape.values import format_bound, format_number
from autograd_lab.views.tape.view import View
from autograd_lab.widgets import TapeGraph
from tests.tracing import programs


def told(trace, kind=None):
    return [step["text"] for step in TapeGraph(trace).steps if kind in (None, step["kind"])]


def titles(trace, **options):
    return [box.title for box in View.of(trace, **options).picture().cards.values()]


def test_a_diamond_is_told_forward_then_backward_with_its_numbers():
    assert told(programs.diamond()) == [
        "Nothing has run yet.",
        "x * w = 2 * (-0.5) = -1",
        "h = x * w + b = (-1) + 1.5 = 0.5",
        "a = tanh(h) = tanh(0.5) = 0.4621",
        "loss = a * h = 0.4621 * 0.5 = 0.2311",
        "The backward pass starts at loss with 1.",
        "Back through loss = a * h, with g = 1\n"
        "to a: g * h = 1 * 0.5 = 0.5\n"
        "to h: g * a = 1 * 0.4621 = 0.4621",
        "Back through a = tanh(h), with g = 0.5\n"
        "to h: g * (1 - a**2) = 0.5 * (1 - 0.4621**2) = 0.3932",
        "Sum at h: 0.4621 + 0.3932 = 0.8553",
        "Back through h = x * w + b, with g = 0.8553\nto x * w: g = 0.8553\nto b: g = 0.8553",
        "Back through x * w, with g = 0.8553\n"
        "to x: g * w = 0.8553 * (-0.5) = -0.4277\n"
        "to w: g * x = 0.8553 * 2 = 1.711",
        "The backward pass is done.",
    ]


UNARY = "exp log sqrt sin cos tan tanh sinh cosh arctan arcsin arccos arcsinh arctanh log1p expm1"
UNARY += " exp2 log2 log10 cbrt square negative reciprocal absolute"
BINARY = "add subtract multiply divide power hypot arctan2 logaddexp remainder"


@pytest.mark.parametrize("name", [*UNARY.split(), *BINARY.split(), "sigmoid", "softplus"])
def test_a_rule_with_its_numbers_works_out_to_the_gradient_beside_it(name):
    function = getattr(anp, name, None) or getattr(nn, name)
    arguments = [al.Variable(0.3), al.Variable(0.7)][: 1 + (name in BINARY.split())]
    with al.trace() as trace:
        function(*arguments) * -1.5
    known = vars(np) | {"ln": np.log, "sigmoid": lambda x: 1 / (1 + np.exp(-x))}
    sends = told(trace, "rule")[1].splitlines()[1:]
    assert len(sends) == len(arguments)
    for send in sends:
        *_, numbers, result = send.split(" = ")
        if not numbers.endswith(": g"):
            assert eval(numbers, known) == pytest.approx(float(result), rel=3e-3), send


def test_a_rule_shows_the_sum_that_undoes_broadcasting_and_the_cast():
    b, half = al.Variable([1.0, 2.0]), al.Variable(1.0, "float16")
    with al.trace() as trace:
        (anp.ones((3, 2)) + b).sum() + half.astype("float32") * 1e-9
    rules = "\n".join(told(trace, "rule"))
    assert "to b: sum(g, axis=0) = sum(⟨3×2⟩, axis=0) = [3, 3]" in rules
    assert "to half: float16(g) = float16(1e-9) = 0\nEverything underflowed to 0 here" in rules


def test_numbers_go_into_a_rule_for_its_values_and_not_for_its_keywords_or_functions():
    running = al.defop(
        "running",
        lambda cumsum, axis: np.cumsum(cumsum, axis),
        lambda g, out, cumsum, axis: anp.cumsum(g, axis) * (cumsum == cumsum),
    )
    x = al.Variable([1.0, 2.0])
    with al.trace() as trace:
        running(x, axis=0).sum()
    expected = "cumsum(g, axis=0) * (x == x) = cumsum([1, 1], axis=0) * ([1, 2] == [1, 2]) = [1, 2]"
    assert told(trace, "rule")[1].endswith(expected)


def test_a_value_called_g_is_not_confused_with_the_gradient():
    g, t = al.Variable(9.8), al.Variable(2.0)
    with al.trace() as trace:
        g * t
    assert "to t: ḡ * g = 1 * 9.8 = 9.8" in told(trace, "rule")[0]


def test_each_attempt_of_a_scaled_tape_has_its_steps():
    ends = told(programs.two_replicas(), "end")
    assert ends[0] == "The scale 16384 was too large. The tape tries 8192."
    assert ends[2:] == ["The backward pass is done."] * 2


def test_the_lane_of_the_replica_that_overflowed_says_so():
    trace = programs.two_replicas()
    for step, labels in [("end", "replica 1 overflowed"), ("forward", "replica 1")]:
        frames = View.of(trace, step=step).picture().frames
        assert list(frames.values()) == ["replica 0", labels]


def test_a_replica_that_only_receives_an_inf_is_not_blamed():
    strategy = distribute.MirroredStrategy(3)
    with strategy.scope():
        w, optimizer = al.Variable(1.0), optimizers.LossScaleOptimizer(optimizers.SGD())
    with al.trace() as trace:
        shards = strategy.split(np.float32([1, 1e38, 1]))
        strategy.run(lambda x: optimizer.minimize(lambda: (w * x).sum(), [w]), (shards,))
    assert re.findall(r"replica (\d) overflowed", trace.to_svg()) == ["1"]
    assert "came in from another replica" in "".join(told(trace))


def test_the_ops_of_a_backward_pass_show_once_they_are_differentiated():
    trace = programs.second_derivative()
    assert "∂y/∂x = sum of the parts" in titles(trace)
    assert told(trace, "sum")[-1].endswith("= 18")


def test_trouble_is_where_the_inf_begins_and_not_where_it_is_carried():
    x = al.Variable(300.0, "float16")
    with al.trace() as trace:
        anp.sqrt((x + 1) * x) + 1
    graph = TapeGraph(trace, step="trouble")
    assert graph.selected.source == "(x + 1) * x"
    assert graph.color_by == "trouble"
    assert "inf begins here" in graph.steps[graph.step]["text"]
    assert "came in from an earlier step" in graph.steps[graph.step + 1]["text"]


def test_trouble_inside_a_folded_layer_is_unfolded():
    graph = TapeGraph(programs.network(), step="trouble")
    assert graph.steps[graph.step]["kind"] == "rule"
    assert "three/kernel" in graph.to_svg()
    assert "one/kernel" not in graph.to_svg()


def test_true_zeros_and_an_intended_mask_are_not_where_trouble_begins():
    x = al.Variable([-1.0, 0.0, 2.0], "float16")
    with al.trace() as trace:
        masked = anp.where(x > 0, nn.relu(x) * x, -np.inf)
        nn.softmax(masked)[2]
    assert not re.search("begins here|underflowed", "".join(told(trace)))
    assert TapeGraph(trace).color_by == "dtype"


def test_layers_calls_and_loops_fold():
    assert titles(programs.network(1))[1:4] == ["one", "two", "three"]
    assert titles(programs.network(1), unfold=0)[1] == "model"

    @al.jit
    def cell(h):
        return anp.tanh(h * 2)

    h = al.constant(1.0)
    with al.trace() as trace:
        for _ in range(3):
            h = cell(h)
    assert titles(trace, unfold=0) == ["h", "for _ in range(3)"]
    assert titles(trace, unfold=1) == ["h", *["jit(cell)"] * 3]
    assert titles(trace, unfold=2)[:4] == ["h", "h * 2", "h = tanh(h * 2)", "h * 2"]


def test_a_loop_goes_by_its_own_header_and_keeps_each_rounds_weight_inside():
    weights, h = [al.Variable(x) for x in (1.0, 2.0, 3.0)], al.constant(1.0)
    for _ in ["outside the trace"]:
        with al.trace() as trace:
            for w in weights:
                h = anp.tanh(h * w)
    assert titles(trace, unfold=0) == ["h", "for w in weights"]


def test_a_long_loop_is_cut_into_ranges_of_rounds():
    expected = [f"rounds {start + 1}–{start + 10}" for start in range(0, 100, 10)]
    assert titles(programs.recurrence(100), unfold=1)[2:] == expected


@pytest.mark.parametrize("seed", range(8))
def test_no_folding_makes_a_cycle_or_loses_an_op(seed):
    trace = programs.tangle(seed)
    for depth in range(8):
        shown = View.of(trace, unfold=depth).picture().layout
        waiting = set(shown.boxes)
        while free := waiting - {to for source, to in shown.edges if source in waiting}:
            waiting -= free
        assert not waiting
    assert len(View.of(trace, unfold=50).picture().cards) == len(trace.nodes + trace.leaves)


def test_steps_have_names_and_count_from_the_end():
    graph = TapeGraph(programs.diamond())
    for step, number in [("start", 0), ("forward", 4), ("end", 11), ("trouble", 11), (-2, 10)]:
        graph.step = step
        assert graph.step == number


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 12}, "steps 0 to 11"),
        ({"step": "middle"}, '"start", "forward"'),
        ({"color_by": "size"}, '"gradient"'),
        ({"direction": "up"}, '"down"'),
    ],
)
def test_a_bad_option_lists_the_good_ones(options, message):
    with pytest.raises(ValueError, match=message):
        TapeGraph(programs.diamond(), **options)
    with pytest.raises(ValueError, match=message):
        setattr(TapeGraph(programs.diamond()), *next(iter(options.items())))


def test_something_that_is_no_trace_names_the_fix():
    with pytest.raises(TypeError, match=r"GradientTape.*al\.trace"):
        TapeGraph(al.GradientTape())


def test_numbers_keep_four_digits_and_bounds_are_bounds():
    for mantissa, exponent in itertools.product([1, 1.04, 2.5, 9.95, 9.99996], range(-45, 40)):
        number = mantissa * 10.0**exponent
        assert float(format_number(-number)) == pytest.approx(-number, rel=5e-4, abs=0)
        assert number * (1 - 1e-6) <= float(format_bound(number)[1:]) <= number * 1.1
    spelled = [format_number(x) for x in (0.0, 65504.0, 1e10, 1.5e-8, -np.inf, np.nan)]
    assert spelled == ["0", "65504", "1e10", "1.5e-8", "-inf", "NaN"]


def test_each_of_two_equal_expressions_on_a_line_is_marked_in_its_own_place():
    x = al.Variable(2.0)
    with al.trace() as trace:
        é = x * x; z = x * x; é + z  # noqa: E702  # fmt: skip
    marked = [(source.before, source.text) for source in trace._scene.sources]
    assert marked == [
        ("é = ", "x * x"),
        ("é = x * x; z = ", "x * x"),
        ("é = x * x; z = x * x; ", "é + z"),
    ]


def test_a_still_tells_whose_gradient_is_whose():
    assert "replica 0:  ∂loss/∂w = 1  replica 1:  ∂loss/∂w = 6" in programs.two_replicas().to_svg()


def test_predict_opens_at_the_first_question_and_leaks_no_answer():
    trace = programs.diamond()
    graph = TapeGraph(trace, predict=True)
    drawn = graph.figure().findobj(lambda x: hasattr(x, "get_text"))
    texts = [repr(graph), graph._still()["text/html"].split("src=")[0], graph.to_dot()]
    texts += [*re.findall(r">([^<]+)<", graph.to_svg()), *[x.get_text() for x in drawn]]
    assert (graph.step, "value: 2 * (-0.5) = ?" in texts) == (1, True)
    assert not re.search(r"-1\b|0\.(4621|2311|4277|8553)|1\.711", " ".join(texts))
    later = TapeGraph(trace)
    later.predict = True
    assert later.to_svg() == graph.to_svg()


def test_a_note_on_rounding_does_not_give_the_answer_away():
    x = al.Variable(2048.0, "float16")
    with al.trace() as trace:
        x + 1
    assert "2049" in TapeGraph(trace, step=1).to_svg()
    assert "2049" not in TapeGraph(trace, step=1, predict=True).to_svg()


def test_a_still_labels_each_pass():
    labels = re.findall(r">(forward|[^<]*attempt \d, scale \d+)<", programs.network().to_svg())
    failed = [f"✕ attempt {i + 1}, scale {2 ** (21 - i)}" for i in range(3)]
    assert labels == ["forward", *failed, "attempt 4, scale 262144"]


def test_a_layers_result_goes_by_the_layers_name():
    rules = "\n".join(told(programs.network(1), "rule"))
    assert "to one/output: g @ float16(two/kernel).T" in rules


@pytest.mark.parametrize("options", [{}, {"run_eagerly": True}])
def test_fit_opens_as_its_last_step(options):
    still = programs.fitted(**options)._view().picture()
    assert [x.title for x in still.cards.values()] == [
        *("steps 0–2", "hidden", "top", "mean_squared_error", "Adam")
    ]
    assert list(still.frames.values()) == ["step 3", "model"]
    assert still.caption[0] == "backward: The gradients of loss"


def test_a_training_loop_by_hand_opens_as_its_last_round():
    w, optimizer = al.Variable([1.0, 2.0]), optimizers.Adam()
    with al.trace() as trace:
        for _ in range(50):
            optimizer.minimize(lambda: (w * w).sum(), [w])
    assert titles(trace)[0] == "rounds 1–49"
    assert len(titles(trace)) < 7


MASKINGS = [
    lambda scores, mask, future: scores + mask,
    lambda scores, mask, future: anp.where(future, mask, scores),
    lambda scores, mask, future: anp.where(future, -1e9, scores + mask) / 2,
]


@pytest.mark.filterwarnings("ignore:The gradients hold inf")
@pytest.mark.parametrize("masking", MASKINGS)
def test_a_mask_is_no_trouble_and_does_not_hide_an_overflow(masking):
    sound = TapeGraph(programs.masked_attention(masking))
    assert not [step for step in sound._scene.steps if step.alert]
    back = TapeGraph(programs.masked_attention(masking, scale=2**15), step="trouble")
    assert (back.steps[back.step]["kind"], back.selected.source) == ("rule", "(weights @ q) * 4")
    forward = TapeGraph(programs.masked_attention(masking, size=300), step="trouble")
    assert forward.selected.name == "scores"


def test_a_minus_inf_that_no_exponential_takes_is_trouble():
    x = al.Variable([1.0, 2.0], "float16")
    with al.trace() as trace:
        (x * -6e4).sum()
    assert TapeGraph(trace, step="trouble").selected.source == "x * -6e4"


@pytest.mark.parametrize("additive", [lambda future: future * -1e9, lambda x: anp.log(1 - x)])
def test_the_traces_own_pass_finds_no_trouble_in_a_mask_of_zeros_and_ones(additive):
    scores, future = al.Variable([0.5, 1.5, 3.0], "float16"), al.constant([0, 0, 1], "float16")
    with al.trace() as trace:
        nn.softmax(scores + additive(future))[0]
    assert not [step for step in trace._scene.steps if step.alert]
    first = 1 / (1 + np.e)
    np.testing.assert_allclose(
        trace["scores"].grad, np.array([1, -1, 0]) * first * (1 - first), rtol=2e-3
    )


def test_a_mask_may_be_subtracted_but_an_overflow_may_not():
    scores, future = al.Variable([0.5, 300.0], "float16"), al.constant([0, 1], "float16")
    with al.trace() as masked:
        nn.softmax(scores - 1e9 * future)[0]
    assert not [step for step in masked._scene.steps if step.alert]
    with al.trace() as broken:
        nn.softmax(scores - scores * scores)[0]
    assert TapeGraph(broken, step="trouble").selected.source == "scores * scores"


def test_a_mask_that_is_learnt_keeps_its_gradient():
    gate = al.Variable([0, 0, 1], "float16")
    with al.trace() as trace:
        nn.softmax(gate * -1e9)[0]
    assert trace["gate"].grad.tolist() == [-np.inf, np.inf, 0]


def test_an_overflow_on_its_way_to_an_exponential_is_no_mask():
    x = al.Variable(300.0, "float16")
    with al.trace() as trace:
        anp.exp(x * -x / 10_000)  # exp(-9) is 1.2e-4, which float16 holds, but this gives 0.
    assert TapeGraph(trace, step="trouble").selected.source == "x * -x"
    assert not [x for step in trace._scene.steps for x in step.remarks if "mask" in x]
