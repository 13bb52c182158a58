"""Writes a picture in Graphviz's language, and has Graphviz place its boxes for a still."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from autograd_lab.views import palette
from autograd_lab.views.tape.boxes import Box, Picture

CHARACTER = 7.25
"""The width of one character of a 12-pixel monospaced font."""
MOST_CHARACTERS = 36
BOX_HEIGHT = 58
WIDEST = 1500
"""A picture that is wider than this, running to the right, runs down instead."""

MOST_EFFORT = 1500
"""Graphviz's time grows faster than the square of `effort`, and Ctrl-C cannot stop it."""

Point = tuple[float, float]
Rectangle = tuple[float, float, float, float]  # Left, top, width, height.


@dataclass
class Arrangement:
    width: float
    height: float
    boxes: dict[str, Rectangle]
    frames: dict[int, Rectangle]
    arrows: dict[tuple[str, str], tuple[list[Point], Point]]  # Bézier points, and the tip.


def to_dot(shown: Picture, direction: str) -> str:
    def box(found: Box) -> str:
        lines = (found.title, found.value, found.gradient, found.badge)
        label = _quoted("\n".join(filter(None, lines)))
        return f'label={label}, fillcolor="{found.fill}"' + ", peripheries=2" * (
            found.kind == "folded"
        )

    style = 'node [shape=box, style="rounded,filled", fontname="monospace", fontsize=11];'
    style += f'\nedge [color="{palette.MUTED}"];\nfontname="monospace"; fontsize=11; labeljust=l;'
    return _graph(shown, direction, style, box, lambda label: f"label={_quoted(label)};")


def _quoted(text: str) -> str:
    """Graphviz reads backslash codes and HTML entities in a label."""
    text = "".join(x if x.isprintable() or x == "\n" else "�" for x in text)
    for sign, escaped in ("\\", "\\\\"), ('"', '\\"'), ("&", "&amp;"), ("\n", "\\n"):
        text = text.replace(sign, escaped)
    return f'"{text}"'


def _graph(
    shown: Picture,
    direction: str,
    style: str,
    box: Callable[[Box], str],
    frame: Callable[[str], str],
) -> str:
    inside: dict[int, list[str]] = {index: [] for index in (0, *shown.frames)}
    for key, found in shown.boxes.items():
        inside[found.frame].append(f"{key} [{box(found)}];")
    for index, (parent, label) in reversed(shown.frames.items()):  # Children first.
        inside[parent] += [f"subgraph cluster{index} {{", frame(label), *inside[index], "}"]
    arrows = [f"{source} -> {target};" for source, target in shown.arrows]
    rank = f"rankdir={'TB' if direction == 'down' else 'LR'};"
    return "\n".join(["digraph trace {", rank, style, *inside[0], *arrows, "}", ""])


def effort(shown: Picture) -> int:
    """About how many things Graphviz must place: it gives an arrow one in each layer it crosses."""
    layers = dict.fromkeys(shown.boxes, 0)
    for source, target in shown.arrows:  # They are in the order in which their ops ran.
        layers[target] = max(layers[target], layers[source] + 1)
    spans = sum(abs(layers[target] - layers[source]) for source, target in shown.arrows)
    return len(shown.boxes) + spans + 10 * len(shown.frames)


def arrange(shown: Picture, direction: str) -> Arrangement:
    """Graphviz sees only sizes and no text, so the result does not depend on installed fonts."""
    import pygraphviz

    def box(found: Box) -> str:
        longest = max(len(found.title) + 2 * (found.kind == "folded"), len(found.value), 8)
        characters = min(max(longest, len(found.gradient)), MOST_CHARACTERS)
        spine = "" if found.kind == "leaf" else f", group=spine{found.frame}"  # Kept straight.
        return f"width={(characters * CHARACTER + 20) / 72:.3f}{spine}"

    style = f'node [shape=box, label="", fixedsize=true, height={BOX_HEIGHT / 72:.3f}];'
    style += "\nedge [arrowsize=0.7]; nodesep=0.28; ranksep=0.42; nslimit=4; mclimit=0.5;"
    if effort(shown) > MOST_EFFORT:  # A tangle that cannot be folded gets a rougher drawing.
        style += " splines=line; nslimit=0.05; nslimit1=1; mclimit=0.01;"
    graph = pygraphviz.AGraph(string=_graph(shown, direction, style, box, lambda _: "margin=22;"))
    graph.layout("dot")
    *_, width, height = map(float, graph.graph_attr["bb"].split(","))
    if direction == "auto" and width > WIDEST:
        return arrange(shown, "down")

    def point(text: str) -> Point:
        x, y = text.split(",")[-2:]
        return float(x), height - float(y)

    placed = Arrangement(width, height, {}, {}, {})
    for node in graph.nodes():
        (x, y), across = point(node.attr["pos"]), 72 * float(node.attr["width"])
        placed.boxes[str(node)] = x - across / 2, y - BOX_HEIGHT / 2, across, BOX_HEIGHT
    clusters: list[Any] = graph.subgraphs()
    for cluster in clusters:
        clusters += cluster.subgraphs()
        left, bottom, right, top = map(float, cluster.graph_attr["bb"].split(","))
        index = int(cluster.name.removeprefix("cluster"))
        placed.frames[index] = left, height - top, right - left, top - bottom
    for edge in graph.edges():
        if edge.attr["pos"]:
            tip, *points = map(point, edge.attr["pos"].split())
            placed.arrows[str(edge[0]), str(edge[1])] = points, tip
    return placed
