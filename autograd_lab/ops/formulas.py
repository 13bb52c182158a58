"""An op's backward rule as text, found by running the rule on tensors that spell their names."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from types import ModuleType

import numpy as np

from autograd_lab.base.functions import positional_names
from autograd_lab.base.settings import using
from autograd_lab.dtypes import BOOL, FLOAT32, Array, Shape, Spec
from autograd_lab.engine.context import AUTOCAST, MUTED, OBSERVERS
from autograd_lab.engine.op import Op, Params
from autograd_lab.engine.tensor import CAST, Level, Tensor, TensorLike, as_operand
from autograd_lab.engine.traced import TracedTensor, TracedValueError, TransformLevel
from autograd_lab.engine.variable import Variable
from autograd_lab.ops import reductions
from autograd_lab.ops.arithmetic import WHERE
from autograd_lab.ops.gathering import TAKE
from autograd_lab.ops.shapes import BROADCAST_TO, RESHAPE, TRANSPOSE, with_shape
from autograd_lab.ops.slicing import SLICE, spell_window

_ATOM, _POWER, _MINUS, _PRODUCT, _SUM, _AND, _OR, _COMPARISON = range(8)  # Tightest first.
_INFIX = {
    "power": ("**", _POWER),
    "multiply": ("*", _PRODUCT),
    "divide": ("/", _PRODUCT),
    "matmul": ("@", _PRODUCT),
    "remainder": ("%", _PRODUCT),
    "floor_divide": ("//", _PRODUCT),
    "add": ("+", _SUM),
    "subtract": ("-", _SUM),
    "bitwise_and": ("&", _AND),
    "bitwise_or": ("|", _OR),
    "greater": (">", _COMPARISON),
    "greater_equal": (">=", _COMPARISON),
    "less": ("<", _COMPARISON),
    "less_equal": ("<=", _COMPARISON),
    "equal": ("==", _COMPARISON),
    "not_equal": ("!=", _COMPARISON),
}
SIGNS = {key: sign for key, (sign, _) in _INFIX.items()} | {"bitwise_xor": "^"}
"""The operator that spells an op, by the op's key."""

_LONGEST = 200  # A rule that uses each result twice would double in length at every op.


def argument_names(op: Op, position: int, inputs: int) -> list[str]:
    """What a formula calls the gradient, the output and each input: what the rule calls them."""
    rule = op.rules[position] if position < len(op.rules) else None
    own = positional_names(rule)[1 : 2 + inputs] if rule else ()
    spare = ["out", *[f"x{place}" for place in range(inputs)]]
    return ["g", *[a if a not in (None, "g") else b for a, b in zip_longest(own, spare)]]


def formula(op: Op, position: int, specs: Sequence[Spec] = (), params: Params | None = None) -> str:
    """The rule for one input, or "" if it cannot be written out.

    `specs` are the output's and then the inputs'. An elementwise op does without them.
    The last of an op's own `formulas` serves any further inputs, and an empty one is written out.
    """
    if not op.carries_gradient(position):
        return ""
    if op.formulas and (text := op.formulas[min(position, len(op.formulas) - 1)]):
        return text
    if op.multiple:
        return ""
    specs = specs or [FLOAT32.spec(())] * (1 + len(op.rules))
    return written_out(op, position, tuple(specs), tuple((params or {}).items()))


@functools.lru_cache(maxsize=1024)
def written_out(
    op: Op, position: int, specs: tuple[Spec, ...], params: tuple[tuple[str, object], ...]
) -> str:
    """The ops that the rule runs, whatever words the op has for them."""
    level, inputs = _Spelling(Level()), specs[1:]
    pairs = zip(argument_names(op, position, len(inputs)), [specs[0], *specs], strict=True)
    g, *saved = [_Symbol(level, spec.dtype.strong.spec(spec.shape), name) for name, spec in pairs]

    def gradient() -> Tensor:
        needed = tuple(place == position for place in range(len(inputs)))
        found = as_operand(Op.backward(op, g, saved, needed, dict(params))[position])
        if op.family == "elementwise" or op is BROADCAST_TO or not found.ndim:
            return found  # A picture points out the sum that undoes their broadcasting.
        return _summed_to(found, inputs[position].shape)

    try:
        with using({MUTED: True, AUTOCAST: None, OBSERVERS: ()}):
            return _spelled(level.run(gradient))[0]
    except Exception:  # It looks at its values, or is too long. The caller names the rule instead.
        return ""


def _summed_to(x: Tensor, shape: Shape) -> Tensor:
    """What the engine does for a matrix that a whole stack shared."""
    padded = (0,) * (x.ndim - len(shape)) + shape
    axes = [axis for axis, size in enumerate(x.shape) if size != padded[axis]]
    return with_shape(reductions.sum(x, axes), shape) if axes else x


class _Symbol(TracedTensor):
    before_cast: TensorLike  # `where` takes any number for a condition, so that cast goes unsaid.

    def __init__(self, level: Level, spec: Spec, text: str, binding: int = _ATOM) -> None:
        super().__init__(level, spec)
        self.text, self.binding = text, binding

    def _concrete(self, use: str) -> Array:
        raise TracedValueError(use)


class _Spelling(TransformLevel):
    name = "formula"
    staged = True

    def apply(self, op: Op, inputs: Sequence[TensorLike], params: Params) -> _Symbol:
        if op is WHERE:
            inputs = [getattr(inputs[0], "before_cast", inputs[0]), *inputs[1:]]
        operands = [_spelled(x) for x in inputs]
        same_number = op is CAST and (params["dtype"].is_float or inputs[0].spec.dtype is BOOL)
        text, binding = operands[0] if same_number else _spell_op(op, operands, params)
        if op.multiple or len(text) > _LONGEST:
            raise TracedValueError(op.name)
        symbol = _Symbol(self, op.spec_for(*[x.spec for x in inputs], **params), text, binding)
        if op is CAST:
            symbol.before_cast = inputs[0]
        return symbol


def _spelled(x: TensorLike) -> tuple[str, int]:
    """The text, and how tightly it binds."""
    if isinstance(x, _Symbol):
        return x.text, x.binding
    if isinstance(x, Variable):  # Its value may have changed by the time that the text is read.
        raise TracedValueError("a variable")
    if x.spec.ndim:
        return "constant", _ATOM
    text = str(np.asarray(x.array)[()]).removesuffix(".0")
    return text, _MINUS if text.startswith("-") else _ATOM


def _spell_op(op: Op, operands: list[tuple[str, int]], params: Params) -> tuple[str, int]:
    def inside(operand: tuple[str, int], loosest: int) -> str:
        return operand[0] if operand[1] <= loosest else f"({operand[0]})"

    if op.key == "negative":
        return f"-{inside(operands[0], _POWER)}", _MINUS
    if op.key in ("power", "fixed_power"):
        exponent = _spelled(as_operand(params["exponent"])) if params else operands[1]
        return f"{inside(operands[0], _ATOM)}**{inside(exponent, _ATOM)}", _POWER
    if op.key in _INFIX:
        (left, right), (sign, binding) = operands, _INFIX[op.key]
        on_the_left = binding - 1 if binding == _COMPARISON else binding  # They do not chain.
        return f"{inside(left, on_the_left)} {sign} {inside(right, binding - 1)}", binding
    if op is TRANSPOSE:
        *stacks, rows, columns = range(max(len(params["axes"]), 2))
        if params["axes"] == (*stacks, columns, rows):
            return f"{inside(operands[0], _ATOM)}.{'mT' if stacks else 'T'}", _ATOM
    if op is TAKE or op is SLICE:
        index = operands[1][0] if op is TAKE else spell_window(params["window"])
        return f"{inside(operands[0], _ATOM)}[{index}]", _ATOM
    arguments = [text for text, _ in operands]
    if op in (RESHAPE, TRANSPOSE, BROADCAST_TO):
        arguments += map(str, params.values())
    else:
        arguments += _keywords(params)
    return f"{'abs' if op.key == 'absolute' else op.name}({', '.join(arguments)})", _ATOM


def _keywords(params: Params) -> Iterator[str]:
    """As NumPy spells them."""
    for key, value in params.items():
        if key == "axes" and isinstance(value, tuple):
            yield f"axis={value[0] if len(value) == 1 else value}"
        elif key != "keepdims" or value:
            yield f"{key}={value}"


def document_rules(*modules: ModuleType) -> None:
    """Makes `help(sin)` show the rule. This waits until the ops that rules use all exist."""
    members = [member for module in modules for member in vars(module).values()]
    for function in {member for member in members if hasattr(member, "_op")}:
        if function._op.carries_gradient(0):
            names = enumerate(function.__signature__.parameters)
            rules = [f"`{name}` gets `{formula(function._op, place)}`" for place, name in names]
            function.__doc__ += f" Backward, {' and '.join(rules)}."
