import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autograd_lab as al
import autograd_lab.numpy as anp


def watched(tape, *values, dtype=None):
    tensors = [al.constant(value, dtype) for value in values]
    tape.watch(tensors)
    return tensors


@pytest.mark.parametrize(("seed", "expected"), [(None, 6), (2, 12), ([2.0], 12)])
def test_square_of_a_variable_and_of_a_watched_constant(staged, seed, expected):
    v = al.Variable(3.0)

    @staged
    def gradients():
        with al.GradientTape(persistent=True) as tape:
            (x,) = watched(tape, 3.0)
            y, z = x**2, v**2
        return tape.gradient(y, x, seed), tape.gradient(z, v, seed)

    assert gradients() == (expected, expected)


def test_persistent_tape_answers_twice(staged):
    @staged
    def gradients(x):
        with al.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = x * x
            z = y * y
        return tape.gradient(z, x), tape.gradient(y, x)

    assert gradients(al.constant(3.0)) == (108, 6)


def test_used_up_tape_points_at_persistent_and_at_the_line(staged):
    @staged
    def twice(x):
        with al.GradientTape() as tape:
            tape.watch(x)
            y = x * x
        tape.gradient(y, x)
        return tape.gradient(y, [x])

    with pytest.raises(RuntimeError, match=r"(?s)persistent.*return tape.gradient\(y, \[x\]\)"):
        twice(al.constant(3.0))


def test_nested_tapes_give_the_second_derivative(staged):
    @staged
    def derivatives(x):
        with al.GradientTape() as outer:
            outer.watch(x)
            with al.GradientTape() as inner:
                inner.watch(x)
                y = x * x
            first = inner.gradient(y, x)
        return first, outer.gradient(first, x)

    assert derivatives(al.constant(3.0)) == (6, 2)


def test_nested_targets_count_as_their_sum(staged):
    w = al.Variable(3.0)

    @staged
    def gradient():
        with al.GradientTape() as tape:
            targets = [5 * w, (7 * w, 11 * w)]
        return tape.gradient(targets, w)

    assert gradient() == 23


def test_gradients_are_nested_as_the_sources_are(staged):
    a, b, c = map(al.Variable, (19.0, 8.0, 9.0))
    sources = (a, (b, c))

    @staged
    def gradients():
        with al.GradientTape(persistent=True) as tape:
            scaled = [13 * a, 13 * b, 13 * c]
            tape.watch(sources)
        return tape.gradient(scaled, sources), tape.gradient(sources * 13, sources)

    assert gradients() == ((13, (13, 13)), (13, (13, 13)))


def test_vector_target_counts_as_its_sum(staged):
    @staged
    def gradients():
        with al.GradientTape() as tape:
            a, b, c, d, e = sources = watched(tape, 1.0, [1.0, 2.0], 2.0, 2.0, 2.0)
            y = a * b * c * d * e
        return tape.gradient(y, sources)

    assert [g.tolist() for g in gradients()] == [24, [8, 8], 12, 12, 12]


@pytest.mark.parametrize(("unconnected", "nothing"), [("none", None), ("zero", 0)])
def test_unconnected_sources(staged, unconnected, nothing):
    a, b, c, d = (al.Variable(2.0) for _ in range(4))

    @staged
    def gradients(e, f):
        with al.GradientTape() as tape:
            tape.watch(e)
            y = a * c * e * f
        return tape.gradient(y, [a, b, [c, [d], e], f], unconnected_gradients=unconnected)

    found = gradients(al.constant(2.0), al.constant(2.0))
    assert found == [8, nothing, [8, [nothing], 8], nothing]


def test_each_gradient_has_its_sources_dtype(staged):
    dtypes = ["float16", "float32", "float64"]
    sources = [al.Variable(i + 1, dtype) for i, dtype in enumerate(dtypes)]

    @staged
    def gradients():
        with al.GradientTape() as tape:
            factors = [[al.cast(x, dtype) for x in sources] for dtype in dtypes]
            targets = [a * b * c for a, b, c in factors]
        return tape.gradient(targets, sources)

    assert gradients() == [18, 9, 6]
    assert [g.dtype.name for g in gradients()] == dtypes


def test_stop_recording_hides_ops_from_that_tape_alone(staged):
    x = al.Variable(3.0)

    @staged
    def gradients():
        with al.GradientTape() as outer, al.GradientTape() as tape:
            with tape.stop_recording():
                a = x**2
            y = a * x
        return tape.gradient(y, x), outer.gradient(y, x)

    assert gradients() == (9, 27)


def test_assignment_does_not_change_what_was_recorded(staged):
    v = al.Variable(3.0)

    @staged
    def gradient():
        with al.GradientTape() as tape:
            y = v**2
        v.assign(10)
        return tape.gradient(y, v)

    assert gradient() == 6
    assert v == 10


def test_jacobian_and_batch_jacobian(staged):
    @staged
    def jacobians():
        with al.GradientTape(persistent=True) as tape:
            x, rows = watched(tape, [1.0, 2.0], [[1.0, 2.0], [3.0, 4.0]])
            doubled, squares = 2 * x, rows**2
        return tape.jacobian(doubled, x), tape.batch_jacobian(squares, rows)

    whole, by_example = jacobians()
    assert_array_equal(whole, 2 * np.eye(2))
    assert_array_equal(by_example, [np.diag([2, 4]), np.diag([6, 8])])


@pytest.mark.parametrize(
    ("seed", "error", "sides"),
    [
        (np.ones(3, "float32"), ValueError, r"\(3,\).*\(2,\)"),
        (np.ones(2, "float64"), TypeError, "float64.*float32"),
    ],
)
def test_wrong_output_gradients_name_both_sides(staged, seed, error, sides):
    v = al.Variable([1.0, 2.0])

    @staged
    def gradient():
        with al.GradientTape() as tape:
            y = v * v
        return tape.gradient(y, v, output_gradients=seed)

    with pytest.raises(error, match=sides):
        gradient()


def test_wrong_count_of_output_gradients_names_both_sides_and_spares_the_tape():
    v = al.Variable(1.0)
    with al.GradientTape() as tape:
        targets = [v * v, v + v]
    with pytest.raises(ValueError, match=r"\[\*, \*\].*\[\*, \*, \*\]"):
        tape.gradient(targets, v, [1.0, 1.0, 1.0])
    assert tape.gradient(targets, v, [1.0, 10.0]) == 22


def test_reset_forgets_and_watched_variables_lists():
    a, b, frozen = al.Variable(2.0), al.Variable(3.0), al.Variable(4.0, trainable=False)
    with al.GradientTape() as tape:
        early = a * a
        tape.reset()
        y = early * b * frozen
    assert [id(v) for v in tape.watched_variables()] == [id(b)]
    assert tape.gradient(y, [a, b, frozen]) == [None, 16, None]


def test_only_watched_variables_count_when_automatic_watching_is_off():
    a, b = al.Variable(2.0), al.Variable(3.0)
    with al.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(b)
        y = a * b
    assert tape.gradient(y, [a, b]) == [None, 2]


def test_gradient_for_an_intermediate_value():
    v = al.Variable(3.0)
    with al.GradientTape() as tape:
        middle = v * v
        y = middle * middle
    assert tape.gradient(y, [middle, v]) == [18, 108]


def not_watched(tape):
    x = al.constant(3.0)
    with tape:
        return x * x, x


def an_integer(tape):
    x = al.Variable(3)
    with tape:
        return x * 2.0, x


def outside_the_tape(tape):
    x = al.Variable(3.0)
    with tape:
        y = x * x
    return y + 1, x


def stopped(tape):
    x = al.Variable(3.0)
    with tape:
        return al.stop_gradient(x * x) + 1, x


def through_numpy(tape):
    x = al.Variable(3.0)
    with tape:
        return al.constant(np.sin((x * x).numpy())) + 1, x


def rebuilt_from_numpy(tape):
    x = al.Variable(3.0)
    with tape:
        return al.constant(x.numpy() ** 2), x


def through_an_assignment(tape):
    x, store = al.Variable(3.0), al.Variable(0.0)
    with tape:
        store.assign(x * x)
        return store + 1, x


def unused(tape):
    x, other = al.Variable(3.0), al.Variable(1.0)
    with tape:
        return other * 2, x


def through_an_integer(tape):
    x = al.Variable(3.0)
    with tape:
        return x.astype("int32").astype("float32"), x


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (not_watched, "not watched"),
        (an_integer, "integer"),
        (outside_the_tape, "computed outside the tape"),
        (stopped, "stop_gradient"),
        (through_numpy, ".numpy()"),
        (rebuilt_from_numpy, ".numpy()"),
        (through_an_assignment, "an assignment"),
        (unused, "unused"),
        (through_an_integer, "goes through cast"),
    ],
)
def test_explain_names_the_cause_of_a_none(staged, program, cause):
    sentences = []

    @staged
    def gradient():
        tape = al.GradientTape()
        y, x = program(tape)
        found = tape.gradient(y, x)
        sentences.append(tape.explain(y, x))
        return found

    if program in (through_numpy, rebuilt_from_numpy) and staged is al.jit:
        with pytest.raises(TypeError, match=r"\.numpy\(\) needs a value"):
            gradient()
    else:
        assert gradient() is None
        assert cause in sentences[0]


def test_tape_works_after_an_error_inside_it():
    v = al.Variable([1.0, 2.0])
    with al.GradientTape() as tape:
        with pytest.raises(ValueError, match=r"(?s)\(2,\) and \(3,\).*v \+ anp.ones\(3\)"):
            v + anp.ones(3)
        y = v * v
    assert_array_equal(tape.gradient(y, v), [2, 4])


@pytest.mark.parametrize(
    ("stairs", "name"),
    [(lambda w: w // 2, "floor_divide"), (anp.round, "rint"), (anp.sign, "sign")],
)
def test_explain_and_diagnose_name_the_op_that_makes_a_gradient_zero(stairs, name):
    w = al.Variable([3.0, 5.0])
    with al.GradientTape() as tape:
        loss = anp.sum(stairs(w))
    assert tape.gradient(loss, w).tolist() == [0, 0]
    said = tape.explain(loss, w)
    assert "it is 0" in said and f"goes through {name}," in said
    (finding,) = al.diagnose(lambda: anp.sum(stairs(w))).findings
    assert (finding.kind, finding.op) == ("disconnected", name)


def test_explain_blames_an_exit_only_if_the_target_could_have_come_from_it():
    w, u = al.Variable(3.0), al.Variable(2.0)
    with al.GradientTape(persistent=True) as tape:
        squared, scaled = w * w, u * 5
        number = squared.item()
        from_others, from_number = scaled * u, u * number
    later = squared + 1
    assert "is unused" in tape.explain(from_others, w)
    assert "cut by .item()" in tape.explain(from_number, w)
    assert "outside the tape" in tape.explain(later, w)


def test_explain_sees_that_a_new_variable_has_no_history():
    w = al.Variable(3.0)
    with al.GradientTape() as tape:
        loss = al.Variable(w * 2) + 1
    assert "a Variable takes the value, but not its history" in tape.explain(loss, w)


def test_the_latest_way_off_the_tape_is_blamed():
    w = al.Variable(3.0)
    with al.GradientTape(persistent=True) as tape:
        print((w + 1).numpy())
        target = 2 * al.constant((w * w).item())
    assert ".item()" in tape.explain(target, w)
