"""Runs the benchmarks one after another, and can put their figures into docs/performance.md.

    python benchmarks/run.py [--write] [NAME ...]

A name is that of a script in this folder. Use a machine that is doing nothing else.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
PAGE = FOLDER.parent / "docs" / "performance.md"
IN_MARKDOWN = [
    "speed",
    "steps",
    "fit",
    "recipes",
    "tensor_cores",
    "underflow",
    "growth",
    "diagnosis",
    "pytorch",
    "importing",
    "playground",
]
IN_PLAIN_TEXT = ["monitor", "tracing", "replicas"]
SETTINGS = ["OPENBLAS_CORETYPE", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "AUTOGRAD_LAB_CPU"]


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    facts = dict(re.findall(r"(?m)^(model name|cpu family|model)\s*: (.*)", text))
    model = facts.get("model name", platform.machine())
    if "cpu family" in facts:  # A virtual machine may give only the brand as its name.
        model += f" (family {facts['cpu family']}, model {facts['model']})"
    vectors = next((f" with {n}" for n in ("AVX-512", "AVX2") if _flag(n) in text), "")
    settings = [f" `{name}={os.environ[name]}` was set." for name in SETTINGS if name in os.environ]
    return f"On {os.cpu_count()} cores of {model}{vectors}.{''.join(settings)}"


def software() -> str:
    installed = {d.name: d.version for d in importlib.metadata.distributions()}
    names = [n for n in ("numpy", "llvmlite", "torch", "jax", "autograd") if n in installed]
    return (
        f"Measured under {platform.system()} and Python {platform.python_version()}, with "
        f"{', '.join(f'{name} {installed[name]}' for name in names)}."
    )


def _flag(name: str) -> str:
    return name.lower().replace("-", "")


def write(name: str, figures: str) -> None:
    opening, closing = f"<!-- figures: {name} -->", "<!-- end of figures -->"
    before, rest = PAGE.read_text("utf-8").split(opening)
    after = rest.split(closing, 1)[1]
    PAGE.write_text(f"{before}{opening}\n\n{figures}\n\n{closing}{after}", "utf-8")


def main() -> None:
    every = IN_MARKDOWN + IN_PLAIN_TEXT
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {' '.join(every)}")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    if unknown := set(options.names) - set(every):
        parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(every)}")
    print(software(), hardware(), flush=True)
    failed = []
    for name in options.names or every:
        print(f"\n## {name}\n", flush=True)
        command = [sys.executable, "-X", "utf8", str(FOLDER / f"{name}.py")]
        run = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8")
        figures = run.stdout.strip("\n")
        print(figures, flush=True)
        if run.returncode:
            failed.append(name)
        elif options.write:
            table = figures if name in IN_MARKDOWN else f"```text\n{figures}\n```"
            write("software", software())
            write(name, f"{table}\n\n{hardware()}")
    if failed:
        sys.exit(f"These failed, so their figures were not updated: {', '.join(failed)}")


if __name__ == "__main__":
    main()
