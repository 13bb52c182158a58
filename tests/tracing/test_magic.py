"""`%autograd_trace`, in an IPython shell."""

import gc
import re
import sys
import traceback
import weakref

import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import autograd_lab as al


@pytest.fixture
def shell():
    main = sys.modules["__main__"]
    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell.instance(config=config, colors="nocolor")
    run(shell, "%load_ext autograd_lab")
    run(shell, "import autograd_lab as al, autograd_lab.numpy as anp")
    run(shell, "x, w = al.Variable(2.0), al.constant(3.0)")
    yield shell
    InteractiveShell.clear_instance()
    sys.modules["__main__"] = main


def run(shell, code):
    outcome = shell.run_cell(code, store_history=True)
    outcome.raise_error()
    return outcome.result


def test_the_line_form_returns_and_shows_the_trace(shell, capsys):
    trace = run(shell, "%autograd_trace x * w + 1")
    assert isinstance(trace, al.Trace)
    assert [node.source for node in trace.nodes] == ["x * w", "x * w + 1"]
    assert "Trace(2 ops, result = 7, grad x = 3, grad w = 2)" in capsys.readouterr().out


def test_the_cell_form_keeps_its_names_and_the_cells_line_numbers(shell, capsys):
    assert run(shell, "%%autograd_trace -o t\n\nh = x * w\n# A comment.\nloss = h * h") is None
    assert [(node.name, node.lineno) for node in run(shell, "t").nodes] == [("h", 3), ("loss", 5)]
    assert run(shell, "loss.item()") == 36
    assert "loss = 36, grad x = 36" in capsys.readouterr().out


def test_the_line_form_knows_its_line_and_a_functions_locals(shell):
    code = "def f(a):\n    t = %autograd_trace sum(a * k for k in (1, 2))\n    return t\nf(x)"
    trace = run(shell, code)
    assert trace["a"].grad == 3
    assert {node.lineno for node in trace.nodes} == {2}


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("x * -w", -6),
        ("-x * w", -6),
        ("--x * w --w", 9),
        ("-o * x", -10),
        ("-o if o < 0 else x * o", 10),
        ("x * {'k': w}['k']", 6),
        ("x * len(f'{k}$k')", 8),
        ("x * w  # Why not?!", 6),
        ("y = x * w; y + 1", 7),
    ],
)
def test_code_is_not_taken_for_options_or_expanded(shell, code, value):
    run(shell, "k, o = 12, al.constant(5.0)")
    assert run(shell, f"%autograd_trace {code}").nodes[-1].value == value


@pytest.mark.parametrize("ending", ["loss", "y = loss", "print(loss)", "loss.item()"])
def test_the_scalar_that_the_code_ends_in_is_differentiated(shell, ending):
    run(shell, f"%%autograd_trace -o t\nloss = x * w\nx * 100\n{ending}")
    assert run(shell, "t")["x"].grad == 3


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("loss = x * w\nroot = anp.sqrt(loss)\nprint('root', root)", "loss"),
        ("loss = (lambda: x * w)()\nprint(f'{loss / 2:.1f}', x * 5)", "loss"),
        ("L = x * w\nright = (L > 0).astype(float).mean()\nprint(L, right)", "L"),
        ("h = x * 1\nL = h * w\nprint(h, L)", "L"),
        ("L = x * w\nprint('done')", "L"),
    ],
)
def test_a_cell_that_ends_in_a_print_differentiates_its_loss_and_says_so(shell, code, name):
    run(shell, f"%%autograd_trace -o t\n{code}")
    trace = run(shell, "t")
    assert trace["x"].grad == 3
    assert f"the trace differentiates {name} = " in " ".join(trace._view().picture().caption)


@pytest.mark.parametrize("name", ["loss", "x"])
def test_a_finished_value_gets_advice_that_works(shell, name):
    run(shell, "loss = x * w")
    (note,) = run(shell, f"%autograd_trace {name}").notes
    line, cell = re.findall("`(.*?)`", note)
    assert run(shell, line)["x"].grad == 3
    run(shell, f"{cell} -o t\nloss = x * w")
    assert run(shell, "t")["x"].grad == 3


def test_predict_keeps_the_answers_out_of_the_output(shell, capsys):
    run(shell, "%%autograd_trace --predict\nloss = x * w")
    assert capsys.readouterr().out.strip() == "Trace(1 op, answers hidden)"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--predcit x * w", "no option --predcit. Is it --predict"),
        ("--predcit (x * w)", "no option --predcit"),
        ("--colour-by dtype x * w", "Is it --color-by"),
        ("--verbose -x", "no option --verbose"),
        ("-predict x * w", "Is it --predict"),
        ("-p x * w", "no option -p"),
        ("--step", "value of --step STEP"),
        ("x * w --predict", "--predict must come before"),
        ("x * w --step 3", "--step must come before"),
        ("x * w -o t", "-o must come before"),
    ],
)
def test_a_mistyped_option_lists_the_valid_ones(shell, line, message):
    with pytest.raises(UsageError, match=f"{message}.*--unfold LEVELS"):
        shell.find_magic("autograd_trace")(line)


@pytest.mark.parametrize(("line", "kind"), [("-nowhere * x", NameError), ("-x +* 2", SyntaxError)])
def test_a_slip_in_the_code_is_not_taken_for_an_option(shell, line, kind):
    with pytest.raises(kind):
        shell.find_magic("autograd_trace")(line)


def test_options_set_the_picture_and_the_limits(shell):
    options = "--step start --predict --color-by=gradient --unfold 0 --direction down --max-ops 1"
    trace = run(shell, f"%autograd_trace {options} x * w * w")
    view = trace._view()
    assert (view.step, view.predict, view.color_by, view.direction) == (0, True, "gradient", "down")
    assert len(trace.nodes) == 1


@pytest.mark.parametrize(
    ("line", "cell", "message"),
    [
        ("", None, "no code"),
        ("x * w", "x", "Cannot read 'x \\* w'"),
        ("-o 1st", "x", "Cannot read"),
        ("--predcit", "x", "Is it --predict"),
        ("--color-by size x", None, "none, dtype"),
        ("--max-ops many x", None, "whole number"),
    ],
)
def test_a_bad_line_says_how_to_write_it(shell, line, cell, message):
    with pytest.raises(UsageError, match=message):
        shell.find_magic("autograd_trace")(line, cell)


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("anp.ones(3) + anp.ones(4)", ValueError),
        ("al.constant([[1], [2, 3]])", ValueError),
        ("x * 'three'", TypeError),
        ("tape.gradient(y, x), tape.gradient(y, x)", RuntimeError),
        ("nowhere * 2", NameError),
    ],
)
def test_an_error_ends_at_the_users_line_and_the_next_cell_works(shell, code, kind):
    cell = f"%%autograd_trace -o t\nwith al.GradientTape() as tape:\n    y = x * w\n{code}"
    error = shell.run_cell(cell, store_history=True).error_in_exec
    assert type(error) is kind
    last = traceback.extract_tb(error.__traceback__)[-1]
    assert (last.lineno, last.line) == (4, code)
    assert run(shell, "t").nodes[0].value == 6
    assert run(shell, "%autograd_trace x * x")["x"].grad == 4


def test_running_a_cell_again_and_again_does_not_keep_every_trace(shell):
    traces = []
    for _ in range(10):
        run(shell, "%%autograd_trace -o t\nx * w")
        traces.append(weakref.ref(shell.user_ns["t"]))
    gc.collect()
    assert [trace() is not None for trace in traces] == [False] * 6 + [True] * 4


def test_a_syntax_error_has_the_cells_line(shell):
    error = shell.run_cell("%%autograd_trace\ny = x\ny +* 2").error_in_exec
    assert (type(error), error.lineno, error.text.strip()) == (SyntaxError, 3, "y +* 2")


def test_an_interrupt_stops_the_listening(shell):
    shell.run_cell("%%autograd_trace -o t\nx * w\nraise KeyboardInterrupt")
    run(shell, "x * x")
    assert len(run(shell, "t").nodes) == 1


def test_past_its_bytes_the_magic_still_goes_back_and_marks_underflow(shell):
    run(shell, "v = al.Variable(anp.ones(8), 'float16')")
    trace = run(shell, "%autograd_trace --max-bytes 0 (v * 1e-4 * 1e-4 + v * 3).sum()")
    assert trace.nodes[0].value is None
    assert trace["v"].grad.tolist() == [3] * 8
    assert "→ 0" in trace.to_svg()


@pytest.mark.parametrize("code", ["%autograd_trace {} x * w", "%%autograd_trace {}\nx * w"])
def test_a_step_past_the_end_is_a_usage_error_and_the_trace_can_still_be_shown(shell, code):
    with pytest.raises(UsageError, match=r"^--step: This trace has steps 0 to 4, but got: 99$"):
        run(shell, code.format("-o t --step 99"))
    assert "x * w" in shell.user_ns["t"].to_svg()
