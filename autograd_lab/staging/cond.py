"""`cond`: a Python `if` on real values, and one op with two graphs where there are none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autograd_lab.core.convert import filled, with_dtype
from autograd_lab.core.dtypes import Spec
from autograd_lab.core.levels import bind
from autograd_lab.core.location import located
from autograd_lab.core.op import Op
from autograd_lab.core.tensor import Tensor, TensorLike
from autograd_lab.core.tree import Structure, flatten, map_leaves
from autograd_lab.ir.control import COND, split
from autograd_lab.ir.graph import Graph, Var
from autograd_lab.ir.stage import Staged, read_all, signature, stage
from autograd_lab.ops import reductions
from autograd_lab.ops.gathering import IndexedSlices
from autograd_lab.ops.shapes import batch_size
from autograd_lab.staging import replay
from autograd_lab.staging.arguments import (
    as_argument,
    as_flag,
    known_truth,
    require_functions,
    traceable,
)
from autograd_lab.staging.carry import agreed_dtype
from autograd_lab.staging.masking import on_active, select
from autograd_lab.staging.replay import Flags
from autograd_lab.staging.scan_rules import one_example_at_a_time
from autograd_lab.transforms.pending import dense

Branch = Callable[[], list[Any]]


def cond(
    pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], *operands: Any
) -> Any:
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

    def flat(fn: Callable[..., Any]) -> list[Any]:
        result = fn(*operands)
        structures.append(flatten(result, leaf_type=IndexedSlices)[1])
        leaves = structures[0].leaves_of(result, "Like that of `true_fn`, the result of `false_fn`")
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

    def graph(branch: Staged) -> Graph:
        inputs = [branch.captured.get(x, Var(x._spec)) for x in captured]
        on_entry = {v: branch.read.get(v, Var(v._spec)) for v in read}
        on_exit = on_entry | branch.assigned
        outputs = [*branch.results, *[on_exit[v] for v in assigned]]
        return Graph([*inputs, *on_entry.values()], branch.nodes, outputs)

    outputs = bind(COND, flag, *captured, *read_all(read), if_true=graph(a), if_false=graph(b))
    return a.finish(outputs, assigned)


def _common_spec(a: Any, b: Any) -> Spec | None:
    """What two results must both become, or None if they are alike already."""
    if signature(a) == signature(b):
        return None
    specs = [
        x.values._spec.dtype.spec(x.dense_shape) if isinstance(x, IndexedSlices) else x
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


def _for_each_branch(flag: Tensor, fn: Callable[[Graph], Any], graphs: dict[str, Graph]) -> Any:
    return choose(flag, lambda: fn(graphs["if_true"]), lambda: fn(graphs["if_false"]))


def _backward(g: Any, _out: Any, inputs: Any, needed: Flags, **graphs: Graph) -> list[Any]:
    def through(graph: Graph) -> list[Any]:
        return replay.pull_back(replay.as_function(graph), inputs[1:], needed[1:], g)

    return [None, *_for_each_branch(inputs[0], through, graphs)]


def _forward(inputs: Any, tangents: Any, **graphs: Graph) -> Any:
    def through(graph: Graph) -> list[Any]:
        outputs, slopes = replay.push_forward(graph, inputs[1:], tangents[1:])
        return outputs + slopes

    found = _for_each_branch(inputs[0], through, graphs)
    return split(found, len(found) // 2)


def _batch(op: Op, inputs: Any, mapped: Flags, **graphs: Graph) -> list[Tensor]:
    (flag, *operands), size = inputs, batch_size(inputs, mapped)
    if not mapped[0]:
        flags = [replay.mapped_outputs(graph, mapped[1:], size) for graph in graphs.values()]
        wanted = [any(pair) for pair in zip(*flags, strict=True)]

        def through(graph: Graph) -> list[Tensor]:
            outputs, differ = replay.on_examples(graph, operands, mapped[1:])
            return replay.as_mapped(outputs, differ, wanted, size)

        return _for_each_branch(flag, through, graphs)
    if not size or any(graph.has_effect for graph in graphs.values()):
        return one_example_at_a_time(op, inputs, mapped, **graphs)

    def if_any(active: Tensor, graph: Graph) -> list[Tensor]:
        specs = [x.spec.dtype.spec((size, *x.spec.shape)) for x in graph.outputs]
        return choose(
            reductions.any(active),
            lambda: on_active(graph, active, operands, mapped[1:]),
            lambda: [filled(spec, 0) for spec in specs],
        )

    pairs = zip(if_any(flag, graphs["if_true"]), if_any(~flag, graphs["if_false"]), strict=True)
    return [select(flag, *pair) for pair in pairs]


COND.forward, COND.batch = _forward, _batch
COND.backward_all = replay.or_step_by_step(COND, _backward)
