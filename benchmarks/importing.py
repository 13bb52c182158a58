"""Times `import autograd_lab` beside `import numpy`, each in fresh interpreters, taking turns.

    python benchmarks/importing.py

Both are compiled to bytecode first, as an installed package is.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile

from common import figure

PROGRAM = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}

        def seconds(name: str) -> float:
            command = [sys.executable, "-c", PROGRAM.format(name)]
            return float(subprocess.check_output(command, env=settings))

        turns = [(seconds("numpy"), seconds("autograd_lab")) for _ in range(25)]
    numpy, ours = map(min, zip(*turns, strict=True))
    print(
        f"`import autograd_lab` takes {figure(1000 * ours)} ms, which is {ours / numpy:.2f} times "
        f"the {figure(1000 * numpy)} ms of `import numpy` that it includes."
    )


if __name__ == "__main__":
    main()
