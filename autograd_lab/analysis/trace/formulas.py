"""An op or its backward rule as a formula, with blanks for names or for numbers."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from autograd_lab.analysis.trace.nodes import TraceNode
from autograd_lab.dtypes import Spec
from autograd_lab.engine import Op
from autograd_lab.ops.formulas import SIGNS, argument_names, formula

_VALUE_NAME = re.compile(r"(?<![\w.])([A-Za-z_]\w*)(?![\w(]|=[^=])")  # No function or keyword.
_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_OPERATOR = re.compile(r"[ +*/@%<>=]|(?<!\de)-")
_MOST_ARGUMENTS = 6


class Formula(NamedTuple):
    """A blank's place counts through `[g, out, *inputs]`. A bare one needs no parentheses."""

    template: str
    blanks: tuple[tuple[int, bool], ...]
    summed_from: Spec | None = None  # Of a rule that ends in a sum, to undo broadcasting.

    def filled(self, texts: Sequence[str]) -> str:
        words = [texts[i] if is_bare else enclosed(texts[i]) for i, is_bare in self.blanks]
        return self.template.format(*words)


@functools.lru_cache(maxsize=1024)
def enclosed(text: str) -> str:
    """`text` in parentheses, if it would need them inside a product."""
    outer = text
    while _BRACKETS.search(outer):
        outer = _BRACKETS.sub("", outer)
    return f"({text})" if _OPERATOR.search(outer) else text


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def forward_formula(node: TraceNode) -> Formula:
    """`{} * {}` or `tanh({})`."""
    assert node.applied is not None
    if "name" in node.applied.params and node.applied.op.run:
        return Formula("", ())  # Its inputs are the engine's own affair.
    return _forward(node.applied.op, len(node.inputs))


@functools.lru_cache(maxsize=1024)
def _forward(op: Op, count: int) -> Formula:
    sign, shown = SIGNS.get(op.key), min(count, _MOST_ARGUMENTS)
    arguments = ", ".join(["{}"] * shown + ["…"] * (count > shown))
    template = f"{{}} {sign} {{}}" if sign else f"{_literal(op.name)}({arguments})"
    return Formula(template, tuple((2 + i, not sign) for i in range(shown)))


def rule_formula(node: TraceNode, position: int) -> Formula:
    """The rule for one input, with what the engine adds: a sum that undoes broadcasting, a cast."""
    assert node.applied is not None
    op, source = node.applied.op, node.inputs[position].kept.spec
    specs: tuple[Spec, ...] = (node.kept.spec,)
    if not op.joint_rule:  # That may have a thousand inputs, and its formula names none of them.
        specs = tuple([x.spec for x in (*node.applied.outputs, *node.applied.inputs)])
    return _rule(op, position, specs, source, () if op.run else tuple(node.applied.params.items()))


@functools.lru_cache(maxsize=4096)
def _rule(
    op: Op,
    position: int,
    specs: tuple[Spec, ...],
    source: Spec,
    params: tuple[tuple[str, object], ...],
) -> Formula:
    out, is_elementwise, settings = specs[0], op.family == "elementwise", dict(params)
    text = formula(op, position, () if is_elementwise else specs, settings)
    places = {name: i for i, name in enumerate(argument_names(op, position, len(specs) - 1))}
    if op.key == "mean" and out.size:
        settings["n"] = source.size // out.size
    pieces, blanks = _VALUE_NAME.split(_literal(text or f"{op.name}'s own rule, given g")), []
    for index in range(1, len(pieces), 2):
        before, word, after = pieces[index - 1 : index + 2]
        is_bare = word == text or (before.endswith("(") and after.startswith((")", ", ")))
        if word in places:
            pieces[index] = "{}"
            blanks.append((places[word], is_bare))
        elif isinstance(settings.get(word), int | float):
            pieces[index] = enclosed(str(settings[word]))
    template = "".join(pieces)
    is_summed = (is_elementwise or op.key == "broadcast_to") and source.shape != out.shape
    if is_summed:
        padded = (0,) * (out.ndim - source.ndim) + source.shape
        axes = tuple(i for i, size in enumerate(out.shape) if size != padded[i])
        over = f", axis={axes[0] if len(axes) == 1 else axes}" if source.shape else ""
        template = f"sum({template}{over})"
    dtype, own = source.dtype.strong, out.dtype.strong
    if dtype is not own and dtype.itemsize <= own.itemsize:  # Widening changes no number.
        template = f"{dtype}({template})"
    return Formula(template, tuple(blanks), out if is_summed else None)
