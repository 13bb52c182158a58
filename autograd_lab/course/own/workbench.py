"""`Workbench`: the student's framework in one notebook, from loading it to saving it."""

import contextlib
import io
import itertools
import os
import traceback
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
from IPython.display import display

from autograd_lab.analysis.wording import listed
from autograd_lab.base.files import replacing
from autograd_lab.course.own import parts
from autograd_lab.course.own.definitions import (
    NoSource,
    defined_differently,
    is_blank,
    is_reference,
    with_helpers,
)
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
        self._known = {name for part in REFERENCE.values() for name in part.defines}
        self._known |= set(parts.reference_code("header").co_names)
        self._loaded = _load("" if fresh else self._read(), self.path.name, notebook - 1, namespace)
        if earlier := self._steps(notebook - 1):
            borrowed = [x for x in earlier if is_reference(namespace[x])]
            if borrowed == earlier:
                print("You start from the reference version of the notebooks before this one.")
            else:
                but = f", but for {_in_short(borrowed)} from the reference" if borrowed else ""
                print(f"You start from your own {self.path.name}{but}.".replace("`", ""))

    def _read(self) -> str:
        try:  # Some editors put a byte order mark first.
            return self.path.read_text("utf-8-sig") if self.path.exists() else ""
        except UnicodeDecodeError:
            raise ValueError(
                f"{self.path.name} is not UTF-8. Save it as that in your editor."
            ) from None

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
        try:
            with parts.standing_in(self.namespace, blank), np.errstate(all="ignore"):
                label = self._label(names)
                display({"text/plain": label, "text/markdown": f"*{label}*"}, raw=True)
                yield
        except NameError as error:
            if error.name and any(error.name in x.defines for x in parts.up_to(self.notebook)):
                parts.defined(error.name, self.namespace)  # Its error says which cell to run.
            raise

    def _label(self, names: Sequence[str]) -> str:
        borrowed = [name for name in names if is_reference(self.namespace[name])]
        own = set(names) - set(borrowed)
        if not own:
            return "This is the reference framework at work. Yours takes over as you write it."
        label = "This is your own code at work"
        label += f", with the reference standing in for {_in_short(borrowed)}." if borrowed else "."
        if wrong := _failing(own, self.namespace):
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
                print(f"NOT saved: {part.name}, which {_obstacle(str(missing))}")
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
        self._try_out(new)

    def _try_out(self, text: str) -> None:
        """Loads what was saved, as the next notebook will, and says where it falls short."""
        saved: Namespace = {"__name__": __name__}
        _load(text, f"the saved {self.path.name}", self.notebook, saved)
        names = self._steps(self.notebook)
        if absent := [name for name in names if is_reference(saved[name])]:
            print(f"It still lacks {_in_short(absent)}.".replace("`", ""))
        header, sections = parts.split(text)
        if twice := defined_differently([header, *(part.source for part in sections.values())]):
            print(
                f"Beware: the file has more than one {listed(twice, _MOST_NAMES)}, and the last "
                "replaces the others. Rename one, or make them the same."
            )
        own = [name for name in names if not is_reference(self.namespace[name])]
        wrong_here = _failing(own, self.namespace)
        if spoiled := [x for x in _failing(own, saved) if x not in wrong_here]:
            print(
                f"Beware: the check of {listed(spoiled, _MOST_NAMES)} passes here, but fails from "
                "the file. That gets only this notebook's answers, and what is assigned to the "
                "names that they use. Move all that an answer needs inside it, or edit the file."
            )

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


def _load(text: str, file: str, notebook: int, namespace: Namespace) -> list[str]:
    """Defines the parts up to this notebook's, and returns the sources in `text` that ran."""
    header, saved = parts.split(text)
    names = [part.name for part in parts.up_to(notebook)]
    sources = {"header": header} | {name: saved[name].source for name in names if name in saved}
    loaded = []
    # The docstring of the header would become the notebook's.
    with parts.replaced(namespace, {"__doc__": None}):
        # All of the reference first, so that a step which has lost its `# %%` line still counts.
        for name in "header", *names:
            exec(parts.reference_code(name), namespace)
        for name, source in sources.items():
            try:
                exec(parts.compiled(source, f"<{file}: {name}>"), namespace)
                loaded.append(source)
            except Exception as error:
                reason = "".join(traceback.format_exception_only(error)).rstrip()
                print(f"In {file}, the part {name} does not run:\n{reason}")
    return loaded


def _failing(own: Collection[str], namespace: Namespace) -> list[str]:
    """The steps among these names whose check fails. What their code prints is dropped."""
    with contextlib.redirect_stdout(io.StringIO()):
        return [
            "/".join(f"`{name}`" for name in step.answers if name in own)
            for step in STEPS.values()
            if any(name in own for name in step.answers)
            and not step.check(*map(namespace.get, step.answers))
        ]


def _obstacle(name: str) -> str:
    if name == "get_ipython":  # IPython turns each magic into a call of this.
        return "uses a `%` or `!` line. Only a notebook can run that, so take it out."
    return (
        f"needs `{name}`. Write that as a plain function, class or constant, or move it inside "
        "your answer."
    )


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
