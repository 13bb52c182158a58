import importlib.util
import os

IS_INSTALLED = all(map(importlib.util.find_spec, ["torch", "transformers", "expecttest"]))
if not IS_INSTALLED and not os.environ.get("AUTOGRAD_LAB_REQUIRE_TORCH"):
    collect_ignore_glob = ["test_*.py"]
