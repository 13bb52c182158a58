"""`cond`: a Python `if` on real values, and one op with two programs where there are none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autograd_lab.base.functions import Function, require_functions
from autograd_lab.base.location import located
from autograd_lab.base.matching import leaves_along
from autograd_lab.base.tree import PyTree, Structure, flatten, map_leaves
from autograd_lab.dtypes import Spec
from autograd_lab.engine.backward import dense
from autograd_lab.engine.op import Flags, Op
from autograd_lab.engine.tensor import Operand, Tensor, TensorLike, bind, filled, with_dtype
from autograd_lab.ops import reductions
from autograd_lab.ops.gathering import IndexedSlices
from autograd_lab.ops.shapes import batch_size
from autograd_lab.program.control import Control, split
from autograd_lab.program.executor import interpret
from autograd_lab.program.record import Program, Var
from autograd_lab.program.stage import Staged, read_all, signature, stage
from autograd_lab.transforms.forward import Slopes, Tensors
from autograd_lab.transforms.staging import replay
from autograd_lab.transforms.staging.arguments import as_argument, as_flag, known_truth, traceable
from autograd_lab.transforms.staging.carry import agreed_dtype
from autograd_lab.transforms.staging.masking import on_active, select
from autograd_lab.transforms.staging.scan_op import one_example_at_a_time

Branch = Callable[[], list[Any]]


def cond(pred: Operand, true_fn: Function, false_fn: Function, *operands: PyTree) -> Any:
    """`true_fn(*operands)` if `pred` holds, otherwise `false_fn(*operands)`.

    Unlike `where`, the branch that is not taken has no say in the result or in its gradient, under
    `vmap` too. Both must return the same structure, shapes and dtypes. A plain number adapts.
    """
    require_functions("cond", true_fn=true_fn, false_fn=false_fn)
    flag, operands = as_flag(pred, "The condition of cond"), map_leaves(as_argument, operands)
    truth = known_truth(flag) if isinstance(pred, TensorLike) else bool(pred)
    if truth is not None:
        return map_leaves(traceable, (true_fn if truth else false_fn)(*operands))
    structures: list[Structure] = []

    def flat(fn: Function) -> list[Any]:
        result = fn(*operands)
        structures.append(flatten(result, leaf_type=IndexedSlices)[1])
        what = "Like that of `true_fn`, the result of `false_fn`"
        leaves = leaves_along(structures[0], result, what)
        if structures[0].leaf_count != structures[-1].leaf_count or any(x is None for x in leaves):
            raise located(
                ValueError,
                "Both branches of cond must return the same structure, but they return "
                f"{structures[0]} and {structures[-1]}.",
            )
        return [x if isinstance(x, IndexedSlices) else traceable(x) for x in leaves]

    outputs = choose(flag, lambda: flat(true_fn), lambda: flat(false_fn))
    return structures[0].build(outputs)


def choose(flag: Tensor, if_true: Branch, if_false: Branch) -> list[Any]:
    """One op for two functions that return lists. A None or sparse result stays so if both are."""
    a, b = stage(if_true, (), "cond"), stage(if_false, (), "cond")
    specs = [_common_spec(*pair) for pair in zip(a.returns, b.returns, strict=True)]
    if any(specs):
        a, b = _giving(a, specs), _giving(b, specs)
    captured, assigned = a.captured | b.captured, a.assigned | b.assigned
    kept_by_one = [v for v in assigned if v not in a.assigned or v not in b.assigned]
    read = dict.fromkeys([*a.read, *b.read, *kept_by_one])

    def program(branch: Staged) -> Program:
        inputs = [branch.captured.get(x, Var(x.spec)) for x in captured]
        on_entry = {v: branch.read.get(v, Var(v.spec)) for v in read}
        on_exit = on_entry | branch.assigned
        outputs = [*branch.results, *[on_exit[v] for v in assigned]]
        return Program([*inputs, *on_entry.values()], branch.nodes, outputs)

    outputs = bind(COND, flag, *captured, *read_all(read), if_true=program(a), if_false=program(b))
    return a.finish(outputs, assigned)


def _common_spec(a: Any, b: Any) -> Spec | None:
    """What two results must both become, or None if they are alike already."""
    if signature(a) == signature(b):
        return None
    specs = [
        x.values.spec.dtype.spec(x.dense_shape) if isinstance(x, IndexedSlices) else x
        for x in (a, b)
        if x is not None
    ]
    dtype = agreed_dtype(specs[0], specs[-1])
    if dtype is None:
        raise located(
            TypeError,
            f"Both branches of cond must return the same shapes and dtypes, but one gives "
            f"{specs[0]} where the other gives {specs[-1]}. Cast or broadcast one of them.",
        )
    return dtype.spec(specs[0].shape)


def _giving(branch: Staged, specs: Sequence[Spec | None]) -> Staged:
    def converted() -> list[Any]:
        pairs = zip(branch.inline(), specs, strict=True)
        return [with_dtype(dense(x, spec), spec.dtype) if spec else x for x, spec in pairs]

    return stage(converted, (), "cond")


def _each_branch(flag: Tensor, fn: Callable[[Program], Any], programs: dict[str, Program]) -> Any:
    return choose(flag, lambda: fn(programs["if_true"]), lambda: fn(programs["if_false"]))


def _backward(g: Slopes, out: Tensors, inputs: Tensors, needed: Flags, **programs: Program) -> Any:
    def through(program: Program) -> list[Any]:
        return replay.pull_back(replay.as_function(program), inputs[1:], needed[1:], g)

    return [None, *_each_branch(inputs[0], through, programs)]


def _forward(inputs: Tensors, tangents: Slopes, **programs: Program) -> list[list[Any]]:
    def through(program: Program) -> list[Any]:
        outputs, slopes = replay.push_forward(program, inputs[1:], tangents[1:])
        return outputs + slopes

    found = _each_branch(inputs[0], through, programs)
    return split(found, len(found) // 2)


def _batch(op: Op, inputs: Tensors, mapped: Flags, **programs: Program) -> Tensors:
    (flag, *operands), size = inputs, batch_size(inputs, mapped)
    if not mapped[0]:
        flags = [replay.mapped_outputs(program, mapped[1:], size) for program in programs.values()]
        wanted = [any(pair) for pair in zip(*flags, strict=True)]

        def through(program: Program) -> Tensors:
            outputs, differ = replay.on_examples(program, operands, mapped[1:])
            return replay.as_mapped(outputs, differ, wanted, size)

        return _each_branch(flag, through, programs)
    if not size or any(program.has_effect for program in programs.values()):
        return one_example_at_a_time(op, inputs, mapped, **programs)

    def if_any(active: Tensor, program: Program) -> Tensors:
        return choose(
            reductions.any(active),
            lambda: on_active(program, active, operands, mapped[1:]),
            lambda: [filled(spec.stacked(size), 0) for spec in program.output_specs],
        )

    pairs = zip(if_any(flag, programs["if_true"]), if_any(~flag, programs["if_false"]), strict=True)
    return [select(flag, *pair) for pair in pairs]


COND = replay.control_op(
    Control.COND,
    lambda flag, *inputs, if_true, if_false: interpret(if_true if flag else if_false, inputs),
    lambda *specs, if_true, if_false: if_true.output_specs,
    _backward,
    forward=_forward,
    batch=_batch,
)
