"""An op or its backward rule as a formula, with blanks for names or for numbers."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from autograd_lab.analysis.trace.calculator import Calculation, calculation
from autograd_lab.analysis.trace.nodes import TraceNode
from autograd_lab.dtypes import Spec
from autograd_lab.engine import CAST, Op
from autograd_lab.engine.op import REGISTRY
from autograd_lab.ops.formulas import SIGNS, argument_names, formula, written_out
from autograd_lab.ops.slicing import spell_window

TAKE_A_LIST = ("stack", "concatenate", "add_n")

_VALUE_NAME = re.compile(r"(?<![\w.])([A-Za-z_]\w*)(?![\w(]|=[^=])")  # No function or keyword.
_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_OPERATOR = re.compile(r"[ +*/@%<>=]|(?<!\de)-")
_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")
_MOST_ARGUMENTS = 6
_LONGEST_PARAMETER = 40

Settings = tuple[tuple[str, Any], ...]


class Blank(NamedTuple):
    place: int  # It counts through `[g, out, *inputs]`.
    is_bare: bool  # It needs no parentheses, whatever fills it.


class Formula(NamedTuple):
    template: str
    blanks: tuple[Blank, ...]
    calculate: Calculation | None = None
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


def _spelled(number: float) -> str:
    """2.0 is written as 2, since the caches here cannot tell them apart."""
    return enclosed(str(number).removesuffix(".0"))


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def forward_formula(node: TraceNode) -> Formula:
    """`{} * {}`, `{}[1]` or `sum({}, axis=0)`."""
    assert node.applied is not None
    op, params = node.applied.op, node.applied.params
    if op.run:  # Its inputs are the engine's own affair, or lie on other replicas too.
        return Formula("", ())
    if "keepdims" in params and not node.shape:  # A scalar comes from all the axes.
        params = {name: value for name, value in params.items() if name != "axes"}
    found = _forward(op, len(node.inputs), tuple(params.items()))
    if op.multiple:
        return Formula(f"{found.template}[{node.position}]", found.blanks)
    return found


@functools.lru_cache(maxsize=1024)
def _forward(op: Op, count: int, settings: Settings) -> Formula:
    params, shown = dict(settings), min(count, _MOST_ARGUMENTS)
    if template := _with_operator(op, params):
        is_left_bare = op is CAST or op.key in _ORDERINGS
        is_right_bare = op.key == "take" or op.key in _ORDERINGS
        is_bare = [is_left_bare, is_right_bare]
    else:
        inputs, is_bare = ", ".join(["{}"] * shown + ["…"] * (count > shown)), [True] * shown
        inputs = f"[{inputs}]" if op.key in TAKE_A_LIST else inputs
        arguments = ", ".join(filter(None, [inputs, *map(_literal, _arguments(op, params))]))
        template = f"{_literal(op.name)}({arguments})"
    blanks = tuple(Blank(2 + i, is_bare[i]) for i in range(shown))
    if op.key not in REGISTRY or count > shown:  # A user's kernel runs only when they say so.
        return Formula(template, blanks)
    if "keepdims" in params and "axes" not in params:
        return Formula(template, blanks, functools.partial(_over_all_axes, op, params))
    return Formula(template, blanks, lambda numbers: op.kernel(*numbers[2:], **params))


def _over_all_axes(op: Op, params: Mapping[str, Any], numbers: Sequence[Any]) -> Any:
    return op.kernel(numbers[2], axes=tuple(range(numbers[2].ndim)), **params)


def _with_operator(op: Op, params: Mapping[str, Any]) -> str | None:
    match op.key:
        case "fixed_power":
            return "{}**" + _spelled(params["exponent"])
        case "negative":
            return "-{}"
        case "slice":
            return f"{{}}[{spell_window(params['window'])}]"
        case "take":
            return "{}[{}]"
        case "cast":
            return f"{_literal(str(params['dtype'].strong))}({{}})"
        case "transpose" if params["axes"] == (1, 0):
            return "{}.T"
    return f"{{}} {SIGNS[op.key]} {{}}" if op.key in SIGNS else None


def _arguments(op: Op, params: Mapping[str, Any]) -> Iterator[str]:
    """An op's parameters, as NumPy spells them."""
    for name, value in params.items():
        if name == "axes" and op.key in REGISTRY and op.key != "transpose":
            name, value = "axis", value[0] if len(value) == 1 else value
        text = repr(value) if isinstance(value, str) else str(value)
        text = "…" if len(text) > _LONGEST_PARAMETER else text
        if op.key in ("reshape", "transpose", "broadcast_to"):
            yield text
        elif value is not None and (name != "keepdims" or value):
            yield f"{name}={text}"


@functools.lru_cache(maxsize=64)
def sum_formula(count: int, is_cut: bool) -> Formula:
    """Of the parts at a fan-out. Its places count through those."""
    template = " + ".join(["{}"] * count + ["…"] * is_cut)
    blanks = tuple(Blank(i, is_bare=False) for i in range(count))
    return Formula(template, blanks, None if is_cut else sum)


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
    op: Op, position: int, specs: tuple[Spec, ...], source: Spec, params: Settings
) -> Formula:
    out, is_elementwise, settings = specs[0], op.family == "elementwise", dict(params)
    places = {name: i for i, name in enumerate(argument_names(op, position, len(specs) - 1))}
    is_summed = (is_elementwise or op.key == "broadcast_to") and source.shape != out.shape
    numbers = settings | ({"n": source.size // out.size} if op.key == "mean" and out.size else {})

    def completed(text: str) -> Formula:
        template, blanks = _with_blanks(text, places, numbers)
        template = _unbroadcast(template, out, source) if is_summed else template
        dtype, own = source.dtype.strong, out.dtype.strong
        if dtype is not own and dtype.itemsize <= own.itemsize:  # Widening changes no number.
            template = f"{_literal(str(dtype))}({template})"
        calculate = calculation(template, tuple(blank.place for blank in blanks))
        return Formula(template, blanks, calculate, out if is_summed else None)

    text = formula(op, position, () if is_elementwise else specs, settings)
    found = completed(text or f"{op.name}'s own rule, given g")
    if text and not found.calculate and not op.joint_rule and op.key in REGISTRY:
        # Words such as "to each element" mean what the rule's own ops do.
        in_ops = completed(written_out(op, position, specs, params))
        return found._replace(calculate=in_ops.calculate)
    return found


def _with_blanks(
    text: str, places: Mapping[str, int], numbers: Mapping[str, Any]
) -> tuple[str, tuple[Blank, ...]]:
    pieces, blanks = _VALUE_NAME.split(_literal(text)), []
    for index in range(1, len(pieces), 2):
        before, word, after = pieces[index - 1 : index + 2]
        is_bare = word == text or (before.endswith("(") and after.startswith((")", ", ")))
        if word in places:
            pieces[index] = "{}"
            blanks.append(Blank(places[word], is_bare))
        elif isinstance(numbers.get(word), int | float):
            pieces[index] = _spelled(numbers[word])
    return "".join(pieces), tuple(blanks)


def _unbroadcast(template: str, out: Spec, source: Spec) -> str:
    if not source.shape:
        return f"sum({template})"
    padded = (0,) * (out.ndim - source.ndim) + source.shape
    axes = tuple(i for i, size in enumerate(out.shape) if size != padded[i])
    summed = f"sum({template}, axis={axes[0] if len(axes) == 1 else axes}"
    if source.ndim == out.ndim:
        return f"{summed}, keepdims=True)"
    is_in_shape = len(axes) == out.ndim - source.ndim
    return f"{summed})" if is_in_shape else f"reshape({summed}), {source.shape})"
