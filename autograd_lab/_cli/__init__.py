"""The `autograd-lab` command. Alone, it opens the course in JupyterLab."""

import argparse
import os
import re
import shutil
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from autograd_lab import __version__
from autograd_lab._cli import assignments, colab
from autograd_lab._cli.handouts import course_source, write_missing

DEFAULT_FOLDER = "autograd-lab-course"
_LEFT_BEHIND = {"__pycache__", ".ipynb_checkpoints", ".pytest_cache", ".ruff_cache"}
_LEFT_BEHIND |= {"my_framework.py", "my_framework_earlier"}  # Someone's answers, in a checkout.
_USAGE = """%(prog)s [FOLDER] [--copy-only] [JupyterLab's flags]
       %(prog)s [FOLDER] --colab ADDRESS
       %(prog)s --check
       %(prog)s assignments FOLDER
       %(prog)s trace SCRIPT -o FILE"""


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments[:1] == ["trace"]:
        from autograd_lab._cli import trace

        return trace.main(arguments[1:])
    if "--check" in arguments:  # It has to work where JupyterLab does not.
        from autograd_lab._cli import check

        return check.main()
    ours, theirs = _without_jupyter_flags(arguments)
    if ours[:1] == ["assignments"]:
        if set(ours[1:]) - {"--copy-only"}:
            return assignments.main(arguments[1:])
        # With no FOLDER after it, the word is itself a folder, as it was in 0.1.
        print("These are the ordinary lessons, with solutions. For marks, name a folder too:")
        print("    autograd-lab assignments FOLDER")
    return _course_command(ours, theirs)


def _course_command(arguments: list[str], jupyter_flags: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="autograd-lab",
        usage=_USAGE,
        description="Copy the course into a folder and open JupyterLab there. Files that are "
        "already in the folder are never changed: delete a notebook to get a fresh copy.",
        epilog="Other flags, such as --no-browser or --port=8890, go to JupyterLab. `assignments` "
        "writes the exercises as an nbgrader course, and `trace` writes a script's trace to a "
        "file. Each has its own --help.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("folder", metavar="FOLDER", nargs="?", help=f"default: {DEFAULT_FOLDER}")
    add("--copy-only", action="store_true", help="do not start JupyterLab")
    add("--colab", metavar="ADDRESS", type=colab.address, help=colab.HELP)
    add("--check", action="store_true", help="say what works here, and what to do about the rest")
    add("--version", action="version", version=f"%(prog)s {__version__}")
    options = parser.parse_args(arguments)
    default = colab.DEFAULT_FOLDER if options.colab else _default_folder()
    folder = Path(options.folder or default).expanduser().resolve()
    if folder.is_file():
        hint = f" To trace a script: autograd-lab trace {options.folder} -o trace.html"
        parser.error(f"{options.folder} is a file, not a folder.{hint * (folder.suffix == '.py')}")
    try:
        if options.colab:
            colab.write(folder, options.colab)
            return 0
        copied, kept = copy_course(folder)
    except OSError as error:
        parser.exit(1, f"autograd-lab: cannot copy the course to {folder}: {error}\n")
    print(f"The course is in {folder}. Files: {copied} copied, {kept} left as is.", flush=True)
    if not options.copy_only:
        _start_jupyterlab(folder, jupyter_flags)
    return 0


def _start_jupyterlab(folder: Path, flags: list[str]) -> None:
    from jupyterlab.labapp import LabApp

    os.chdir(folder)
    # The folder is named too, or a root_dir in the user's Jupyter settings would win.
    if not any(re.match(r"--(notebook.dir|\w+\.root_dir)", flag) for flag in flags):
        flags = [f"--ServerApp.root_dir={folder}", *flags]
    # A container's only user is often root, whom JupyterLab refuses unless it is told.
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    if is_root and not any(re.match(r"--(\w+\.)?allow.root", flag) for flag in flags):
        flags = ["--allow-root", *flags]
    if is_root and not any(re.match(r"--(\w+\.)?ip\b", flag) for flag in flags):
        print("To reach it from outside a container, add --ip=0.0.0.0.", flush=True)
    LabApp.launch_instance(flags)


def _takes_value(flag: str) -> bool:
    from jupyterlab.labapp import LabApp

    return "=" not in flag and flag.lstrip("-") not in LabApp.flags


def _without_jupyter_flags(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Ours and JupyterLab's. argparse alone would take the 8890 of `--port 8890` for FOLDER."""
    ours: list[str] = []
    theirs: list[str] = []
    wants_value = False
    for word in arguments:
        is_flag = word.startswith("-")
        is_ours = word.partition("=")[0] in ("-h", "--help", "--version", "--copy-only", "--colab")
        (ours if is_ours or not (is_flag or wants_value) else theirs).append(word)
        wants_value = is_flag and not is_ours and _takes_value(word)
    return ours, theirs


def _default_folder() -> str:
    """A student who has changed into their copy wants that one, and not a second inside it."""
    return "." if Path("00_tour.ipynb").exists() else DEFAULT_FOLDER


def copy_course(folder: Path) -> tuple[int, int]:
    """Copies the files that `folder` lacks. Returns how many were copied, and how many it had."""
    source = course_source()
    names = [path.relative_to(source) for path in sorted(source.rglob("*")) if path.is_file()]
    names = [name for name in names if _LEFT_BEHIND.isdisjoint(name.parts)]
    return write_missing(folder, {name: partial(shutil.copyfile, source / name) for name in names})
