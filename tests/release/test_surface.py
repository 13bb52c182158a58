"""Every name, call and option of a release still works."""

import sys
import types
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import autograd_lab as al
from tests.release import signatures, surface

CHECKOUT = Path(__file__).parents[2]
MAGIC_VALUES = {
    "-o": ["kept"],
    "--predict": [""],
    "--step": ["1", "start", "forward", "end", "trouble"],
    "--color-by": ["none", "dtype", "gradient", "trouble"],
    "--unfold": ["1"],
    "--direction": ["right", "down"],
    "--max-ops": ["100"],
    "--max-bytes": ["1000"],
}


@pytest.fixture(params=surface.RELEASES, ids=lambda folder: folder.name)
def pinned(request):
    return surface.read((request.param / "surface.txt").read_text(encoding="utf-8"))


@pytest.fixture
def shell():
    main = sys.modules["__main__"]
    yield InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    InteractiveShell.clear_instance()
    sys.modules["__main__"] = main


def test_the_released_names_accept_the_released_calls(pinned):
    faults = list(surface.faults(pinned))
    assert not faults, "\n".join(faults)


def test_the_command_has_the_released_flags(pinned):
    main = surface.command_line(CHECKOUT)
    for command in "autograd-lab", "autograd-lab trace":
        assert set(pinned[f"$ {command}"]) <= set(surface.flags(main, command))


def test_the_magic_takes_the_released_options(pinned, shell):
    shell.run_line_magic("load_ext", "autograd_lab")
    shell.user_ns["x"] = al.Variable(3.0)
    for option in pinned["%autograd_trace"]:
        for value in MAGIC_VALUES[option]:
            trace = shell.run_line_magic("autograd_trace", f"{option} {value} x * x")
            assert sum(trace.op_counts.values()) == 1, (option, value)
    shell.run_cell_magic("autograd_trace", "-o cell", "y = x * x")
    assert isinstance(shell.user_ns["kept"], al.Trace)
    assert isinstance(shell.user_ns["cell"], al.Trace)


def breaks(old, new):
    return list(signatures.breaks(signatures.from_text(old), signatures.from_text(new)))


def test_the_checker_allows_what_breaks_no_call():
    for old, new in [
        ("(a, b=1)", "(a, b=1, c=2, *, d=3)"),
        ("(a, b)", "(a, b=1, *rest, **options)"),
        ("(a, /)", "(renamed)"),
        ("(a, *, b=1, c=2)", "(a, c=2, *, b=1)"),
        ("(*args, **kwargs)", "(*values, more=1, **options)"),
    ]:
        assert breaks(old, new) == []


def test_the_checker_refuses_what_breaks_a_call():
    for old, new, reason in [
        ("(a, b)", "(a, c)", "b is gone"),
        ("(a, b)", "(b, a)", "a is gone"),
        ("(a, b=1)", "(a)", "b is gone"),
        ("(a, b=1)", "(a, new=0, b=1)", "b is gone"),
        ("(a, b=1)", "(a, *, b=1)", "b is gone"),
        ("(a)", "(a, /)", "a is gone"),
        ("(*, a=1)", "(**options)", "a is gone"),
        ("(a=1)", "(a=2)", "a no longer defaults to 1"),
        ("(a=1)", "(a)", "a no longer defaults to 1"),
        ("(a)", "(a, *, b)", "b is new"),
        ("(a, *rest)", "(a)", "*rest is gone"),
        ("(a, *rest)", "(a, b=1, *rest)", "b takes a value from *rest"),
        ("(**options)", "(a=1)", "**options is gone"),
    ]:
        assert breaks(old, new)[0].startswith(reason), (old, new)


def test_the_checker_finds_what_a_module_has_lost(monkeypatch):
    class Base:
        size = property(len)

        def run(self, steps=1): ...

    class Child(Base):
        def run(self, steps=2): ...

    module = types.ModuleType("changed")
    vars(module).update(Base=Base, Child=Child, Stranger=dict, f=lambda y: y)
    monkeypatch.setitem(sys.modules, "changed", module)
    lines = ["f(x)", "g", "Base", "Base.run(steps=1)", "Child", "Child < changed.Base"]
    lines += ["Child.__lt__", "Child.size =", "Stranger < changed.Base"]
    faults = "\n".join(surface.faults({"changed": lines}))
    for fault in [
        "f: x is gone",
        "g is gone",
        "Child.run: steps no longer defaults to 1",
        "Child.__lt__ is gone",
        "Child.size can no longer be assigned",
        "Stranger no longer extends changed.Base",
    ]:
        assert f"changed.{fault}" in faults
    assert "changed.Base." not in faults
