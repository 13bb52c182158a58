"""`diagnose` names the kind, the op and the line of a broken program, and spares a healthy one."""

import inspect

import pytest

import autograd_lab as al
from tests.diagnosis.programs import BROKEN, HEALTHY


def marked_line(program):
    lines, first = inspect.getsourcelines(program)
    ((offset, text),) = [pair for pair in enumerate(lines) if pair[1].rstrip().endswith("# !")]
    return first + offset, text.strip()


@pytest.mark.parametrize(
    ("program", "kind", "phase", "op"), BROKEN, ids=[row[0].__name__ for row in BROKEN]
)
def test_a_broken_program_gets_its_kind_and_its_line(program, kind, phase, op):
    f, args, options = program()
    report = al.diagnose(f, *args, **options)
    (finding,) = report.findings
    assert (finding.kind, finding.phase, finding.op) == (kind, phase, op), report
    assert (finding.lineno, finding.source) == marked_line(program), report
    assert finding.fix
    if finding.trial:
        assert finding.trial.after < 0.05 < finding.trial.before


@pytest.mark.parametrize("program", HEALTHY, ids=lambda program: program.__name__)
def test_a_healthy_program_gets_no_finding(program):
    f, args, options = program()
    report = al.diagnose(f, *args, **options)
    assert not report.findings, report
    lowest, highest = report.safe_scales
    assert lowest <= highest
