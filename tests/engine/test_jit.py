import dataclasses
import functools
import gc
import itertools
import threading
import types
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.engine.op import REGISTRY


def cell(source, namespace):
    exec(compile(source, "<cell>", "exec"), namespace)


def test_results_must_be_tensors_or_nothing(backend):
    assert al.jit(lambda: None)() is None
    assert al.jit(lambda: {"a": [1.5, None]})() == {"a": [1.5, None]}
    with pytest.raises(TypeError, match="must return zero or more Tensors"):
        al.jit(object)()


def test_new_values_reuse_the_trace_and_new_kinds_do_not(backend):
    f = al.jit(lambda x, static: x * static, static_argnums=1)
    calls = [
        (np.ones(2, "float32"), 1, 1),
        (np.zeros(2, "float32"), 1, 1),
        (np.ones(3, "float32"), 1, 2),
        (np.ones(3, "float64"), 1, 3),
        (np.ones(3, "float64"), 1.0, 4),
        (np.ones(3, "float64"), True, 5),
        (np.ones(3, "float64"), 0.0, 6),
        (np.ones(3, "float64"), -0.0, 7),
        (np.ones(2, "float32"), 1, 7),
    ]
    for x, static, traces in calls:
        assert f(x, static).numpy().tobytes() == (x * static).tobytes()
        assert f.trace_count == traces


def test_static_argument_by_position_or_by_name():
    def repeat(x, times, *, sign=1):
        return sign * anp.stack([x] * times) if sign else None

    for options in {"static_argnums": 1}, {"static_argnums": -1}, {}:
        f = al.jit(static_argnames=("sign", *["times"] * (not options)), **options)(repeat)
        assert f(1.0, 2).shape == f(1.0, times=2, sign=-1).shape == (2,)
    with pytest.raises(ValueError, match="no argument 5"):
        al.jit(repeat, static_argnums=5)
    with pytest.raises(TypeError, match="list is not hashable"):
        al.jit(repeat, static_argnums=1)(1.0, [2])


def test_fields_of_a_static_dataclass_differ_by_type():
    @dataclasses.dataclass(frozen=True)
    class Options:
        fill: object

    f = al.jit(lambda options: anp.array(options.fill))
    assert [f(Options(fill)).dtype.kind for fill in (1, 1.0, True)] == ["i", "f", "b"]


def test_dataclass_argument_that_changes():
    @dataclasses.dataclass
    class Options:
        gain: float

    f, options = al.jit(lambda x, options: x * options.gain), Options(2.0)
    assert (f(1.0, options), f(2.0, options), f.trace_count) == (2, 4, 1)
    options.gain = 3.0
    assert f(1.0, options) == 3


def test_attribute_of_one_of_our_objects_that_the_user_names():
    layer = al.nn.Dense(1)
    layer(anp.ones((1, 1)))
    f = al.jit(lambda: layer.kernel * 2)
    f()
    layer.kernel = al.Variable([[5.0]])
    assert f() == 10


NOTEBOOK = """
import numpy as np, types, autograd_lab as al
rate, table, tensor = 2.0, np.ones(1, "float32"), al.constant(1.0)
options, parts, named = types.SimpleNamespace(gain=1.0), [1.0], {"k": 1.0}
class Scaler:
    factor = 1.0
    def __call__(self, x):
        return self.twice(x) * self.factor / 2
    def twice(self, x):
        return 2 * x * inner
inner, scaler = 1.0, Scaler()
def helper(x):
    return x * rate
f = al.jit(al.grad(
    lambda x: scaler(helper(x)) * table[0] * tensor * options.gain * sum(parts) * named["k"]
))
"""


@pytest.mark.parametrize(
    "change",
    [
        "rate = 6.0",
        "def helper(x): return 6 * x",
        "table[0] = 3",
        "table = 3 * table",
        "tensor = al.constant(3.0)",
        "options.gain = 3.0",
        "parts[0] = 3.0",
        "parts.append(2.0)",
        "named['k'] = 3.0",
        "Scaler.factor = 3.0",
        "scaler.factor = 3.0",
        "inner = 3.0",
        "def sum(x): return 3.0",
    ],
)
def test_running_a_cell_again_gives_the_new_result(change):
    namespace = {"__name__": "__main__"}
    cell(NOTEBOOK, namespace)
    f = namespace["f"]
    assert f(1.0) == 2
    cell("rate = float('2'); gain = factor = 5", namespace)
    assert (f(1.0), f.trace_count) == (2, 1)
    cell(change, namespace)
    assert (f(1.0), f(1.0), f.trace_count) == (6, 6, 2)


BUSY_NOTEBOOK = """
import collections, dataclasses, types, typing, autograd_lab as al
params, frozen, recent = {"w": al.constant(1.0)}, set(), collections.deque([1.0])
scale = item = field = last = 1.0
history, notes = {"shapes": []}, types.SimpleNamespace(last=None)
@dataclasses.dataclass(slots=True)
class Options:
    gain: float = 1.0
    hidden: float = 1.0
    def __getitem__(self, key):
        return item
class Pair(typing.NamedTuple):
    def size(self):
        return field
options, pair = Options(), Pair()
def helper(x):
    return x * scale * last
@al.jit
def f(x):
    scale, terms, table = 1.0, [], {}
    table["w"] = params["w"] * options.gain * getattr(options, "hidden") * options[0] * pair.size()
    terms.append((lambda: scale * helper(x))() * table["w"] * recent[-1] * (1 + 2 * len(frozen)))
    history["shapes"].append(x.ndim)
    notes.last = x.ndim
    return sum(terms)
"""


@pytest.mark.parametrize(
    "change",
    [
        "params['w'] = al.constant(3.0)",
        "scale = 3.0",
        "last = 3.0",
        "options.gain = 3.0",
        "options.hidden = 3.0",
        "item = 3.0",
        "field = 3.0",
        "frozen.add('w')",
        "recent.append(3.0)",
        "helper.__code__ = (lambda x: 3 * x).__code__",
    ],
)
def test_change_is_noticed_beside_the_functions_own_lists_and_stores(change):
    namespace = {"__name__": "__main__"}
    cell(BUSY_NOTEBOOK, namespace)
    f = namespace["f"]
    assert (f(1.0), f(anp.ones(1)), f(1.0), f.trace_count) == (1, 1, 1, 2)
    cell(change, namespace)
    assert (f(1.0), f(1.0), f.trace_count) == (3, 3, 3)


def test_rebound_closure_variable_and_trainable_flag():
    v, factor = al.Variable(1.0), 2.0

    @al.jit
    def gradient():
        with al.GradientTape() as tape:
            y = v * factor
        return tape.gradient(y, v)

    assert gradient() == 2
    factor = 3.0
    assert gradient() == 3
    v.trainable = False
    assert gradient() is None
    v.trainable = True
    assert (gradient(), gradient.trace_count) == (3, 3)


def test_the_functions_own_bookkeeping_causes_no_retrace():
    traces, seen, counts = 0, [], {"calls": 0}

    def note(x):
        seen.append(x)
        counts["calls"] += 1

    @al.jit
    def f(x):
        nonlocal traces
        traces += 1
        al.callback(note, x)

    for size in 1, 2, 1, 2:
        f(anp.ones(size))
    assert (traces, len(seen), counts) == (2, 4, {"calls": 4})


def test_taped_tensor_from_unguarded_state_is_not_frozen():
    holder = threading.local()
    f = al.jit(lambda: holder.x * holder.x)

    def loss(x):
        holder.x = x
        return f()

    assert [al.grad(loss)(x) for x in (1.0, 1.0, 3.0)] == [2, 2, 6]


def test_captured_tensor_gets_its_gradient_on_a_cache_hit(backend):
    w = al.constant(3.0)
    f = al.jit(lambda x: w * w * x)
    f(1.0)
    with al.GradientTape() as tape:
        tape.watch(w)
        y = f(2.0)
    assert (tape.gradient(y, w), f.trace_count) == (12, 1)


def test_one_tensor_in_two_places(backend):
    f = al.jit(lambda a, b: (a * b * b, a))
    assert al.grad(lambda x: sum(f(x, x)))(2.0) == 13


def test_python_if_on_a_traced_value_names_the_line_and_the_fix():
    @al.jit
    def absolute(x):
        return x if x > 0 else -x

    with pytest.raises(TypeError, match=r"(?s)cond\(\).*static_argnums.*return x if x > 0 else -x"):
        absolute(1.0)


@pytest.mark.parametrize("use", [lambda x: x + 1, lambda x: x.numpy(), al.jit(anp.sin), float])
def test_value_that_escaped_its_jit_names_the_line_and_the_fix(use):
    leak = types.SimpleNamespace()
    al.jit(lambda x: setattr(leak, "x", x * 2))(1.0)
    with pytest.raises(RuntimeError, match=r"(?s)after that jit ended.*Return it.*test_jit.py"):
        use(leak.x)


def test_values_that_depend_on_no_argument_can_be_looked_at():
    f = al.jit(lambda x: x[anp.arange(4) % 2 == 1].reshape(int(anp.sqrt(4)), 1))
    assert f(anp.arange(4.0)).tolist() == [[1], [3]]


def test_a_call_that_fails_assigns_nothing(backend):
    v = al.Variable(0.0)

    @al.jit
    def f(i):
        v.assign_add(1)
        return anp.ones(2)[i]

    f(1)
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        f(2)
    assert v == 1


def test_variable_with_a_random_first_value_is_made_once(backend):
    generator, made = al.random.Generator(1), []

    @al.jit
    def weight():
        if not made:
            made.append(al.Variable(generator.normal(2)))
        return made[0].assign_add(1).read_value()

    first = al.random.Generator(1).normal(2)
    assert_array_equal(
        [weight(), weight(), weight()], [first + 1, first + 1 + 1, first + 1 + 1 + 1]
    )


def test_jitted_method_keeps_objects_apart():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @al.jit
        def apply(self, x):
            return x * self.factor

    a, b = Scaler(2), Scaler(3)
    assert (a.apply(1.0), b.apply(1.0)) == (2, 3)
    a.factor = 5
    assert a.apply(1.0) == 5
    assert "multiply" in str(a.apply.inspect(1.0).graph)


def test_constant_retracing_warns_once():
    f = al.jit(lambda x: x + 1, backend="numpy")
    with pytest.warns(UserWarning, match="traced again on each of its last") as caught:
        for size in range(50):
            f(anp.ones(size))
    assert [warning.filename for warning in caught] == [__file__]


def ops_of(f, *args):
    return [node.op.name for node in al.jit(f).inspect(*args).graph.walk()]


def test_dead_code_repeats_and_constants_are_removed():
    def f(x):
        anp.cos(x)
        return anp.sin(x) * anp.sin(x) + anp.exp(anp.ones(()))

    assert ops_of(f, anp.ones(2)) == ["sin", "multiply", "add"]


def test_loops_lose_unused_carries_and_fixed_work():
    def f(x):
        step = lambda c, _: ((c[0] * anp.exp(x), anp.sin(c[1])), anp.cos(x))  # noqa: E731
        return al.scan(step, (x, x), length=5)[0][0]

    assert ops_of(f, anp.ones(2)) == ["exp", "scan", "multiply"]


def test_a_pair_of_casts_is_not_cancelled(backend):
    assert al.jit(lambda x: x.astype("float16").astype("float32"))(al.constant(1e-8)) == 0


def test_error_in_a_branch_that_never_runs_is_not_raised_by_folding(backend):
    f = al.jit(lambda x: al.cond(x > 0, lambda: x, lambda: al.gather(anp.ones(2), 5)))
    assert f(al.constant(1.0)) == 1


def test_numpy_source_reads_as_numpy_and_keeps_the_users_text_in_comments():
    def f(x):
        return anp.tanh(
            x
            * len("""
raise SystemExit""")
        )

    jitted = al.jit(f, backend="numpy")
    assert jitted(anp.zeros(2)).tolist() == [0, 0]
    source = jitted.inspect(anp.zeros(2)).numpy_source
    assert "np.tanh(v1)  # anp.tanh(" in source
    assert all("#" in line for line in source.splitlines() if "SystemExit" in line)


def test_unknown_backend_is_refused():
    with pytest.raises(ValueError, match=r'"native", "numpy" or "auto".*xla'):
        al.jit(anp.sin, backend="xla")


@pytest.mark.parametrize("box", [lambda f: f, al.jit, al.remat])
def test_gradient_for_one_result_counts_the_path_through_another(staged, box):
    @box
    def model(x):
        features = 2 * x
        return features, features * features

    @staged
    def gradients(x):
        with al.GradientTape(persistent=True) as tape:
            tape.watch(x)
            features, score = model(x)
            loss = 5 * score + features
        assert "connects" in tape.explain(score, features)
        alone = [tape.gradient(target, features) for target in (score, loss)]
        return alone, tape.gradient(loss, [x, features, score])

    assert gradients(al.constant(3.0)) == ([12, 61], [122, 61, 5])


@pytest.mark.filterwarnings("ignore:.*runs as plain Python. A tape sees all of a")
@pytest.mark.parametrize(
    "box", [al.jit, al.remat, lambda f: lambda x: al.cond(x > 0, f, anp.sin, x)]
)
def test_stop_recording_inside_what_the_tape_sees_as_one_op(staged, box):
    @staged
    def gradient(x):
        def cube(x):
            with tape.stop_recording():
                square = x * x
            return square * x

        with al.GradientTape() as tape:
            tape.watch(x)
            y = box(cube)(x)
        return tape.gradient(y, x)

    assert gradient(al.constant(3.0)) == 9


@pytest.mark.parametrize("number", [-4, -4.0])
@pytest.mark.parametrize("function", [abs, lambda n: +n, lambda n: -n, lambda n: n**-1])
def test_python_arithmetic_on_a_number_argument_widens_nothing(function, number):
    y = al.jit(lambda x, n: x * function(n))(al.constant(1, "float16"), number)
    assert (y, y.dtype) == (function(number), "float16")


def test_endless_iterator_is_refused():
    with pytest.raises(ValueError, match="Call next"):
        al.jit(next)(itertools.count())


def test_looking_at_a_constant_in_every_round_computes_it_once(monkeypatch):
    additions = []
    monkeypatch.setattr(REGISTRY["add"], "kernel", lambda x, y: additions.append(1) or x + y)

    def count():
        i = al.constant(0)
        while i < 50:
            i = i + 1
        return i

    al.jit(count).inspect()
    assert len(additions) < 3 * 50


@pytest.mark.parametrize(
    "update",
    [
        "global w; w = w - x",
        "model.w = model.w - x",
        "model.pair = (model.pair[0] - x, 0)",
        "params['w'] -= x",
        "model.layers = [w - x for w in model.layers]",
    ],
)
def test_state_kept_outside_a_variable_is_an_error_not_a_standstill(update):
    w = al.constant(1.0)
    model = types.SimpleNamespace(w=w, pair=(w, 0), layers=[w])
    namespace = {"w": w, "model": model, "params": {"w": w}}
    cell(f"def step(x): {update}", namespace)
    step = al.jit(namespace["step"])
    step(1.0)
    with pytest.raises(RuntimeError, match="assign it to a Variable"):
        step(1.0)


def test_attribute_used_as_a_temporary_is_harmless():
    model = types.SimpleNamespace()

    @al.jit
    def f(x):
        model.hidden = 2 * x
        return model.hidden + 1

    assert ([f(x) for x in (1, 2, 3, 4)], f.trace_count) == ([3, 5, 7, 9], 2)


@pytest.mark.parametrize("transform", [al.jit, al.remat, al.vmap])
def test_tape_opened_inside_a_transform_cannot_answer_after_it(transform):
    tape, w = al.GradientTape(), al.Variable(2.0)

    def f(x):
        with tape:
            return w * x

    y = transform(f)(anp.ones(2))
    with pytest.raises(RuntimeError, match="that has ended"):
        tape.gradient(y, w)


def test_float_of_a_closure_tensor_is_refused_under_a_tape_on_a_cache_hit():
    w = al.constant(2.0)
    f = al.jit(lambda x: x * float(w))
    assert (f(1.0), f(2.0), f.trace_count) == (2, 4, 1)
    with al.GradientTape() as tape, pytest.raises(TypeError, match="silently drop"):
        tape.watch(w)
        f(3.0)


@pytest.mark.parametrize("enabled", [True, False])
def test_tracing_leaves_the_garbage_collector_as_it_was(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        al.jit(anp.sin)(1.0)
        with pytest.raises(ZeroDivisionError):
            al.jit(lambda: 1 / 0)()
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "read",
    [
        "vars(c)['k']",
        "c.__dict__['k']",
        "getattr(c, 'K'.lower())",
        "float(str(c)[12:-1])",
        "f.k",
        "globals()['K'.lower()]",
    ],
)
def test_a_setting_is_followed_however_it_is_read(read):
    namespace = {"__name__": "__main__"}
    cell(f"import types\nc = types.SimpleNamespace()\ndef f(x): return x * {read}", namespace)
    jitted = al.jit(namespace["f"])
    for value in 2.0, 3.0:
        cell(f"k = f.k = c.k = {value}", namespace)
        assert jitted(1.0) == value


def test_a_log_beside_the_settings_costs_one_more_run_and_hides_no_change():
    runs = []

    class Trainer:
        def __init__(self):
            self.log, self.epoch, self.data = [], 0, np.zeros(10**6)

        @al.jit
        def step(self, x):
            runs.append(1)
            return x * (2 if self.epoch > 5 else 1)

    trainer = Trainer()
    for _ in range(10):
        trainer.log.append(trainer.step(1.0).item())
    assert (len(runs), trainer.step.trace_count) == (2, 1)
    for trainer.epoch in range(8):
        assert trainer.step(1.0) == (2 if trainer.epoch > 5 else 1)
    assert trainer.step.trace_count == 2


class Weighted:
    def __init__(self, f):
        functools.update_wrapper(self, f)
        self.weight = 2.0

    def __call__(self, x):
        return self.weight * self.__wrapped__(x)


@pytest.mark.parametrize(
    "reach",
    [
        lambda loss: loss,
        lambda loss: functools.partial(lambda held, x: held()(x), weakref.ref(loss)),
        weakref.proxy,
    ],
)
def test_a_setting_of_a_decorator_is_followed_also_through_a_weak_reference(reach):
    loss = Weighted(lambda x: x)
    reached = reach(loss)
    step = al.jit(lambda x: reached(x))
    assert step(1.0) == 2
    loss.weight = 3.0
    assert step(1.0) == 3


def test_an_array_that_counts_its_changes_is_followed():
    class Foreign:
        """Has what a PyTorch tensor has: hidden values, and a count of changes in place."""

        __slots__, __module__, values = (), "numpy", iter([2.0, 3.0])
        __array__, _version = None, 0

    foreign = Foreign()
    step = al.jit(lambda x: x * next(type(foreign).values))
    assert step(1.0) == step(1.0) == 2
    Foreign._version += 1
    assert step(1.0) == 3
