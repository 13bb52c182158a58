"""`jit`: trace a function once for each kind of input, compile the program, and reuse it."""

from __future__ import annotations

import functools
import inspect
import itertools
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from autograd_lab import compiler
from autograd_lab.base.caching import cached_property
from autograd_lab.base.functions import Function, function_name, wrapper_for
from autograd_lab.base.guarded import GUARDED_READS, Reads
from autograd_lab.base.location import located
from autograd_lab.base.settings import settings_key
from autograd_lab.base.tree import PyTree, flatten, map_leaves
from autograd_lab.engine.context import OBSERVERS, REPLICA
from autograd_lab.engine.convert import as_tensor
from autograd_lab.engine.placement import GPUS, device_for, gpu_for
from autograd_lab.engine.tensor import LEVEL, Tensor
from autograd_lab.engine.traced import CannotStage, TracedTensor, is_tracked
from autograd_lab.engine.variable import Variable
from autograd_lab.program.compare import same_program
from autograd_lab.program.control import calls_users_code
from autograd_lab.program.scopes import scope
from autograd_lab.program.stage import Staged, stage
from autograd_lab.transforms.staging.arguments import (
    as_argument,
    is_numeric,
    specs_of_plain_tensors,
    static_key,
)
from autograd_lab.transforms.staging.call import call
from autograd_lab.transforms.staging.guards import Exemptions, Guards
from autograd_lab.transforms.staging.inspection import Inspection
from autograd_lab.transforms.staging.reachable import Place, Slot

_MOST_SIGNATURES = 64
_MOST_VERSIONS = 4  # Of one signature, so that a setting can go back and forth without a retrace.
_MISSES_BEFORE_WARNING = 20
_MOST_ITEMS = 10_000  # Of an iterator among the arguments, which may never end.


def jit(
    f: Function | None = None,
    static_argnums: int | Sequence[int] = (),
    backend: str = "auto",
    *,
    static_argnames: str | Sequence[str] = (),
) -> Any:
    """Compiles `f`. Its Python runs once, on shapes alone; later calls run only the recorded ops.

    It is traced again for a new shape, dtype or static argument, and when a global, closure
    variable or attribute that it can reach has changed. Arguments in `static_argnums` or
    `static_argnames` stay Python values. `backend` is "native", "numpy" or "auto".
    `jitted.inspect(*args)` shows what was compiled, and `jitted.trace_count` counts the traces
    that gave something new.
    """
    if f is None:
        return lambda f: jit(f, static_argnums, backend, static_argnames=static_argnames)
    compiler.choose(backend)
    return Jitted(f, _static_places(f, static_argnums, static_argnames), backend)


def _static_places(f: Any, numbers: Any, names: Any) -> frozenset[int | str]:
    """Each static argument's position and name, since a caller may use either."""
    places: set[Any] = {*([numbers] if isinstance(numbers, int) else numbers)}
    places |= {*([names] if isinstance(names, str) else names)}
    try:
        parameters = list(inspect.signature(f).parameters.values()) if places else []
    except ValueError:
        return frozenset(places)
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    kinds = {p.kind for p in parameters}
    for place in list(places):
        if isinstance(place, int):
            known = -len(positional) <= place < len(positional)
            open_ended = inspect.Parameter.VAR_POSITIONAL in kinds
            if known and not (open_ended and place < 0):
                places = places - {place} | {place % len(positional), positional[place]}
        else:
            known = any(p.name == place for p in parameters)
            open_ended = inspect.Parameter.VAR_KEYWORD in kinds
            places |= {positional.index(place)} if place in positional else set()
        if not known and not open_ended:
            raise located(
                ValueError, f"{function_name(f)} has no argument {place!r} to make static."
            )
    return frozenset(places)


class _Arguments(NamedTuple):
    args: Sequence[PyTree]  # With None in place of each static one, as in `kwargs`.
    kwargs: dict[str, Any]
    static: dict[int | str, Any]
    tensors: Sequence[Tensor]
    key: Hashable


class _Trace:
    def __init__(self, staged: Staged | None, guards: Guards, backend: str) -> None:
        self.staged, self.guards, self.backend = staged, guards, backend

    @cached_property
    def calls_back(self) -> bool:
        return self.staged is not None and calls_users_code(self.staged.program)

    def shares_code_with(self, new: _Trace) -> bool:
        """If the `new` trace has the same program, gives it this one, which is compiled already."""
        if self.staged and new.staged and same_program(self.staged.program, new.staged.program):
            new.staged.program = self.staged.program
            return True
        return False

    def has_operands_of(self, other: _Trace) -> bool:
        mine, theirs = (
            [x.serial for x in (*t.captured, *t.read, *t.assigned)]
            for t in (self.staged, other.staged)
            if t
        )
        return mine == theirs

    @cached_property
    def run_unwatched(self) -> Callable[[Sequence[Tensor]], Any]:
        """`call` for when no tape or transform is there to be told. It is several times quicker."""
        staged = self.staged
        assert staged is not None
        program, backend = staged.program, self.backend
        others = [*staged.captured, *staged.read]
        specs = staged.program.output_specs
        assigned, count = list(staged.assigned), len(staged.results)

        def run(tensors: Sequence[Tensor]) -> Any:
            arrays = compiler.run(program, backend, [x.array for x in (*tensors, *others)])
            outputs = list(map(Tensor, arrays, specs))
            if assigned:
                LEVEL.value.assign(list(zip(assigned, outputs[count:], strict=True)))
            return staged.rebuild(outputs)

        return run


class Jitted:
    """A function that compiles itself. Make one with `jit`."""

    def __init__(self, f: Function, static: frozenset[int | str], backend: str) -> None:
        wrapper_for(f)(self)
        self.trace_count = 0
        self._function, self._static, self._backend = f, static, backend
        self._name = f"jit({function_name(f)})"
        self._traces: dict[Any, list[_Trace]] = {}
        self._misses = 0
        self._has_leaked = False
        self._exempt = Exemptions()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call_in(None, args, kwargs)

    def _call_in(self, period: object, args: Sequence[PyTree], kwargs: dict[str, Any]) -> Any:
        """The guards are checked once in each `period`, as `Guards.hold` explains."""
        arguments, level = self._split(args, kwargs), LEVEL.value
        # Inside another trace it joins that program, and an observer wants to see every op.
        trace = None if level.staged or OBSERVERS.value else self._trace_for(arguments, period)
        if trace is None or trace.staged is None:
            with scope("call", self._name):
                return self._run_python(arguments.static, arguments.args, arguments.kwargs)
        if level.parent is None and not level.listeners:
            result = trace.run_unwatched(arguments.tensors)
        else:
            result = call(trace.staged, arguments.tensors, self._name, trace.backend)
        if trace.calls_back and (written := trace.guards.changed()):
            self._stop_guarding(written)  # Such as the list to which a callback appends.
        return result

    def inspect(self, *args: Any, **kwargs: Any) -> Inspection:
        """What a call with these arguments would run. Nothing is computed or assigned."""
        arguments = self._split(args, kwargs)
        staged = self._trace_for(arguments).staged or self._stage(arguments)
        inputs = [*arguments.tensors, *staged.captured, *staged.read]
        arrays = [x.array for x in inputs if not isinstance(x, TracedTensor)]
        return Inspection(staged.program, on_gpu=gpu_for(arrays) is not None)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _JittedMethod(self, instance)

    def __repr__(self) -> str:
        return self._name

    def _split(self, args: Sequence[PyTree], kwargs: dict[str, Any]) -> _Arguments:
        if not kwargs and not self._static:
            tensors: list[Tensor] = []
            if specs := specs_of_plain_tensors(args, tensors):
                return _Arguments(args, kwargs, {}, tensors, (specs, _where_and_how(tensors)))
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        static = {}
        for place, value in given.items():
            if place in self._static or (type(place) is int and place - len(args) in self._static):
                static[place], given[place] = value, None
            elif isinstance(value, Iterator):  # Such as zip(gradients, variables).
                given[place] = self._listed(value)
        leaves, structure = flatten(given)
        leaves = [as_argument(leaf) for leaf in leaves]
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        key = (
            structure,
            *[x.spec if isinstance(x, Tensor) else static_key(x) for x in leaves],
            *[(place, static_key(value)) for place, value in static.items()],
            _where_and_how(tensors),
        )
        given = structure.build(leaves)
        positional = [given.pop(i) for i in range(len(args))]
        return _Arguments(positional, given, static, tensors, key)

    def _listed(self, iterator: Iterator[Any]) -> list[Any]:
        items = list(itertools.islice(iterator, _MOST_ITEMS + 1))
        if len(items) > _MOST_ITEMS:
            raise located(
                ValueError,
                f"{self._name} reads an iterator to its end, and this one has more than "
                f"{_MOST_ITEMS:,} items. Call next() outside, and pass the item.",
            )
        return items

    def _run_python(self, static: dict[Any, Any], args: Any, kwargs: dict[str, Any]) -> Any:
        args = [static.get(i, value) for i, value in enumerate(args)]
        kwargs = {name: static.get(name, value) for name, value in kwargs.items()}
        return map_leaves(self._as_result, self._function(*args, **kwargs))

    def _as_result(self, leaf: Any) -> Any:
        if not (is_numeric(leaf) or isinstance(leaf, Variable)):
            raise located(
                TypeError,
                f"{self._name} must return zero or more Tensors, alone or in tuples, lists and "
                f"dicts, not a value of type {type(leaf).__name__}. Build that object outside.",
            )
        return leaf if isinstance(leaf, Variable) else as_tensor(leaf)

    def _stage(self, arguments: _Arguments) -> Staged:
        run = functools.partial(self._run_python, arguments.static)
        return stage(run, (arguments.args, arguments.kwargs), "jit")

    def _trace_for(self, arguments: _Arguments, period: object = None) -> _Trace:
        versions = self._traces.get(arguments.key, [])
        for trace in versions:
            if trace.guards.hold(period):
                self._misses = 0
                return trace
        self._warn_if_thrashing()
        # Strings and other objects among the arguments are static too.
        roots = [self._function, *arguments.static.values(), *flatten(arguments[:2])[0]]
        suspects = [trace.guards.changed() for trace in versions]
        before, reads = Guards(roots), Reads()
        staged, is_second_try, self._has_leaked = None, self._has_leaked, False
        try:
            with GUARDED_READS.using(reads):
                staged = self._stage(arguments)
        except CannotStage as reason:
            warnings.warn(f"{self._name} runs as plain Python. {reason}", stacklevel=4)
        trace = _Trace(staged, Guards(roots, reads), compiler.choose(self._backend))
        equal = next((old for old in versions if old.shares_code_with(trace)), None)
        if equal is not None and equal.has_operands_of(trace):
            # The change made no difference. If the code cannot even name it, it never will.
            places = suspects[versions.index(equal)]
            self._exempt.add({x: slot for x, slot in places.items() if not slot.is_named})
        else:
            self.trace_count += 1
        written = before.changed()
        if not is_second_try and trace.guards.has_leaked_since(before):
            # Let the next call run the Python again. If it reads what this one stored, that raises
            # a clear error, where a cached trace would go on with the old value without a word.
            self._has_leaked = True
        elif staged is None or _is_reusable(staged):
            self._traces.pop(arguments.key, None)
            self._traces[arguments.key] = [trace, *[x for x in versions if x is not equal]][
                :_MOST_VERSIONS
            ]
            for oldest in list(self._traces)[:-_MOST_SIGNATURES]:
                self._traces.pop(oldest, None)
            self._stop_guarding(self._exempt.written_again(written))
        elif self._backend == "auto" and REPLICA.value is None:
            # For one run, compiling costs more than it saves. Replicas must all round alike.
            trace.backend = "numpy"
        return trace

    def _stop_guarding(self, slots: dict[Place, Slot]) -> None:
        self._exempt.add(slots)
        for trace in itertools.chain.from_iterable(self._traces.values()):
            trace.guards.forget(self._exempt.slots)

    def _warn_if_thrashing(self) -> None:
        self._misses += 1
        if self._misses == _MISSES_BEFORE_WARNING:
            warnings.warn(
                f"{self._name} was traced again on each of its last {self._misses} calls, which is "
                "slower than no jit at all. Keep shapes fixed, and pass what changes as an "
                "argument or keep it in a Variable, instead of a global or a static argument.",
                stacklevel=5,
            )


def _where_and_how(tensors: Sequence[Tensor]) -> Hashable:
    """Beside the arguments' shapes, what the function may depend on."""
    return settings_key(), device_for(tensors) if GPUS else None


def _is_reusable(staged: Staged) -> bool:
    """A first call that makes Variables is unlike the next, and a taped tensor is soon replaced."""
    fleeting = any(isinstance(x, TracedTensor) or is_tracked(x) for x in staged.captured)
    return not staged.made_variables and not fleeting


class _JittedMethod(functools.partial[Any]):
    """A jitted function bound to its object, which counts as a static argument."""

    func: Jitted

    def inspect(self, *args: Any, **kwargs: Any) -> Inspection:
        return self.func.inspect(*self.args, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)
