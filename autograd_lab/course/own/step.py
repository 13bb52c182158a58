"""`Step`: an exercise whose answer is one part of a framework, and calls the other parts."""

import itertools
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
    student's other parts, or else among the reference's. So one mistake fails only one step.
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

        def among_the_reference(names: Iterable[str]) -> str:
            with parts.standing_in(namespace, names), parts.replaced(namespace, named):
                return self._test(Framework(**namespace))

        def praise_among(names: Iterable[str]) -> str | None:
            try:
                return among_the_reference(names)
            except Exception:
                return None

        try:
            return among_the_reference([])
        except Exception as error:
            among_their_own = error
        # With 21 at least, since an op that is made of others may need `broadcast_to`.
        others = [x for x in parts.up_to(max(self.part.notebook, 21)) if x is not self.part]
        names = {name for part in others for name in part.defines}
        try:
            praise = among_the_reference(names)
        except Exception as error:
            if empty := [f"`{x.__qualname__}`" for x in functions if is_empty(x)]:
                raise Mistake(f"You have yet to write {listed(empty)}.") from None
            if comes_from_a_blank(error):
                raise Mistake("There is still a `...` to replace in what you wrote.") from None
            # It may crash only for want of something that the student added to an earlier part.
            is_crash = not isinstance(error, Mistake) and isinstance(among_their_own, Mistake)
            if is_crash and self._has_sound_footing(namespace):
                raise among_their_own from None
            raise
        at_fault = [x for x in others if not praise_among(names - set(x.defines))]
        return praise + _blame(at_fault, namespace)

    def _has_sound_footing(self, namespace: parts.Namespace) -> bool:
        """Whether all the steps before this one pass, just as the student has them."""
        earlier = itertools.takewhile(lambda name: name != self.part.name, parts.REFERENCE)
        try:
            return all(STEPS[x]._test(Framework(**namespace)) for x in earlier if x in STEPS)
        except Exception:
            return False


def _blame(at_fault: Sequence[parts.Part], namespace: parts.Namespace) -> str:
    written = [
        part
        for part in at_fault
        if any(name in namespace and not is_blank(namespace[name]) for name in part.defines)
    ]
    if not written:
        return ""
    places = [f"`{'`/`'.join(part.defines)}` (notebook {part.notebook})" for part in written]
    return (
        f"\nBut it works only with the reference in place of your {listed(places)}. "
        "Mend that. If it is in an earlier notebook, save there, and run `start` again here."
    )
