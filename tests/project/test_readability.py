"""The path of `x * y` and its gradient must stay short enough to read in an evening."""

import inspect
import subprocess
import sys
from pathlib import Path

import autograd_lab as al

PACKAGE = Path(al.__file__).parent
FIRST_PRODUCT = """
import sys
import autograd_lab as al

x, y, entered = al.Variable(2.0), al.Variable(3.0), set()
sys.setprofile(lambda frame, event, _: event == "call" and entered.add(frame.f_code.co_filename))
with al.GradientTape() as tape:
    z = x * y
gradients = tape.gradient(z, [x, y])
sys.setprofile(None)
assert [g.item() for g in gradients] == [3, 2]
print(*entered, sep="\\n")
"""


def test_a_product_and_its_gradient_enter_at_most_1200_lines_all_on_the_architecture_page():
    names = subprocess.check_output([sys.executable, "-c", FIRST_PRODUCT], text=True).splitlines()
    files = [path for path in map(Path, names) if path.is_relative_to(PACKAGE)]
    assert PACKAGE / "engine" / "backward.py" in files
    assert sum(len(path.read_text("utf-8").splitlines()) for path in files) <= 1200
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text("utf-8")
    assert not [path for path in files if f"`{path.relative_to(PACKAGE).as_posix()}`" not in page]


def test_the_operator_leads_to_its_rules_in_one_file():
    method = al.Tensor.__mul__
    (op,) = [method.__globals__[name] for name in method.__code__.co_names if name.isupper()]
    assert {inspect.getsourcefile(f) for f in (method, *op.rules)} == {
        inspect.getsourcefile(al.Tensor)
    }
    assert [rule(10, 6, 2, 3) for rule in op.rules] == [30, 20]
