"""`Workbench`: the student's framework in one notebook, from loading it to saving it."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from IPython.display import display

from autograd_lab.analysis.wording import listed
from autograd_lab.base.files import replacing
from autograd_lab.course.own import parts
from autograd_lab.course.own.definitions import NoSource, is_blank, is_reference, with_helpers
from autograd_lab.course.own.parts import REFERENCE, Namespace, Part
from autograd_lab.course.own.step import STEPS

_MOST_NAMES = 30


class Workbench:
    """Defines in `namespace` all that the notebooks before this one built.

    Each part comes from the file at `path` if it is there, and otherwise from the reference. With
    `fresh`, all come from the reference, though `save` still adds to the file.
    """

    def __init__(
        self, notebook: int, namespace: Namespace, path: str | os.PathLike[str], fresh: bool = False
    ) -> None:
        self.notebook, self.namespace, self.path = notebook, namespace, Path(path)
        self._loaded: list[str] = []
        self._run(parts.HEADER, "header")
        self._known = {name for part in REFERENCE.values() for name in part.defines}
        self._known |= set(parts.reference_code("header").co_names)
        header, saved = parts.split("" if fresh else self._read())
        self._run(header, "header")
        for part in parts.up_to(notebook - 1):
            exec(parts.reference_code(part.name), namespace)
            if part.name in saved:
                self._run(saved[part.name].source, part.name)
        if earlier := self._steps(notebook - 1):
            borrowed = [x for x in earlier if is_reference(namespace[x])]
            if borrowed == earlier:
                print("You start from the reference version of the notebooks before this one.")
            else:
                but = f", but for {_in_short(borrowed)} from the reference" if borrowed else ""
                print(f"You start from your own {self.path.name}{but}.".replace("`", ""))

    def _read(self) -> str:
        return self.path.read_text("utf-8") if self.path.exists() else ""

    def _run(self, source: str, name: str) -> None:
        # The docstring of the header would become the notebook's.
        with parts.replaced(self.namespace, {"__doc__": None}):
            try:
                exec(parts.compiled(source, f"<{self.path.name}: {name}>"), self.namespace)
                self._loaded.append(source)
            except Exception as error:
                print(f"In {self.path.name}, the part {name} does not run: {error!r}")

    def _steps(self, notebook: int) -> list[str]:
        """The names that the student is to define, as far as the cells have been run."""
        exercises = [part for part in parts.up_to(notebook) if part.kind == "exercise"]
        return [name for part in exercises for name in part.defines if name in self.namespace]

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Says whose code runs in the block. The reference stands in only for what is still blank.

        NumPy does not warn of overflow in the block: in these notebooks it is a thing to look at.
        """
        names = self._steps(self.notebook)
        blank = [name for name in names if is_blank(self.namespace[name])]
        with parts.standing_in(self.namespace, blank), np.errstate(all="ignore"):
            label = self._label(names)
            display({"text/plain": label, "text/markdown": f"*{label}*"}, raw=True)
            yield

    def _label(self, names: Sequence[str]) -> str:
        borrowed = [name for name in names if is_reference(self.namespace[name])]
        own = set(names) - set(borrowed)
        if not own:
            return "This is the reference framework at work. Yours takes over as you write it."
        label = "This is your own code at work"
        label += f", with the reference standing in for {_in_short(borrowed)}." if borrowed else "."
        wrong = [
            "/".join(f"`{name}`" for name in step.answers if name in own)
            for step in STEPS.values()
            if own.intersection(step.answers)
            and not step.check(*map(self.namespace.get, step.answers))
        ]
        if wrong:
            label += f" Beware: the check fails for your {listed(wrong, _MOST_NAMES)}."
        return label

    def save(self) -> None:
        """Writes this notebook's answers into the file, right or wrong, and keeps the rest of it.

        If any line of the file would be lost, a copy is made first.
        """
        old = self._read()
        header, saved = parts.split(old)
        here = [part for part in REFERENCE.values() if part.notebook == self.notebook]
        answered = [part for part in here if part.kind == "exercise" and self._has(part)]
        if not answered:
            print("There is nothing to save yet. Run this cell again when you have written a step.")
            return
        for part in parts.up_to(self.notebook):
            if part.kind == "given":
                saved.setdefault(part.name, part)
        for part in filter(self._has, here):
            try:
                source = self._source(part)
            except NoSource as missing:
                print(
                    f"NOT saved: {part.name}, which needs `{missing}`. Write that as a plain "
                    "function, class or constant, or move it inside your answer."
                )
                continue
            # A given part that was only run must not undo what the student did to it in the file.
            if part.kind == "exercise" or source != part.source:
                saved[part.name] = part._replace(source=source)
        in_order = [saved.pop(name) for name in REFERENCE if name in saved]
        if "import numpy as np" not in header:  # The file is new, or the student began it.
            header = f"{parts.HEADER}\n\n{header}".strip()
        new = "\n\n\n".join(map(str, [header, *in_order, *saved.values()])) + "\n"
        if not _keeps_every_line(new, old):
            print(f"The version before is kept as {self._back_up(old)}.")
        with replacing(self.path) as unfinished:
            unfinished.write_text(new, "utf-8")
        print(f"Saved {self.path.name}: {len(new.splitlines())} lines.")
        present = {name for part in in_order for name in _names_in(part)}
        if absent := [name for name in self._steps(self.notebook) if name not in present]:
            print(f"It still lacks {_in_short(absent)}.".replace("`", ""))

    def _written(self, part: Part) -> list[str]:
        found = {name: self.namespace[name] for name in part.defines if name in self.namespace}
        return [name for name, x in found.items() if not is_blank(x) and not is_reference(x)]

    def _has(self, part: Part) -> bool:
        return bool(self._written(part))

    def _source(self, part: Part) -> str:
        cells = [*self._loaded, *self.namespace.get("In", ())]  # IPython keeps its cells in `In`.
        return with_helpers(self._written(part), self.namespace, self._known, cells)

    def _back_up(self, text: str) -> str:
        folder = self.path.with_name(f"{self.path.stem}_earlier")
        folder.mkdir(exist_ok=True)
        copies = (folder / f"{number}.py" for number in itertools.count(1))
        copy = next(path for path in copies if not path.exists())
        copy.write_text(text, "utf-8")
        return f"{folder.name}/{copy.name}"


def _names_in(part: Part) -> list[str]:
    """By its text, which the student may have left with a syntax error."""
    return [
        name for name in REFERENCE[part.name].defines if re.search(rf"\b{name} ?[(:=]", part.source)
    ]


def _keeps_every_line(new: str, old: str) -> bool:
    remaining = iter(new.splitlines())
    return all(line in remaining for line in old.splitlines() if line.strip())


def _in_short(names: Sequence[str]) -> str:
    """All the steps of one notebook go by its number."""
    words = []
    exercises = [part for part in REFERENCE.values() if part.kind == "exercise"]
    for number, group in itertools.groupby(exercises, lambda part: part.notebook):
        every = [name for part in group for name in part.defines]
        among = [f"`{name}`" for name in every if name in names]
        words += [f"notebook {number}"] if len(among) == len(every) else among
    return listed(words, _MOST_NAMES)
