"""`Step`: an exercise whose answer is one part of a framework, and calls the other parts."""

from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace

from autograd_lab.analysis.wording import listed
from autograd_lab.course.exercise import Exercise, Mistake, Unanswered, comes_from_a_blank
from autograd_lab.course.own import parts
from autograd_lab.course.own.definitions import functions_of, is_blank, is_empty

Framework = SimpleNamespace
"""The definitions that an answer runs among, as attributes."""

STEPS: dict[str, "Step"] = {}


class Step(Exercise):
    """The part of `reference.py` with this `name` is the solution.

    `test(framework)` returns praise, or raises `Mistake`. An answer is right if it passes among the
    student's other parts, with the reference in place of those that are missing or wrong. So one
    mistake fails only one step.
    """

    def __init__(self, name: str, test: Callable[[Framework], str], hints: Sequence[str]) -> None:
        self.part, self._test = parts.REFERENCE[name], test
        super().__init__(
            self._judge_step, answers=self.part.defines, hints=hints, solution=self.part.source
        )
        STEPS[name] = self

    def _judge_step(self, *answers: object) -> str:
        named = dict(zip(self.answers, answers, strict=True))
        if all(map(is_blank, answers)):
            raise Unanswered
        for name, answer in named.items():
            if not callable(answer):
                raise Mistake(f"`{name}` is now `{answer!r:.40}`. Run the cell that defines it.")
        functions = [function for answer in answers for function in functions_of(answer)]
        namespace = functions[0].__globals__ if functions else {}

        # With 21 at least, since an op that is made of others may need `broadcast_to`.
        others = [x for x in parts.up_to(max(self.part.notebook, 21)) if x is not self.part]
        every = {name for part in others for name in part.defines}
        unwritten = {name for name in every if name not in namespace or is_blank(namespace[name])}

        def trial(borrowed: Iterable[str], step: Step = self) -> str | Exception:
            """The praise or the error, with the reference's definitions of the `borrowed` names."""
            try:
                with parts.standing_in(namespace, borrowed), parts.replaced(namespace, named):
                    return step._test(Framework(**namespace))
            except Exception as error:
                return error

        if isinstance(outcome := trial(unwritten), str):
            return outcome
        outcome = trial(borrowed := every)
        if not isinstance(outcome, str | Mistake):
            # It may crash for want of what the student added to another part, such as an operator.
            borrowed = set(unwritten)
            for step in [STEPS[x.name] for x in others if x.kind == "exercise"]:
                if isinstance(trial(borrowed, step), Exception):
                    borrowed.update(step.answers)
            outcome = trial(borrowed)
        if isinstance(outcome, Exception):
            if empty := [f"`{x.__qualname__}`" for x in functions if is_empty(x)]:
                raise Mistake(f"You have yet to write {listed(empty)}.")
            if comes_from_a_blank(outcome):
                raise Mistake("There is still a `...` to replace in what you wrote.")
            raise outcome
        suspects = borrowed - unwritten
        return outcome + _blame(
            [
                part
                for part in others
                if (own := suspects.intersection(part.defines))
                and isinstance(trial(borrowed - own), Exception)
            ]
        )


def _blame(at_fault: Sequence[parts.Part]) -> str:
    if not at_fault:
        return ""
    places = [f"`{'`/`'.join(part.defines)}` (notebook {part.notebook})" for part in at_fault]
    return (
        f"\nBut it works only with the reference in place of your {listed(places)}. "
        "Mend that. If it is in an earlier notebook, save there, and run `start` again here."
    )
