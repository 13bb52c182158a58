"""Reads a release's `surface.txt`, and says what today's package lacks of it.

Under each `[module]`, a line is one of:

    name                    it exists
    name(parameters)        it accepts these calls
    Class.name              likewise for a member, with or without parameters
    Class.name =            a property that can be assigned
    Class < module.Base     a subclass, with every member of Base that it does not list itself

Under `[$ command]` and `[%magic]`, a line is an option.
"""

import contextlib
import inspect
import io
import pkgutil
import re
import tomllib
from pathlib import Path

from tests.release import signatures

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.txt"))


def read(text):
    """The lines of each section."""
    sections = {}
    for line in text.splitlines():
        if line.startswith("["):
            lines = sections.setdefault(line[1:-1], [])
        elif line and not line.startswith("#"):
            lines.append(line)
    return sections


def name_in(line):
    return re.match(r"[\w.]+", line)[0]


def members(sections, module, owner):
    """The line for each member of a class, inherited ones too, without the `Class.`."""
    found = {}
    for line in sections[module]:
        if line.startswith(f"{owner} < "):
            found |= members(sections, *line.split(" < ")[1].rsplit(".", 1))
        elif line.startswith(f"{owner}."):
            member = line.removeprefix(f"{owner}.")
            found[name_in(member)] = member
    return found


def faults(sections):
    for module, lines in sections.items():
        for line in lines if module[0] not in "$%" else ():
            if "." not in name_in(line):
                yield from (f"{module}.{fault}" for fault in _faults(sections, module, line))


def _faults(sections, module, line):
    name = name_in(line)
    try:
        value = _imported(module, name)
    except (ImportError, AttributeError) as error:
        yield f"{name} is gone: {error}"
        return
    if " < " in line:
        base = line.split(" < ")[1]
        with contextlib.suppress(ImportError, AttributeError):  # The base's own line reports it.
            if not issubclass(value, pkgutil.resolve_name(base)):
                yield f"{name} no longer extends {base}"
        return
    if line != name:
        yield from _call_faults(name, line.removeprefix(name), signatures.of_callable(value))
    if inspect.isclass(value):
        for member, pinned in members(sections, module, name).items():
            yield from (f"{name}.{fault}" for fault in _member_faults(value, member, pinned))


def _imported(module, name):
    """As `from module import name` finds it."""
    return getattr(__import__(module, fromlist=[name]), name)


def _member_faults(kind, name, line):
    owners = [base for base in kind.__mro__ if base is not object]
    if not any(name in vars(base) or name in inspect.get_annotations(base) for base in owners):
        yield f"{name} is gone"
        return
    member = inspect.getattr_static(kind, name, None)
    if line.endswith(")"):
        if callable(getattr(kind, name, None)):
            yield from _call_faults(name, line.removeprefix(name), signatures.of_method(kind, name))
        else:
            yield f"{name} is no longer a method"
    elif inspect.isfunction(member) and not name.startswith("__"):
        yield f"{name} has become a method"
    elif line.endswith("=") and isinstance(member, property) and not member.fset:
        yield f"{name} can no longer be assigned"


def _call_faults(name, pinned, parameters):
    for reason in signatures.breaks(signatures.from_text(pinned), parameters):
        yield f"{name}: {reason}. It was {pinned}, and is {signatures.to_text(parameters)}"


def command_line(checkout):
    """The function that the installed `autograd-lab` command calls."""
    project = tomllib.loads((checkout / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return pkgutil.resolve_name(project["scripts"]["autograd-lab"])


def options_in(help_text):
    return sorted(set(re.findall(r"(?:^ +|, )(--?[a-z][a-z-]*)", help_text, re.MULTILINE)))


def flags(main, command):
    """Those that the help of a command such as "autograd-lab trace" lists."""
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        main([*command.split()[1:], "--help"])
    return options_in(printed.getvalue())
