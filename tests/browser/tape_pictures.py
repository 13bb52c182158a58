"""Photographs TapeGraph in JupyterLab for the README and the manual.

python -m tests.browser.tape_pictures
"""

from pathlib import Path

from tests.browser.lab import running_lab
from tests.browser.test_tape_graph import SET_UP

FOLDER = Path(__file__).parents[2] / "docs" / "images"

CELLS = [
    SET_UP + "x, w, b = al.Variable(2.0), al.Variable(-0.5), al.Variable(1.5)",
    "%%autograd_trace\nh = x * w + b\na = anp.tanh(h)\nloss = a * h",
    "TapeGraph(programs.network(), step='trouble')",
    "programs.two_replicas()",
]


def main():
    FOLDER.mkdir(exist_ok=True)
    with running_lab(device_scale_factor=1.5, reduced_motion="reduce") as lab:
        lab.look(width=1080, height=1400)
        lab.run(CELLS)
        lab.widget(0).get_by_role("slider").fill("10")
        lab.widget(0).get_by_title("h = x * w + b").click()
        lab.page.mouse.move(0, 0)
        lab.page.evaluate("document.activeElement.blur()")
        lab.settle()
        code, graph = lab.cell(1).locator(".jp-Editor").bounding_box(), lab.widget(0).bounding_box()
        height = graph["y"] + graph["height"] - code["y"]
        clip = {"x": graph["x"] - 6, "y": code["y"] - 4, "width": graph["width"] + 12}
        lab.page.screenshot(path=FOLDER / "tape-hero.png", clip=clip | {"height": height + 10})
        lab.widget(2).screenshot(path=FOLDER / "tape-replicas.png")
        lab.look(dark=True, width=1080, height=1400)
        lab.widget(1).get_by_role("button", name="Close").click()
        lab.widget(1).screenshot(path=FOLDER / "tape-overflow.png")


if __name__ == "__main__":
    main()
