"""A recorder that also notes what it takes to edit the code: which operand was which tensor."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from autograd_lab.analysis.diagnosis.forgetting import Forgotten, forget_if_quick
from autograd_lab.analysis.source import Sources, operands_of
from autograd_lab.base.location import is_model_file, location_of
from autograd_lab.dtypes import Array, DType, Way, as_dtype
from autograd_lab.engine import AUTOCAST, CAST, READ, Op, Params, Tensor, TensorLike, Variable
from autograd_lab.nn.graph import Symbol
from autograd_lab.nn.layer import Layer
from autograd_lab.precision.products import CastProducts
from autograd_lab.precision.weights import WEIGHT_DTYPE, AutoCastVariable
from autograd_lab.program.recorder import Recorder
from autograd_lab.program.recording import RecordedNode, Value
from autograd_lab.program.scopes import BOOKKEEPING, SCOPES
from autograd_lab.program.sites import Call, Site
from autograd_lab.transforms import custom_run
from autograd_lab.transforms.custom import custom_gradient
from autograd_lab.transforms.staging.cond import cond
from autograd_lab.transforms.staging.scan import scan
from autograd_lab.transforms.staging.while_loop import while_loop

_CHECK_DTYPES = {x.__module__ for x in (scan, while_loop, cond, custom_gradient)} | {
    custom_run.__name__
}
"""These modules call a function of the user's, and mind which dtypes go in and come out."""


class NamedOperand(NamedTuple):
    serial: int | None  # None for a NumPy array.
    dtype: DType


class Evaluation(NamedTuple):
    """One run of an expression. `own_dtype` is what `self.compute_dtype` would give there."""

    operands: dict[ast.expr, NamedOperand]
    own_dtype: DType | None


class Assignment(NamedTuple):
    variable: Variable
    old: Value
    new: Value
    site: Site | None


class Witness(Recorder):
    inlines_calls = hears_first_casts = True
    is_users = staticmethod(is_model_file)

    def __init__(self) -> None:
        super().__init__()
        self.sources = Sources()
        self.evaluations: dict[Site, Evaluation] = {}
        self.namespaces: dict[str, dict[str, object]] = {}  # Each file's globals.
        self.checked_calls: set[Call] = set()
        self.under_autocast: set[RecordedNode] = set()
        self.cast_products: set[RecordedNode] = set()  # Only these does `autocast` make narrow.
        self.inside_layers: set[RecordedNode] = set()  # A layer stands between it and its line.
        self.reads: dict[RecordedNode, Variable] = {}
        self.casting_reads: dict[RecordedNode | None, DType] = {}  # What a layer reads a weight as.
        self.assignments: list[Assignment] = []

    def record(
        self, op: Op, inputs: Sequence[Any], params: Params, outputs: Sequence[Tensor]
    ) -> None:
        nodes, count = self.recording.nodes, len(self.recording.nodes)
        super().record(op, inputs, params, outputs)
        stack = self._thread().stack
        if len(nodes) == count:
            return
        forget_if_quick(node := nodes[-1])
        if node.site is None or stack.frame is None:
            return
        if op is READ:
            self.reads[node] = inputs[0]
            if isinstance(inputs[0], AutoCastVariable) and WEIGHT_DTYPE.value is not None:
                self.casting_reads[node] = WEIGHT_DTYPE.value
        if isinstance(AUTOCAST.value, CastProducts):
            self.under_autocast.add(node)
            is_its_cast = op is CAST and _is_running(CastProducts.operands, stack.frame)
            if is_its_cast or op.name in ("matmul", "correlate"):
                self.cast_products.add(node)
        if node.scopes and _is_running(Layer.__call__, stack.frame):
            self.inside_layers.add(node)
        if node.site not in self.evaluations and location_of(stack.frame) == node.site.location:
            self.evaluations[node.site] = self._evaluation(node.site, stack.frame)
            self.checked_calls.update(call for at, call in stack.calls.items() if _is_checked(at))

    def _holding(self, array: Array) -> Value | None:
        value = self._by_array.get(id(array))
        if value and type(value.stored) is Forgotten and value.stored.original() is array:
            return value
        return super()._holding(array)

    def _evaluation(self, site: Site, frame: FrameType) -> Evaluation:
        self.namespaces[site.location.filename] = frame.f_globals
        names, operands = frame.f_locals, {}
        for operand in operands_of(self.sources.at(site.location)):
            value = _looked_up(operand, names, frame.f_globals)
            if isinstance(value, TensorLike) and value.spec.dtype.is_float:
                is_cast = isinstance(value, AutoCastVariable)
                dtype = value._read_dtype() if is_cast else value.spec.dtype
                operands[operand] = NamedOperand(value.serial, dtype)
            elif isinstance(value, np.ndarray) and "float" in value.dtype.name:
                operands[operand] = NamedOperand(None, as_dtype(value.dtype))
        layer = names.get("self")
        policy = vars(layer).get("dtype_policy") if isinstance(layer, Layer) else None
        return Evaluation(operands, policy._compute if policy else None)

    def note_exit(self, value: TensorLike, way: Way, variable: TensorLike | None) -> None:
        is_ours = any(scope.kind in (*BOOKKEEPING, "optimizer") for scope in SCOPES.value)
        new = self.recording.values.get(value.serial)
        if isinstance(variable, Variable) and variable.serial in self._held and new and not is_ours:
            old = self._held[variable.serial][1]
            self.assignments.append(Assignment(variable, old, new, self._site(self._thread())))
        super().note_exit(value, way, variable)


def _is_running(function: Callable[..., object], users: FrameType) -> bool:
    """Whether `function` stands between this op and the user's frame."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not users:
        if frame.f_code is function.__code__:
            return True
        frame = frame.f_back
    return False


def _is_checked(frame: FrameType) -> bool:
    return frame.f_back is not None and frame.f_back.f_globals.get("__name__") in _CHECK_DTYPES


def _looked_up(node: ast.AST, *namespaces: dict[str, Any]) -> object:
    """What `w`, `self.w` or `params["w"]` stands for, found without running any code."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return next((names[name] for names in namespaces if name in names), None)
        case ast.Attribute(owner, name):
            holder = _looked_up(owner, *namespaces)
            if isinstance(holder, tuple):  # The fields of a named tuple.
                return getattr(holder, name) if name in getattr(holder, "_fields", ()) else None
            is_tensor = isinstance(holder, TensorLike | Symbol)
            return None if is_tensor else inspect.getattr_static(holder, name, None)
        case ast.Subscript(owner, index):
            holder, key = _looked_up(owner, *namespaces), _looked_up(index, *namespaces)
            if isinstance(holder, dict) and isinstance(key, int | str):
                return dict.get(holder, key)
            if type(holder) in (list, tuple) and type(key) is int:
                return dict(enumerate(holder)).get(key)  # type: ignore[arg-type]
    return None
