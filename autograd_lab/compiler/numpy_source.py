"""The first back end: writes a program out as the NumPy code that a person might have written."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from autograd_lab.dtypes import Array, Spec
from autograd_lab.dtypes.packed import Packed, contiguous_bits, is_packed
from autograd_lab.dtypes.stored import fetched
from autograd_lab.engine import Tensor
from autograd_lab.ops.defop import CheckedOp
from autograd_lab.ops.formulas import SIGNS
from autograd_lab.ops.shapes import RESHAPE, TRANSPOSE
from autograd_lab.ops.slicing import SLICE, spell_window
from autograd_lab.program.control import Control, split
from autograd_lab.program.record import Atom, Const, Names, Node, Program

_WORTH_FREEING = 2**16  # Bytes. A `del` for every small array would bury the code.
_PLAIN = {np.ndarray, *np.sctypeDict.values()}


class NumpyExecutable:
    def __init__(self, program: Program) -> None:
        writer = _Writer()
        writer.function("main", program)
        self.source = "\n\n\n".join(writer.sections()) + "\n"
        exec(compile(self.source, "<autograd_lab jit>", "exec"), writer.namespace)
        self._main = writer.namespace.pop("main")
        self._specs = [x.spec for x in program.inputs]

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        if not _PLAIN.issuperset(map(type, arrays)):
            arrays = tuple(map(_packed_only_if_large, arrays, self._specs))
        with np.errstate(all="ignore"):
            return self._main(*arrays)


def _packed_only_if_large(array: Array, spec: Spec) -> Array:
    """Small values go straight to NumPy's functions, though one may be a view of a packed value."""
    return array if type(array) is Packed and is_packed(spec) else fetched(array)


def _meets_packed(node: Node) -> bool:
    return any(is_packed(x.spec) for x in (*node.inputs, *node.outputs))


def _from_packed(node: Node) -> Callable[..., list[Any]]:
    run, specs = array_function(node), [x.spec for x in node.outputs]
    return lambda *arrays: list(map(_packed_only_if_large, run(*arrays), specs))


class _Rows:
    """A scan's packed result, while it is being filled."""

    def __init__(self, spec: Spec) -> None:
        self.packed = Packed.empty(spec)

    def __setitem__(self, i: int, row: Array) -> None:
        self.packed.bits[i] = contiguous_bits(row, self.packed.spec.dtype)


def array_function(node: Node) -> Callable[..., list[Any]]:
    """A node that the generated code cannot spell out, as a function from arrays to arrays."""
    op, params, specs = node.op, node.params, [x.spec for x in node.inputs]
    if (run := op.run) is not None:  # It works on Tensors, as a callback does.
        return lambda *arrays: [x.array for x in run(*map(Tensor, arrays, specs), **params)]
    results = [x.spec for x in node.outputs]
    if op.multiple:
        return lambda *arrays: op.compute(arrays, params, results)
    return lambda *arrays: [op.compute(arrays, params, results[0])]


class _Writer:
    """No name or value of the user's becomes code: it goes into `namespace`, or into a comment."""

    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {"np": np}
        self.names = Names()
        self.globals: dict[int, str] = {}
        self.numbers: dict[Const, str] = {}
        self.functions: list[str] = []

    def sections(self) -> list[str]:
        numbers = [
            f"{name} = np.{x.spec.dtype.compute.type.__name__}({_number(x.value)})"
            for x, name in self.numbers.items()
        ]
        return ["\n".join(numbers)] * bool(numbers) + self.functions

    def function(self, name: str, program: Program) -> str:
        if name != "main":
            name = self.global_name(name, object())
        inputs = ", ".join(f"{self.names[x]}: {str(x.spec)!r}" for x in program.inputs)
        lines: list[str] = []
        for node, finished in zip(program.nodes, program.last_uses, strict=True):
            lines += self.statements(node)
            if large := [x for x in finished if x.spec.nbytes >= _WORTH_FREEING]:
                lines.append(f"del {self.listed(large)}")
        lines.append(f"return [{self.listed(program.outputs)}]")
        self.functions.append("\n    ".join([f"def {name}({inputs}):", *lines]))
        return name

    def statements(self, node: Node) -> Iterator[str]:
        params, outputs = node.params, f"[{self.listed(node.outputs)}]"
        if node.op.key == Control.COND:
            flag, inputs = self.name(node.inputs[0]), self.listed(node.inputs[1:])
            for opening, key in (f"if {flag}:", "if_true"), ("else:", "if_false"):
                yield opening
                yield f"    {outputs} = {self.function(key, params[key])}({inputs})"
        elif node.op.key == Control.WHILE:
            fixed, first = split(node.inputs, params["consts"])
            step = self.function("step", params["body"])
            yield f"{outputs} = [{self.listed(first)}]"
            yield f"while {self.name(node.outputs[0])}:"
            yield f"    {outputs} = {step}({self.listed([*fixed, *node.outputs])})"
        elif node.op.key == Control.SCAN:
            yield from self.scan(node)
        elif node.op.run is not None or isinstance(node.op, CheckedOp) or _meets_packed(node):
            run = self.global_name(node.op.key, _from_packed(node))
            yield f"{outputs} = {run}({self.listed(node.inputs)}){_comment(node)}"
        else:
            yield from self.kernel_call(node)

    def scan(self, node: Node) -> Iterator[str]:
        params = node.params
        fixed, first, xs = split(node.inputs, params["consts"], params["carries"])
        carry, ys = split(node.outputs, params["carries"])
        yield f"[{self.listed(carry)}] = [{self.listed(first)}]"
        for y in ys:
            empty = f"np.empty({y.spec.shape}, {y.spec.dtype.compute.name!r})"
            if is_packed(y.spec):
                empty = self.global_name("packed_rows", functools.partial(_Rows, y.spec)) + "()"
            yield f"{self.name(y)} = {empty}"
        steps = f"range({params['length']})"
        yield f"for i in {f'reversed({steps})' if params['reverse'] else steps}:"
        inputs = [*map(self.name, fixed + carry), *[f"{self.name(x)}[i]" for x in xs]]
        outputs = [*map(self.name, carry), *[f"{self.name(y)}[i]" for y in ys]]
        step = self.function("step", params["body"])
        yield f"    [{', '.join(outputs)}] = {step}({', '.join(inputs)})"
        for y in [y for y in ys if is_packed(y.spec)]:
            yield f"{self.name(y)} = {self.name(y)}.packed"

    def kernel_call(self, node: Node) -> Iterator[str]:
        kernel, arguments = node.op.kernel, [self.name(x) for x in node.inputs]
        arguments += [f"{key}={self.parameter(key, value)}" for key, value in node.params.items()]
        name = getattr(kernel, "__name__", "")
        if node.op.key in SIGNS and getattr(operator, name, None) is kernel:
            value = f" {SIGNS[node.op.key]} ".join(arguments)
        elif node.op is SLICE:
            value = f"{arguments[0]}[{spell_window(node.params['window'])}]"
        elif node.op is RESHAPE or node.op is TRANSPOSE:
            (parameter,) = node.params.values()
            value = f"{arguments[0]}.{node.op.key}({tuple(map(int, parameter))})"
        elif kernel is operator.neg:
            value = f"-{arguments[0]}"
        elif getattr(np, name, None) is kernel:
            value = f"np.{name}({', '.join(arguments)})"
        else:
            value = f"{self.global_name(node.op.key, kernel)}({', '.join(arguments)})"
        if not node.op.multiple:
            (output,) = node.outputs
            yield f"{self.name(output)} = {self.rounded(node, output, value)}{_comment(node)}"
            return
        yield f"[{self.listed(node.outputs)}] = {value}{_comment(node)}"
        for output in node.outputs:
            if output.spec.dtype.narrow:
                yield f"{self.name(output)} = {self.rounded(node, output, self.name(output))}"

    def rounded(self, node: Node, output: Atom, value: str) -> str:
        dtype = output.spec.dtype
        if not dtype.narrow or node.op.exact:
            return value
        assert dtype.format is not None
        name = f"round_to_{dtype}"
        self.namespace[name] = dtype.format.round
        return f"{name}({value})"

    def name(self, atom: Atom) -> str:
        if not isinstance(atom, Const):
            return self.names[atom]
        if atom.spec.ndim:
            return self.global_name("array", _packed_only_if_large(atom.value, atom.spec))
        return self.numbers.setdefault(atom, f"c{len(self.numbers)}")

    def listed(self, atoms: Iterable[Atom]) -> str:
        return ", ".join(map(self.name, atoms))

    def parameter(self, key: str, value: Any) -> str:
        if _is_plain(value):
            return repr(value)
        return self.global_name(value.name if key == "dtype" else key, value)

    def global_name(self, hint: str, value: Any) -> str:
        if id(value) not in self.globals:
            name = hint if hint.isidentifier() else "value"
            if name in self.namespace:
                name = f"{name}_{len(self.namespace)}"
            self.globals[id(value)], self.namespace[name] = name, value
            self.namespace.setdefault("__kept__", []).append(value)  # Its id must stay its own.
        return self.globals[id(value)]


def _is_plain(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return value is None or type(value) in (int, bool, range)


def _number(value: Array) -> str:
    number = np.asarray(value)[()]
    if np.isfinite(number):
        return str(number)
    return ("-" if np.signbit(number) else "") + ("np.nan" if np.isnan(number) else "np.inf")


def _comment(node: Node) -> str:
    if node.phase == "backward":
        return "  # backward"
    if node.location is None:
        return ""
    text = "".join(c if c.isprintable() else " " for c in node.location.expression[:60])
    return f"  # {text}" if text else ""
