"""`autograd-lab trace`: runs a script, and writes its trace to a file."""

import argparse
import os
import runpy
import sys
import traceback
from pathlib import Path

from autograd_lab import tracing
from autograd_lab.views.tape import view


def main(arguments: list[str]) -> int:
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
