import copy
import inspect
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autograd_lab as al
import autograd_lab.numpy as anp
from autograd_lab.dtypes.truncation import truncate
from autograd_lab.engine import TensorLike
from tests.storage.support import measured


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda: al.constant(1.0), "float32"),
        (lambda: al.constant(np.ones(2)), "float64"),
        (lambda: al.constant(1, "float16") * 2.0, "float16"),
        (lambda: al.constant(1, "float16") * np.float64(2), "float16"),
        (lambda: al.constant(1, "float16") * al.constant([2]), "float16"),
        (lambda: al.constant(1, "float16") * al.constant(1.0), "float32"),
        (lambda: al.constant(1, "float16") * al.constant(1, "bfloat16"), "float32"),
        (lambda: al.constant(1, "float8_e4m3fn") + 1, "float8_e4m3fn"),
        (lambda: al.constant(1) / 2, "float32"),
    ],
)
def test_promotion(staged, make, dtype):
    assert staged(make)().dtype.name == dtype


def test_number_passed_to_jit_is_as_weak_and_exact_as_a_literal(backend):
    scale = al.jit(lambda x, factor: x * factor)
    assert scale(al.constant(1e-3, "float16"), 65536.0) == np.float16(65.56)
    assert scale(al.constant(1, "float64"), 0.1).item() == 0.1


def test_float64_rounds_to_float16_directly(staged):
    just_above_a_tie = 1 + 2.0**-11 + 2.0**-40
    assert staged(lambda x: al.cast(x, "float16"))(np.array(just_above_a_tie)) == 1 + 2.0**-10


@pytest.mark.parametrize(
    ("value", "error", "cause"),
    [
        ([[1.0, 2.0], [3.0]], ValueError, "ragged"),
        ("3.0", TypeError, "string"),
        ([1.0, None], TypeError, "None"),
        (1j, TypeError, "Complex"),
    ],
)
def test_bad_input_names_the_cause_and_the_line(value, error, cause):
    with pytest.raises(error, match=rf"(?s){cause}.*al\.constant\(value\)"):
        al.constant(value)


SILENT_EXITS = [float, math.sin, np.asarray, lambda t: np.array([t, t]), copy.copy]


@pytest.mark.parametrize("leave", SILENT_EXITS)
@pytest.mark.parametrize(
    "transform", [al.grad, lambda f: lambda x: al.jvp(f, (x,), (x,)), lambda f: al.grad(al.jit(f))]
)
def test_no_silent_way_off_a_transform(transform, leave):
    with pytest.raises(TypeError, match=r"silently drop|needs a value"):
        transform(lambda x: x * leave(2 * x))(1.0)


def test_value_computed_from_a_taped_closure_cannot_leave_jit_as_a_number():
    def outer(w):
        return al.jit(lambda x: x * float(2 * w))(1.0)

    with pytest.raises(TypeError, match="needs a value"):
        al.grad(outer)(1.0)


def test_deliberate_ways_off_the_tape(capsys):
    def f(x):
        print(f"{x:.2f}", x)
        return x * x.item() * x.numpy() * al.stop_gradient(x)

    assert al.grad(f)(2.0) == 8
    assert capsys.readouterr().out == "2.00 2.0\n"


def test_tensors_share_no_writable_memory_with_the_caller():
    array = np.ones(2)
    x = al.constant(array)
    array[0] = 5
    with pytest.raises(ValueError, match="read-only"):
        x.numpy()[1] = 5
    assert_array_equal(x, [1, 1])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))])
def test_copied_variable_has_its_own_gradient(duplicate):
    v = al.Variable(2.0, "bfloat16", name="v")
    twin = duplicate(v)
    with al.GradientTape() as tape:
        y = v * 3 + twin * 5
    assert tape.gradient(y, [v, twin]) == [3, 5]


def test_variable_keeps_its_shape_and_kind():
    v, count = al.Variable([1.0, 2.0]), al.Variable(1)
    with pytest.raises(ValueError, match=r"\(3,\).*\(2,\)"):
        v.assign(anp.ones(3))
    with pytest.raises(TypeError, match="truncated"):
        count.assign(1.5)
    with pytest.raises(TypeError, match="assign_sub"):
        v -= 1
    assert_array_equal(v.assign_add(1).assign_sub([0.5, 1]), [1.5, 2])


def test_missing_device_lists_those_that_are_there():
    missing = f"gpu:{len(al.devices()) - 1}"
    with pytest.raises(RuntimeError, match=f"{missing}.*cpu"):
        al.device(missing)
    assert al.constant(1.0).device == "cpu"


def test_op_callback_hears_both_passes_and_shows_a_promotion():
    events = []
    with al.op_callback(lambda event: events.append((event.op, event.phase))):
        x, y = al.constant(2, "float16"), al.constant(3.0)
        with al.GradientTape() as tape:
            tape.watch(y)
            z = x * y
        tape.gradient(z, y)
    assert events == [("cast", "forward"), ("multiply", "forward"), ("multiply", "backward")]


def test_float16_prints_whole_numbers_in_full_and_others_in_their_fewest_digits():
    values = [2048, 65504, 0.1, 6e-8, 0, -np.inf]
    shown = [str(al.constant(value, "float16")) for value in values]
    assert shown == ["2048.0", "65504.0", "0.1", "6e-08", "0.0", "-inf"]
    assert repr(al.constant([2048, 1000.5], "float16")) == "Tensor([2048. , 1000.5], dtype=float16)"


def test_names_from_other_frameworks_point_to_ours():
    x = al.Variable(1.0)
    with pytest.raises(AttributeError, match="GradientTape"):
        x.backward()
    with pytest.raises(AttributeError, match="stop_gradient"):
        (x * 2).detach()
    with pytest.raises(AttributeError, match="Use remat"):
        al.checkpoint(anp.sin)
    assert "assign" in dir(x)
    assert "backward" not in dir(x)


@pytest.mark.parametrize("transform", [al.grad, al.jacobian, al.vmap, al.jit, al.remat])
def test_transform_of_a_value_says_to_pass_the_function(transform):
    with pytest.raises(TypeError, match=r"must be a function, but got a Tensor"):
        transform(anp.sin(1.0))


def test_every_public_function_can_be_pickled():
    for module in anp, anp.linalg, al.nn:
        for name in module.__all__:
            if inspect.isfunction(function := getattr(module, name)):
                assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_a_float_that_does_not_fit_an_integer_is_not_left_to_the_processor(dtype):
    values = [3.7, -3.7, 300.0, 3e9, -3e9, 1e19, 1e30, -1e30, np.inf, np.nan]
    bits, kind = 8 * np.dtype(dtype).itemsize, np.dtype(dtype)
    limit = 2**31 if bits < 32 or dtype == "int32" else 2**63
    top = 2**64 if dtype == "uint64" else limit
    whole = [int(x) if -limit < x < top else -limit for x in values]
    want = np.array([n % 2**bits for n in whole], f"u{kind.itemsize}").view(kind)
    with np.errstate(invalid="raise"):  # NumPy raises where a cast is undefined.
        np.testing.assert_array_equal(truncate(np.array(values), kind), want)
    for f in (lambda x: x.astype(dtype), al.jit(lambda x: x.astype(dtype))):
        np.testing.assert_array_equal(f(al.constant(values, "float64")), want)


def test_no_kind_of_tensor_hides_a_method():
    kinds, methods = [TensorLike], {name for name in dir(np.ndarray) if name[0] != "_"}
    for kind in kinds:
        kinds += kind.__subclasses__()
        hidden = {name for name in vars(kind).get("__slots__", ()) if name in methods}
        assert not hidden, kind


@pytest.mark.parametrize("shape", [(1001,), (7, 8, 20), (2, 2048, 512)])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_large_tensor_prints_as_numpy_does_without_converting_all_of_it(shape, dtype):
    values = np.random.default_rng(0).integers(-99, 99, shape).astype("float32")
    x = al.constant(values, dtype)
    assert str(x) == str(values)
    assert measured(lambda: str(x))[1] < 2**18
