"""`defop`: a new op from a NumPy kernel and its backward rules."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from autograd_lab.base.functions import Function, require_functions
from autograd_lab.base.location import located
from autograd_lab.dtypes import FLOAT32, Array, DType, Spec, Way, as_dtype, common_dtype
from autograd_lab.dtypes.packed import held, unpacked
from autograd_lab.engine import Operand, Tensor, TensorLike, as_tensor
from autograd_lab.engine.observers import eagerly
from autograd_lab.engine.op import Flags, Op, Params, Rule
from autograd_lab.engine.tensor import Listener, as_operand, bind, filled, with_dtype
from autograd_lab.engine.traced import is_tracked
from autograd_lab.ops.elementwise import TensorFunction, calling_module, named
from autograd_lab.ops.shapes import spread_to


def defop(
    name: str, kernel: Function, *rules: Rule | None, result: Function | None = None
) -> TensorFunction:
    """Defines an op, and returns its function. It takes tensors by position, the rest by keyword.

    `kernel(*arrays, **params)` is pure NumPy code that gives one array. For each input there is a
    `rule(g, out, *inputs, **params)`, in Tensor ops, that gives its gradient, or else None. A tape
    keeps only the arguments that the rules use.

    `result(*inputs, **params)` gives the output's `(shape, dtype)` from inputs that have only
    those. Without it the kernel is tried once for each new shape, and a float output has the
    inputs' float dtype. The op then works under every transform and in every picture.
    """
    if not isinstance(name, str) or not name:
        raise located(TypeError, "defop takes the op's name first: defop(name, kernel, *rules).")
    given = {f"rules[{i}]": rule for i, rule in enumerate(rules)} | {"result": result}
    require_functions("defop", kernel=kernel, **{k: v for k, v in given.items() if v is not None})
    for rule in filter(None, rules):
        _require_arguments(name, rule, len(rules))
    is_ufunc = isinstance(kernel, np.ufunc) and not kernel.signature
    kernel = _isolated(name, kernel)
    find_spec = functools.partial(_as_declared if result else _by_trying, name, result or kernel)
    module = calling_module()
    op = CheckedOp(name, kernel, find_spec, rules, key=f"{module}.{name}")
    op.family = "elementwise" if is_ufunc else None

    def function(*inputs: Operand, **params: Any) -> Tensor:
        params = {k: _hashable(name, k, value) for k, value in params.items()}
        return bind(op, *_operands(op, inputs), **params)

    function.__module__, function._op = module, op  # type: ignore[attr-defined]
    return named(function, name, f"The op {name}, made by `defop`.")


def _require_arguments(name: str, rule: Rule, inputs: int) -> None:
    try:
        inspect.signature(rule).bind_partial(*range(2 + inputs))
    except TypeError:
        raise located(
            TypeError,
            f"{name} has {inputs} input(s), so each rule must take {2 + inputs} arguments: the "
            "output's gradient, the output, and then every input, as in `lambda g, out, x: ...`.",
        ) from None


class _NoExits(Listener):
    """A rule that computes in NumPy would silently give 0 for a higher derivative, or under jvp."""

    def note_exit(self, value: TensorLike, way: Way, variable: TensorLike | None) -> None:
        if variable is None and is_tracked(value):
            raise located(
                TypeError,
                f"This backward rule is itself being differentiated, and {way} would drop that "
                "derivative. Write the rule in Tensor ops; a NumPy function that it needs can be "
                "an op too, through defop.",
            )


class CheckedOp(Op):
    """An op whose kernel and rules are a user's, so what they return is checked on every call."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.spec_for = functools.lru_cache(4096, typed=True)(self.result)  # 2 is not 2.0 here.

    def compute(self, arrays: Sequence[Array], params: Params, spec: Spec) -> Array:
        values = self.kernel(*unpacked(arrays), **params)
        kinds_fit = np.can_cast(values.dtype, spec.dtype.compute, "same_kind")
        if values.shape != spec.shape or not kinds_fit:
            raise located(
                ValueError,
                f"The kernel of {self.name} returned {values.dtype}{list(values.shape)}, where "
                f"{spec} was expected. An output's shape and dtype may depend on the inputs' "
                "shapes and dtypes, but not on their values. If you gave `result`, check it.",
            )
        return held(spec.dtype.convert(values)[()], spec)

    def backward(
        self, g: Any, saved: Sequence[Any], needed: Flags, params: Params
    ) -> dict[int, Any]:
        with _NoExits():
            sent = super().backward(g, saved, needed, params)
        if any(rule and needed[i] and i not in sent for i, rule in enumerate(self.rules)):
            raise located(
                TypeError,
                f"A rule of {self.name} returned None. Return the gradient or, if that input has "
                "none, give defop None in place of the rule.",
            )
        return {i: self._checked(x, saved[1 + i].spec, g.spec) for i, x in sent.items()}

    def _checked(self, gradient: Operand, source: Spec, output: Spec) -> Tensor:
        """The engine would sum over any extra axis, taking it for broadcasting."""
        gradient = as_operand(gradient)
        if not gradient.ndim:
            return spread_to(with_dtype(gradient, source.dtype.strong), source.shape)
        sizes = zip(source.shape[::-1], output.shape[::-1], strict=False)
        was_broadcast = source.ndim <= output.ndim and all(a in (1, b) for a, b in sizes)
        if gradient.shape == source.shape or (was_broadcast and gradient.shape == output.shape):
            return gradient
        raise located(
            ValueError,
            f"A rule of {self.name} returned a gradient of shape {gradient.shape} for an input of "
            f"shape {source.shape}. Reshape or broadcast it to the input's shape.",
        )


def _operands(op: Op, inputs: Sequence[Operand]) -> list[Tensor]:
    """Floats, and whatever has a rule, get one float dtype. Indices and masks stay as they are."""
    if not inputs or (op.rules and len(inputs) != len(op.rules)):
        raise located(
            TypeError,
            f"{op.name} was defined with {len(op.rules)} rule(s), but got {len(inputs)} input(s). "
            "Give defop one rule, or None, for each input, and pass other arguments by keyword.",
        )
    tensors = [as_operand(x) for x in inputs]
    dtype = _float_dtype([x.spec for x in tensors])
    return [
        as_tensor(x, dtype if x.spec.dtype.is_float or op.carries_gradient(position) else None)
        for position, x in enumerate(tensors)
    ]


def _float_dtype(specs: Sequence[Spec]) -> DType:
    return common_dtype([x.dtype for x in specs if x.dtype.is_float] or [FLOAT32]).strong


def _hashable(name: str, key: str, value: object) -> object:
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return tuple([_hashable(name, key, item) for item in value])
    if type(value).__hash__ is None or isinstance(value, TensorLike):
        raise located(
            TypeError,
            f"`{key}` of {name} is a parameter, which must be a constant such as a number, a "
            f"string or a tuple, but got a {type(value).__name__}. Pass arrays by position.",
        )
    return value


def _isolated(name: str, kernel: Function) -> Function:
    """The kernel, unable to change its inputs or, later, its output: a tape may hold either."""

    def run(*arrays: Array, **params: Any) -> np.ndarray:
        views = [np.asarray(x).view() for x in arrays]
        for view in views:
            view.flags.writeable = False
        with eagerly():
            returned = kernel(*views, **params)
            values = None if isinstance(returned, tuple) else np.array(returned)
        if values is None or values.dtype.kind not in "biuf":
            is_array = isinstance(returned, np.ndarray)
            found = f"an array of {returned.dtype}" if is_array else type(returned).__name__
            raise located(
                TypeError,
                f"The kernel of {name} must return one array of real numbers, but returned "
                f"{found}. For several results, define an op for each.",
            )
        return values

    return run


def _as_declared(name: str, result: Function, /, *specs: Spec, **params: Any) -> Spec:
    found = result(*[filled(spec, 0) for spec in specs], **params)
    if hasattr(found, "shape") and hasattr(found, "dtype"):
        found = found.shape, found.dtype
    if not (isinstance(found, tuple) and len(found) == 2 and isinstance(found[0], tuple | list)):
        raise located(
            TypeError, f"`result` of {name} must return (shape, dtype), but returned {found!r}."
        )
    return as_dtype(found[1]).spec(tuple(map(int, found[0])))


def _by_trying(name: str, kernel: Function, /, *specs: Spec, **params: Any) -> Spec:
    """Under `jit` there are no values yet, so the kernel is tried on harmless ones."""
    try:
        with np.errstate(all="ignore"):
            values = kernel(*map(_harmless, specs), **params)
    except Exception as error:
        error.add_note(
            f"This came from trying the kernel of {name} on made-up values of {list(specs)}, to "
            "learn its output's shape. If it is only those values that it refuses, give defop a "
            "`result`. A kernel may not write to its inputs."
        )
        raise
    dtype = _float_dtype(specs) if values.dtype.kind == "f" else as_dtype(values.dtype)
    return dtype.spec(values.shape)


def _harmless(spec: Spec) -> Array:
    """Inside most domains: a valid index, a probability, a positive definite matrix."""
    if not spec.dtype.is_float:
        return np.zeros(spec.shape, spec.dtype.compute)
    is_square = spec.ndim > 1 and spec.shape[-1] == spec.shape[-2]
    values = 0.5 + (0.25 * np.eye(spec.shape[-1]) if is_square else 0)
    return np.full(spec.shape, values, spec.dtype.compute)
