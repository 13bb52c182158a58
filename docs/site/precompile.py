"""Runs in Pyodide, at build time. Compiling what the examples import is half of a cold start."""

import marshal
import shutil
import sys
import zipfile
from importlib.util import MAGIC_NUMBER
from pathlib import Path

import playground

# The flag of PEP 552 that says not to look at the source, to which unpacking gives a new date.
HEADER = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)

playground.try_examples()
library = Path(zipfile.__file__).parents[1]
specs = [getattr(module, "__spec__", None) for module in list(sys.modules.values())]
sources = {Path(x.origin): x for x in specs if x and str(x.origin).endswith(".py")}
with zipfile.ZipFile(shutil.copy(library, "python_stdlib.zip"), "a", zipfile.ZIP_DEFLATED) as copy:
    for source, spec in sources.items():
        bytecode = HEADER + marshal.dumps(spec.loader.get_code(spec.name))
        if source.is_relative_to(library):
            copy.writestr(f"{source.relative_to(library)}c", bytecode)
        elif source.is_relative_to(Path.cwd()):
            Path(spec.cached).write_bytes(bytecode)
