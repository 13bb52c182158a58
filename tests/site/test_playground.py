"""The playground's Python, which needs no browser."""

import importlib
import json
import math

import numpy as np
import pytest

import autograd_lab as al
from docs.site.runtime import HERE


@pytest.fixture
def answer(monkeypatch):
    """In place of a tape's page, it gives the trace itself."""
    monkeypatch.syspath_prepend(HERE)
    playground, traces = importlib.import_module("playground"), []
    monkeypatch.setattr(al.Trace, "to_html", lambda trace: traces.append(trace))

    def answer(code, mode="tape", dtype="float32"):
        found = json.loads(playground.answer(code, mode, dtype))
        return found | ({"tape": traces[-1]} if "tape" in found else {})

    return answer


@pytest.mark.parametrize(
    "code, gradients",
    [
        ("e^x", {"x": math.e**2}),
        ("e = 3\ne^x", {"e": 6, "x": 9 * math.log(3)}),
        ("x = pi / 3\nsin(x)", {"x": 0.5}),
        ("min(x, inf) + max(y, 0, -x) + where(x > 0, 0, nan)", {"x": 1, "y": 1}),
        ("w = [1.0, 2.0]; w[0] * w[1]", {"w": [2, 1]}),
        ("w = [1.0, 2.0]; b = 3.0; (w * 2)[1] * w[0] * b", {"w": [12, 6], "b": 4}),
        ("w = [1, 2]\nsum(w[i] for i in range(len(w)))", {"w": [1, 1]}),
        ("w = [1, 2]\nsum(reshape(w, (2, 1)) * 3)", {"w": [3, 3]}),
        ("logits = [1, 2]\nsum(logits * 2)", {"logits": [2, 2]}),
        ("w = (1.0, 2.0)\nsum(w * 2)", {"w": [2, 2]}),
        ("w = [1.0, 2.0]; a = 0; rows = [1, 1]\nw[a] + sum(w[rows])", {"w": [1, 2]}),
        ("d = 2; a = 0; w = [0.5] * d\nsum(w * w, axis=a)", {"w": [1, 1]}),
        ("shape = 1, 2; w = np.ones(shape)\nsum(w * w)", {"w": [[2, 2]]}),
        ("x = y = 1 / 4\nz: float = 2**-1\nx * y * z", {"x": 1 / 8, "y": 1 / 8, "z": 1 / 16}),
        ("f = lambda a, b: a * b\ny = f(3, b=0.5)\nprint(y)", {"a": 0.5, "b": 3}),
        ("x = 0.0\nnn.softplus(x)", {"x": 0.5}),
        ("w = 2.0\nw -= 0.5\nw * w", {"w": 3}),
        ("w = [1.0, 2.0]\nfor _ in range(2): w -= w / 2\nsum(w)", {"w": [0.25, 0.25]}),
        ("total = 0.0\nfor i in range(3): total += x * i", {"total": 1, "x": 3}),
        ("def f(a):\n    a *= a\n    return a\nf(3)", {"a": 6}),
        ("w *= 2\nw * w", {"w": 16}),
        ("y = x * x\nz = x * 3\ny += z", {"x": 7}),
    ],
)
def test_every_input_gets_its_gradient(answer, code, gradients):
    trace = answer(code)["tape"]
    found = {x.name: x.grad for x in trace.leaves if x.name and x.grad is not None}
    assert found.keys() == gradients.keys()
    for name, expected in gradients.items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-5)
    assert "left the tape" not in str(trace.notes)


@pytest.mark.parametrize(
    "code, dtype, said",
    [
        ("a = 1e-8; x = 300.0; x * a", "float16", "1e-08 in `a` becomes 0 in float16"),
        ("a = [1.0, 1e-7]; sum(a)", "float16", "1e-07 in `a` becomes 1.1921e-07"),
        ("a = 70000; a / 2", "float16", "70000 in `a` becomes inf"),
        ("x * sqrt(1e-10)", "float16", "1e-10 in `sqrt(…)` becomes 0 in float16"),
        ("sum(array([1e-10]))", "float16", "1e-10 in `array(…)` becomes 0 in float16"),
        ("a = 1e-50; a * 2", "float32", "becomes 0 in float32"),
    ],
)
def test_an_input_that_does_not_fit_gets_a_warning(answer, code, dtype, said):
    for mode in "tape", "diagnosis":
        found = answer(code, mode, dtype)
        assert said in found["warning"]["message"]
        assert "No problem" not in found.get("report", "")


@pytest.mark.parametrize(
    "code, dtype, said",
    [
        ("x = 1.0001; x - 1", "float16", "1.0001 in `x` becomes 1 in float16"),
        ("x = 16777217; x - 1", "float32", "becomes 16777216"),
        ("x = np.arange(-1, 1, 0.1); sum(x)", "float16", "becomes -0"),
        ("sum(arange(3) / 2)", "float16", "is in float32, not float16"),
        ("sqrt(1.0001)", "float16", "1.0001 in `sqrt(…)` becomes 1 in float16"),
        ("x = al.Variable(300.0); x * x", "float16", "is in float32, not float16"),
        ("x = 0.1; y = 1e30; x * y", "float32", None),
        ("x = [0.5, 0.0]; sum(x.astype('float32'))", "float16", None),
        ("x = np.array([300.0], 'float64'); sum(x * x)", "float16", None),
    ],
)
def test_a_clean_report_says_when_it_is_of_other_numbers(answer, code, dtype, said):
    found = answer(code, "diagnosis", dtype)
    assert "No problem" in found["report"]
    assert [said in note for note in found["notes"]] == ([True] if said else [])


@pytest.mark.parametrize(
    "code",
    [
        "x = [20.0, 1.0]\nexp(x) / sum(exp(x))",
        "logits = [20, 1]\nsum(exp(logits))",
        "x = np.full(1000, 100.0)\nsum(x)",
        "x = 300.0\nmax(x, 0) * x",
        "x * exp(12)",
        "y = 1.0\nz = x * 2\ny *= 300 * z * z * z * z",
    ],
)
def test_a_report_is_only_about_the_typed_code(answer, code):
    report = answer(code, "diagnosis", "float16")["report"]
    assert "Overflow in the forward pass" in report
    assert ".py" not in report
    assert "optimizer=" not in report


@pytest.mark.parametrize(
    "literal, text",
    [
        ("'x² − b^2'", "x² − b^2"),
        ('"it’s “so” \\" ×"', 'it’s “so” " ×'),
        ("“a − b”", "a − b"),
        ("'''\n%matplotlib\n\t```\n'''", "\n%matplotlib\n\t```\n"),
    ],
)
def test_text_in_quotes_stays_as_it_is(answer, literal, text):
    found = answer(f"  # It's a test.\n  print({literal})\n  x² − 1  # That's all.")
    assert found["printed"] == text + "\n"
    assert found["tape"]["x"].grad == 4


@pytest.mark.parametrize("mode, key", [("tape", "tape"), ("diagnosis", "report")])
def test_the_code_shows_a_picture_of_its_own_only_if_it_made_one(answer, mode, key):
    assert key in answer("if False: al.trace()\nx * x", mode)
    own = answer("from autograd_lab import trace as tr\nwith tr() as t: x * x\nx + 1", mode)
    assert own["tape"].op_counts == {"multiply": 1}
    for use in "{}", "r = {}\nx", "print({})":
        code = "x = 300.0\nd = al.diagnose\n" + use.format("d(lambda: x * x)")
        assert "Overflow" in answer(code, mode, "float16")["report"]


@pytest.mark.parametrize(
    "code, advice",
    [
        ("sin²(x)", "`sin(x)^2`"),
        ("√x", "`sqrt(x)`"),
        ("2π", "A product needs"),
        ("x y", "A product needs"),
        ("w = al.Variable(2.0)\nw -= 1", "assign_sub"),
        ("for i in range(n): x = x * x", "`n = 3`"),
    ],
)
def test_a_mistake_gets_advice_that_fits(answer, code, advice):
    assert advice in answer(code)["mistake"]["message"]


@pytest.mark.parametrize("sign", ["+", "-", "*", "/", "**", "//", "%", "@"])
def test_an_update_of_an_input_is_the_plain_operator(answer, sign):
    start = "w = [[3.0, 5.0], [2.0, 7.0]]; u = [[2.0, 3.0], [4.0, 2.0]]\n"
    short, long = (answer(f"{start}{x}\nsum(w)") for x in (f"w {sign}= u", f"w = w {sign} u"))
    assert short["tape"].op_counts == long["tape"].op_counts
    assert short["tape"].nodes[-1].value == long["tape"].nodes[-1].value


def test_a_last_update_is_what_is_diagnosed(answer):
    code = "x = 200.0\ny = x * x\nz = y * 1\ny += z"
    assert "The loss is inf" in answer(code, "diagnosis", "float16")["report"]


@pytest.mark.parametrize("dtype, error", [("float64", 1e-15), ("float16", 2e-3)])
@pytest.mark.parametrize(
    "code, value",
    [
        ("sqrt(2)", math.sqrt(2)),
        ("x * anp.log(pi)", 2 * math.log(math.pi)),
        ("from autograd_lab.numpy import power as p\np(2, 0.1)", 2**0.1),
        ("def f(): return sigmoid(1)\nf()", 1 / (1 + math.exp(-1))),
        ("sum(ones(3) / 7)", 3 / 7),
        ("mean([0.1, 0.2])", 0.15),
        ("sum(sqrt(arange(3)))", 1 + math.sqrt(2)),
        ("linspace(0, 1, 4)[1]", 1 / 3),
        ("where(x > 0, 0.1, 0)", 0.1),
        ("meshgrid([0.3], [0.1])[1]", 0.1),
    ],
)
def test_a_call_on_plain_numbers_is_in_the_chosen_dtype(answer, code, value, dtype, error):
    result = answer(code, dtype=dtype)["tape"].nodes[-1].value
    assert result.dtype == dtype
    np.testing.assert_allclose(np.float64(result), value, error)


@pytest.mark.parametrize(
    "call, dtype",
    [
        ("ones(3, 'float32')", "float32"),
        ("ones(3, dtype=np.float32)", "float32"),
        ("sqrt(np.float32(2))", "float32"),
        ("sqrt(x.astype('float32'))", "float32"),
        ("sqrt(al.constant(2))", "float32"),
        ("arange(3)", "int64"),
        ("argmax([0.5, 1.0])", "int64"),
    ],
)
def test_a_call_keeps_a_dtype_that_was_asked_for_or_is_whole(answer, call, dtype):
    assert answer(f"print({call}.dtype)\nx * x", dtype="float64")["printed"] == f"{dtype}\n"


def test_the_trials_of_a_call_leave_no_trace(answer):
    assert answer("x * sqrt(2)", dtype="float16")["tape"].op_counts == {"sqrt": 1, "multiply": 1}


@pytest.mark.parametrize("call", ["sin(arange(2049, 2050))", "average([1, 2], weights=[1e-9, 1])"])
def test_a_rounded_tensor_or_option_is_told_of(answer, call):
    assert f"{call.partition('(')[0]}(…)" in str(answer(f"x * {call}", "tape", "float16"))
