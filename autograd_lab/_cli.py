"""The `autograd-lab` command: opens the course in JupyterLab, or traces a script."""

import argparse
import os
import re
import runpy
import shutil
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from autograd_lab import __version__, tracing
from autograd_lab.base.files import replacing
from autograd_lab.views.tape import view

DEFAULT_FOLDER = "autograd-lab-course"
_LEFT_BEHIND = ("__pycache__", ".ipynb_checkpoints", ".pytest_cache", ".ruff_cache")


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments[:1] == ["trace"]:
        return _trace_command(arguments[1:])
    return _course_command(arguments)


def _course_command(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="autograd-lab",
        usage="%(prog)s [FOLDER] [--copy-only] [JupyterLab's flags]\n"
        "       %(prog)s trace SCRIPT -o FILE",
        description="Copy the course into a folder and open JupyterLab there. Files that are "
        "already in the folder are never changed: delete a notebook to get a fresh copy.",
        epilog="Other flags, such as --no-browser or --port=8890, go to JupyterLab. "
        "`autograd-lab trace --help` tells how to write a script's trace to a file.",
        allow_abbrev=False,
    )
    parser.add_argument("folder", metavar="FOLDER", nargs="?", help=f"default: {DEFAULT_FOLDER}")
    parser.add_argument("--copy-only", action="store_true", help="do not start JupyterLab")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    ours, theirs = _without_jupyter_flags(arguments)
    options = parser.parse_args(ours)
    folder = Path(options.folder or _default_folder()).expanduser().resolve()
    if folder.is_file():
        hint = f" To trace a script: autograd-lab trace {options.folder} -o trace.html"
        parser.error(f"{options.folder} is a file, not a folder.{hint * (folder.suffix == '.py')}")
    try:
        copied, kept = copy_course(folder)
    except OSError as error:
        parser.exit(1, f"autograd-lab: cannot copy the course to {folder}: {error}\n")
    print(f"The course is in {folder}. Files: {copied} copied, {kept} left as is.", flush=True)
    if not options.copy_only:
        _start_jupyterlab(folder, theirs)
    return 0


def _start_jupyterlab(folder: Path, flags: list[str]) -> None:
    from jupyterlab.labapp import LabApp

    os.chdir(folder)
    # The folder is named too, or a root_dir in the user's Jupyter settings would win.
    has_root = any(re.match(r"--(notebook.dir|\w+\.root_dir)", flag) for flag in flags)
    LabApp.launch_instance([*[f"--ServerApp.root_dir={folder}"] * (not has_root), *flags])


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
        is_ours = word in ("-h", "--help", "--version", "--copy-only")
        (ours if is_ours or not (is_flag or wants_value) else theirs).append(word)
        wants_value = is_flag and not is_ours and _takes_value(word)
    return ours, theirs


def _default_folder() -> str:
    """A student who has changed into their copy wants that one, and not a second inside it."""
    notebooks = sorted(course_source().glob("*.ipynb"))
    return "." if notebooks and Path(notebooks[0].name).exists() else DEFAULT_FOLDER


def course_source() -> Path:
    """The wheel carries the notebooks inside the package, and a checkout has them beside it."""
    package = Path(__file__).parent
    inside = package / "notebooks"
    return inside if inside.is_dir() else package.parent / "notebooks"


def copy_course(folder: Path) -> tuple[int, int]:
    """Copies the files that `folder` lacks. Returns how many were copied, and how many it had."""
    source = course_source()
    files = [path.relative_to(source) for path in sorted(source.rglob("*")) if path.is_file()]
    files = [name for name in files if set(name.parts).isdisjoint(_LEFT_BEHIND)]
    if not files:
        raise FileNotFoundError(f"there are no notebooks in {source}. Install the package again.")
    missing = [name for name in files if not os.path.lexists(folder / name)]
    for name in missing:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name) as unfinished:  # Half a file would pass for a student's edit.
            shutil.copyfile(source / name, unfinished)
    return len(missing), len(files) - len(missing)


def _trace_command(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="autograd-lab trace",
        description="Run a Python script and write its trace to a file.",
        epilog="Other arguments go to the script, as does everything after `--`.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("script", metavar="SCRIPT", type=Path)
    add("-o", "--output", metavar="FILE", type=Path, required=True, help=", ".join(view.FORMATS))
    for flag, default in ("--max-ops", tracing.MAX_OPS), ("--max-bytes", tracing.MAX_BYTES):
        add(flag, metavar="N", type=int, default=default, help="default: %(default)s")
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options, passed_on = parser.parse_known_args(arguments[:end])
    script, output = options.script, options.output.expanduser()
    # These are checked first, because the script may run for a long time.
    if not script.is_file():
        parser.error(f"there is no file {script}")
    if script.suffix == ".ipynb":
        parser.error("SCRIPT is a Python file. In a notebook, use %autograd_trace")
    if output.suffix.lower() not in view.FORMATS:
        parser.error(f"FILE must end with one of {', '.join(view.FORMATS)}, but is {output}")
    if not output.parent.is_dir() or output.is_dir():
        parser.error(f"cannot write {output}: it must be a file in a folder that exists")
    if options.max_ops < 1 or options.max_bytes < 0:
        parser.error("--max-ops must be 1 or more, and --max-bytes 0 or more")
    target = output.resolve()  # The script may change the working directory.

    trace = tracing.trace(max_ops=options.max_ops, max_bytes=options.max_bytes)
    status = _run_script(trace, script, passed_on + arguments[end + 1 :])
    if status and not trace.nodes:
        return status
    try:
        trace.save(target)
    except OSError as error:
        parser.exit(1, f"autograd-lab: cannot write {output}: {error}\n")
    report = "\n".join([f"Wrote {output}: {trace!r}", *trace.notes])
    encoding = sys.stdout.encoding or "utf-8"  # A Windows pipe has no ⟨ or ∂.
    print(report.encode(encoding, "replace").decode(encoding))
    return status


def _run_script(trace: tracing.Trace, script: Path, arguments: list[str]) -> int:
    """Runs it as `python SCRIPT` would, and returns its exit status."""
    path, before = str(script.resolve()), (sys.argv, sys.path[:])
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, os.path.dirname(path))
    try:
        with trace:
            try:
                runpy.run_path(path, run_name="__main__")
            except SystemExit as stop:
                if stop.code:
                    raise
    except SystemExit as stop:
        if isinstance(stop.code, int):
            return stop.code
        print(stop.code, file=sys.stderr)
        return 1
    except (Exception, KeyboardInterrupt) as error:  # The ops so far are still worth saving.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    finally:
        sys.argv, sys.path[:] = before
    return 0


if __name__ == "__main__":
    sys.exit(main())
