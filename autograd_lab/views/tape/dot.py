"""Writes the boxes in sight in Graphviz's language."""

from collections.abc import Iterator

from autograd_lab.views import palette
from autograd_lab.views.tape.layout import Place
from autograd_lab.views.tape.still import Still


def to_dot(shown: Still, down: bool) -> str:
    def lines(frame: Place) -> Iterator[str]:
        for child in frame.children or ():
            if child.children is None:
                *texts, fill = shown.cards[child]
                label = _quoted("\n".join(filter(None, texts)))
                stacked = ", peripheries=2" * bool(child.item.children)
                yield f'n{child.item.index} [label={label}, fillcolor="{fill}"{stacked}];'
            else:
                yield f"subgraph cluster{child.item.index} {{"
                yield f"label={_quoted(shown.frames[child])};"
                yield from (*lines(child), "}")

    head = [
        f"digraph trace {{\nrankdir={'TB' if down else 'LR'};",
        'node [shape=box, style="rounded,filled", fontname="monospace", fontsize=11];',
        f'edge [color="{palette.MUTED}"];\nfontname="monospace"; fontsize=11; labeljust=l;',
    ]
    arrows = [f"n{a.item.index} -> n{b.item.index};" for a, b in shown.layout.edges]
    return "\n".join([*head, *lines(shown.layout.root), *arrows, "}", ""])


def _quoted(text: str) -> str:
    """Graphviz reads backslash codes and HTML entities in a label."""
    text = "".join(x if x.isprintable() or x == "\n" else "�" for x in text)
    for sign, escaped in ("\\", "\\\\"), ('"', '\\"'), ("&", "&amp;"), ("\n", "\\n"):
        text = text.replace(sign, escaped)
    return f'"{text}"'
