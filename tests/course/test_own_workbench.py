"""Carrying a student's framework from notebook to notebook, in one file."""

import runpy
import traceback

import nbformat
import pytest

from autograd_lab.course import refresh
from autograd_lab.course.own import parts, workbench
from autograd_lab.course.own.definitions import source_of
from autograd_lab.course.own.side_by_side import side_by_side
from autograd_lab.course.own.step import STEPS
from autograd_lab.course.own.tape_picture import tape_graph
from tests.course.support import plain_text, run_cell, starter


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my_framework.py"


def opened(number, path, cells=(), fresh=False):
    """A notebook after Run All, in which these cells were run last."""
    names = {"__name__": "__main__"}
    mine = workbench.Workbench(number, names, path, fresh)
    for part in parts.REFERENCE.values():
        if part.notebook == number:
            run_cell(part.source if part.kind == "given" else starter(part), names)
    for cell in cells:
        run_cell(cell, names)
    return mine, names


def solutions(number):
    return [step.solution for step in STEPS.values() if step.part.notebook == number]


def label(mine, monkeypatch):
    shown = []
    monkeypatch.setattr(workbench, "display", lambda bundle, raw: shown.append(bundle))
    with mine.running():
        return shown[0]["text/plain"]


@pytest.mark.parametrize("number", range(20, 25))
def test_with_nothing_answered_nothing_is_written(number, path):
    opened(number, path)[0].save()
    assert not list(path.parent.iterdir())


def test_five_solved_notebooks_leave_the_reference_and_no_other_file(path, monkeypatch):
    for number in range(20, 25):
        mine, _ = opened(number, path, solutions(number))
        mine.save()
        mine.save()
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text("utf-8") == parts.REFERENCE_PATH.read_text("utf-8")
    assert label(mine, monkeypatch) == "This is your own code at work."


def test_the_next_notebook_runs_the_saved_code_even_if_it_is_wrong(path, monkeypatch, capsys):
    opened(20, path, [STEPS["multiply"].solution.replace("a * b", "a + b")])[0].save()
    assert "def backward" not in path.read_text()  # It would give the solution away.
    assert "still lacks record, exp, log, tanh, backward and" in capsys.readouterr().out
    mine, names = opened(21, path)
    assert (names["Tensor"](2.0) * 5).value == 7
    said = label(mine, monkeypatch)
    assert "standing in for `record`, `exp`" in said and "`value_and_grad` and notebook 21." in said
    assert said.endswith("the check fails for your `multiply`/`divide`.")
    mine, names = opened(21, path, fresh=True)
    assert (names["Tensor"](2.0) * 5).value == 10
    assert label(mine, monkeypatch).startswith("This is the reference")


def test_the_reference_stands_in_only_inside_the_block(path):
    mine, names = opened(20, path)
    with pytest.raises(ZeroDivisionError), mine.running():
        assert (names["Tensor"](2.0) * 5).value == 10
        raise ZeroDivisionError
    assert names["Tensor"](2.0) * 5 is None


def test_helpers_from_other_cells_are_saved_and_experiments_are_not(path):
    cells = [
        "import math\nfrom functools import partial\nONE = np.float16(1)\nunused = 7",
        "def unary(f, slope, x):\n"
        "    return record(f.__name__, f(x.value), [x], lambda g: [g * slope(x.value)])",
        "exp = partial(unary, np.exp, np.exp)\n"
        "log = lambda x: unary(np.log, lambda a: ONE / a * math.cos(0), x)\nprint('trying')",
        *[STEPS[name].solution for name in ("record", "backward", "value_and_grad")],
    ]
    opened(20, path, cells)[0].save()
    assert "unused =" not in path.read_text() and "trying" not in path.read_text()
    saved = runpy.run_path(str(path))
    x = saved["Tensor"](2.0)
    loss, gradients = saved["value_and_grad"](lambda: saved["log"](saved["exp"](x)), [x])
    assert [loss, *gradients] == pytest.approx([2, 1])


def test_an_answer_that_cannot_be_written_says_so_and_the_others_are_saved(path, capsys):
    cells = ["for SHIFT in [0]: pass", "def exp(x): return x + SHIFT", STEPS["record"].solution]
    opened(20, path, cells)[0].save()
    assert "NOT saved: exp, which needs `SHIFT`" in capsys.readouterr().out
    assert "def record" in path.read_text()


def test_a_fresh_copy_of_a_notebook_keeps_earlier_answers_and_edits(path):
    opened(20, path, solutions(20))[0].save()
    edited = path.read_text().replace("def add(", "# Mine.\ndef add(") + "\nLUCKY = 7\n"
    path.write_text(edited)
    opened(20, path, [STEPS["record"].solution])[0].save()
    assert path.read_text() == edited and list(path.parent.iterdir()) == [path]
    assert opened(21, path)[1]["LUCKY"] == 7


def test_each_version_that_would_be_lost_is_copied_first(path):
    versions = []
    for number in range(3):
        opened(21, path, [f"def relu(x): return x * {number}"])[0].save()
        versions.append(path.read_text())
    copies = sorted(path.parent.glob("my_framework_earlier/*"))
    assert [copy.read_text() for copy in copies] == versions[:2]


def test_a_part_that_does_not_run_is_named_and_kept(path, capsys):
    opened(20, path, solutions(20))[0].save()
    path.write_text(path.read_text().replace("def backward(", "def backward(("))
    mine, _ = opened(21, path, solutions(21))
    said = capsys.readouterr().out
    assert "the part backward does not run" in said and "but for backward from the ref" in said
    mine.save()
    assert "def backward((" in path.read_text()


def test_a_file_of_another_form_is_added_to(path):
    path.write_text("# My notes.\nLUCKY = 7\n")
    opened(20, path, solutions(20))[0].save()
    saved = runpy.run_path(str(path))
    assert saved["LUCKY"] == 7 and (saved["Tensor"](2.0) * 5).value == 10


def test_a_traceback_through_the_reference_shows_none_of_a_solution(path):
    mine, names = opened(20, path, [STEPS["multiply"].solution.replace("g * b, g * a", "g,")])
    with pytest.raises(ValueError) as caught, mine.running():
        names["value_and_grad"](lambda: names["Tensor"](2.0) * 5, [])
    frames = [x for x in traceback.extract_tb(caught.tb) if "reference" in x.filename]
    assert [(x.name, x.line) for x in frames] == [("value_and_grad", ""), ("backward", "")]


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("# %% Notebook 20, exercise: backward", ""),
    ],
    ids=["Notepad", "a lost heading"],
)
def test_a_harmless_edit_costs_nothing(edit, path, capsys):
    opened(20, path, solutions(20))[0].save()
    path.write_bytes(edit(path.read_text("utf-8")).encode())
    capsys.readouterr()
    opened(21, path, solutions(21))[0].save()
    started, saved = capsys.readouterr().out.splitlines()
    assert started == "You start from your own my_framework.py." and saved.startswith("Saved")


def test_a_file_in_another_encoding_is_named(path):
    path.write_text("# Café", "latin-1")
    with pytest.raises(ValueError, match=r"my_framework\.py is not UTF-8"):
        opened(21, path)


@pytest.mark.parametrize(
    ("cell", "is_spoiled"),
    [("K = [1]", False), ("K = [2]", False), ("K = []\nK.append(1)", True)],
    ids=["right", "wrong here too", "not all saved"],
)
def test_an_answer_that_is_right_only_in_the_notebook_is_named(cell, is_spoiled, path, capsys):
    answer = STEPS["relu"].solution.replace("a, 0)", "a * K[0], 0)")
    opened(21, path, [cell, answer])[0].save()
    assert ("`relu` passes here, but fails from the file" in capsys.readouterr().out) == is_spoiled


@pytest.mark.parametrize("second", [1, 2])
def test_two_helpers_of_one_name_are_named_if_they_differ(second, path, capsys):
    opened(20, path, ["def factor(): return 1", "def exp(x): return x * factor()"])[0].save()
    cells = [f"def factor(): return {second}", "def relu(x): return x * factor()"]
    opened(21, path, cells)[0].save()
    assert ("more than one `factor`" in capsys.readouterr().out) == (second == 2)


def test_the_checks_behind_the_label_print_nothing(path, monkeypatch, capsys):
    mine, _ = opened(20, path, ["def backward(tape, loss): print('here')"])
    assert "fails for your `backward`" in label(mine, monkeypatch)
    assert not capsys.readouterr().out


def test_a_name_that_was_built_in_stages_is_saved_with_all_of_them(path):
    cells = [
        "K = 7\nK = 1\nK += 1\ndef relu(x): return K * x\nsquares = [K * K for K in (5, 6)]",
        "def twice(f): return lambda x: f(f(x))\nrelu = twice(relu)",
    ]
    opened(21, path, cells)[0].save()
    assert runpy.run_path(str(path))["relu"](3) == 12 and "K = 7" not in path.read_text()


def without_the_cell(skipped, path):
    """Notebook 20 with the cells before `backward` run, but for one."""
    names = {"__name__": "__main__"}
    mine = workbench.Workbench(20, names, path)
    for name in "Tensor", "Tape", "record", "add", "multiply":
        if name != skipped:
            run_cell(parts.REFERENCE[name].source, names)
    run_cell("def program(): return Tensor(1.0) * 3 + 2", names)
    return mine, names


@pytest.mark.parametrize("cell", ["class Tape", "def record", "def add", "def multiply"])
def test_a_skipped_cell_is_named(cell, path):
    mine, names = without_the_cell(cell.split()[1], path)
    for run in tape_graph, lambda program: program():
        with pytest.raises(NameError, match=f"Run the cell with `{cell}`"), mine.running():
            run(names["program"])


def test_a_skipped_cell_is_named_in_the_guided_read():
    with pytest.raises(NameError, match="Run the cell with `class LossScale`"):
        side_by_side({}, "LossScale", "precision/loss_scale.py", "_dynamic_rule")


@pytest.mark.parametrize("name", ["typo", "broadcast_to"])
def test_a_name_that_no_cell_of_this_notebook_defines_gets_pythons_own_error(name, path):
    mine, names = opened(20, path)
    with pytest.raises(NameError, match=f"name '{name}' is not defined"), mine.running():
        eval(name, names)


COMMENTED = """\
# What I learned.

# The slope at 0.
SLOPE = 0  # By convention.


# A helper.
def positive(a):
    return a > SLOPE
    # Or >=?


# A note between the two.

# Above the decorator.
@functools.cache
def relu(x):
    '''Its text:

    # This is no comment.'''
    return positive(x)

# At the end."""


def test_comments_are_saved_in_their_places(path):
    mine, _ = opened(21, path, ["import functools  # For cache.", COMMENTED])
    mine.save()
    saved = parts.split(path.read_text())[1]["relu"].source
    assert sorted(filter(None, saved.splitlines())) == sorted(
        ["import functools  # For cache.", *filter(None, COMMENTED.splitlines())]
    )
    assert "# The slope at 0.\nSLOPE" in saved and "SLOPE\n    # Or >=?\n" in saved
    assert saved.endswith(COMMENTED[COMMENTED.index("# A note between") :])
    mine.save()
    assert list(path.parent.iterdir()) == [path]


def test_only_the_comment_right_above_an_experiment_is_left_out_with_it(path):
    cell = "# Mine.\nimport numpy as np\ndef relu(x): return x\n# Try it.\ny = relu(1)\n# Done."
    opened(21, path, [cell])[0].save()
    assert path.read_text().endswith("relu\n# Mine.\n\ndef relu(x): return x\n\n# Done.\n")


def test_a_comment_in_a_given_cell_is_saved(path):
    cell = f"# Read this again.\n{parts.REFERENCE['add'].source}"
    opened(20, path, [cell, STEPS["record"].solution])[0].save()
    assert cell in path.read_text()


def test_a_heading_pasted_from_the_file_is_not_saved_as_a_comment(path):
    cell = f"{parts.REFERENCE['record']}\n\n# %% Notebook 20, given: add"
    opened(20, path, [*solutions(20), cell])[0].save()
    assert parts.split(path.read_text())[1] == {part.name: part for part in parts.up_to(20)}


def test_what_a_magic_defines_is_saved(path):
    cells = [
        "from autograd_lab.course.own import layers as lesson\n"
        "mine = lesson.start(globals(), 'my_framework.py')",
        "%%capture\nONE = 1",
        "%time TWO = ONE + 1",
        "%%prun -q\ndef three(): return TWO + 1",
        "%%timeit -n1 -r1\nONE = 'only inside the timing'",
        "%%time\n\n# Timed.\ndef train_step(): return three()\n%time train_step()",
        f"%%time\n{STEPS['Dense'].solution}",
        "def cross_entropy():\n    %time 1",
        "mine.save()",
        "from autograd_lab.course.own.side_by_side import side_by_side\n"
        "print(side_by_side(globals(), 'Dense', 'engine/tape.py', 'Entry').panes[0][1])",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    refresh.run(notebook, path.parent)
    said, shown = map(plain_text, notebook.cells[-2:])
    assert said.count("NOT saved") == 1 and "cross_entropy, which uses a `%` or `!` line" in said
    assert runpy.run_path(str(path))["train_step"]() == 3
    assert "# Timed.\ndef train_step" in path.read_text()
    assert shown.strip() == STEPS["Dense"].solution and shown.strip() in path.read_text()


def test_a_timed_function_is_not_taken_from_a_later_cell_that_failed():
    used, never_defined = "def f(x):\n    return x + 1", "def f(x):\n    return x - 1"
    timed = f"get_ipython().run_cell_magic('time', '', {used!r})"
    namespace = {"In": [timed, f"typo\n{never_defined}"]}
    exec(compile(used, "<timed exec>", "exec"), namespace)
    assert source_of(namespace["f"]) == used
