"""From LLVM IR to machine code. Executables share equal kernels, and unused code is freed."""

from __future__ import annotations

import functools
import os
from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from llvmlite import binding as llvm

from autograd_lab.compiler.cpu.assembly import Kernel
from autograd_lab.compiler.cpu.effort import CAREFUL_FROM
from autograd_lab.compiler.cpu.processor import Processor

REMEMBERED = 1024
"""Functions that are kept for later executables, beyond those that a living executable uses."""

_CAREFUL_LINES = 20_000  # Of an executable's new kernels. The rest are compiled in haste.

# llvmlite's own lock, which it also takes to free code. A fork waits for it: the child has none of
# the other threads, so a lock that one of them held would never be released.
_lock = llvm.ffi.lib._lock
if hasattr(os, "register_at_fork"):
    _release = functools.partial(_lock.__exit__, None, None, None)
    os.register_at_fork(before=_lock.__enter__, after_in_parent=_release, after_in_child=_release)
_recent: OrderedDict[object, Function] = OrderedDict()


class Function(NamedTuple):
    address: int
    keep_alive: object  # The code is freed when nothing refers to this any more.
    careful: bool = False


def module_text(kernels: Mapping[Kernel, str]) -> str:
    declarations = sorted({line for kernel in kernels for line in kernel.declarations})
    definitions = [f"define void @{name}{kernel.text}" for kernel, name in kernels.items()]
    return "\n\n".join([*definitions, "\n".join(declarations)])


def compile_code(
    main: str,
    kernels: Mapping[Kernel, str],
    work: Counter[Kernel],
    processor: Processor,
    imports: Mapping[str, int],
) -> Function:
    """`main` may call the kernels, and the functions whose addresses are among the `imports`."""
    with _lock:
        found: dict[Kernel, Function] = {}
        batches: dict[bool, dict[Kernel, str]] = {True: {}, False: {}}
        lines = 0
        for kernel, amount in work.most_common():
            careful = amount >= CAREFUL_FROM and lines < _CAREFUL_LINES
            known = _recent.get((processor, kernel))
            if known and known.careful >= careful:
                found[kernel] = known
            else:
                batches[careful][kernel] = kernels[kernel]
                lines += kernel.text.count("\n")
        for careful, batch in batches.items():
            if batch:
                found |= compile_kernels(batch, processor, careful)
        addresses = {name: found[kernel].address for kernel, name in kernels.items()} | {**imports}
        key = (processor, main, *addresses.items())
        function = _recent.get(key)
        if function is None:
            # `main` only makes calls, so LLVM's care would be wasted on it.
            text = "\n".join([main, *_declared(addresses)])
            engine = _load(_translate(text, processor, careful=False), processor, addresses)
            function = Function(engine.get_function_address("main"), (engine, found))
        _remember([((processor, kernel), known) for kernel, known in found.items()])
        if len(main) < 2**16:
            _remember([(key, function)])
        return function


def compile_kernels(
    kernels: Mapping[Kernel, str], processor: Processor, careful: bool
) -> dict[Kernel, Function]:
    with _lock:
        engine = _load(_translate(module_text(kernels), processor, careful), processor, {})
        addresses = {kernel: engine.get_function_address(name) for kernel, name in kernels.items()}
    return {kernel: Function(address, engine, careful) for kernel, address in addresses.items()}


def _remember(entries: Iterable[tuple[object, Function]]) -> None:
    for key, function in entries:
        _recent[key] = function
        _recent.move_to_end(key)
    while len(_recent) > REMEMBERED:
        _recent.popitem(last=False)


def _declared(names: Iterable[str]) -> list[str]:
    return [f"declare void @{name}()" for name in names]


_target = functools.cache(Processor.target)


def _translate(text: str, processor: Processor, careful: bool) -> bytes:
    """An object file. The IR comes fused and vectorised, so LLVM's slow optimiser is skipped."""
    target = _target(processor, careful)
    head = f'target triple = "{target.triple}"\ntarget datalayout = "{target.target_data}"\n'
    # A context of its own, because a context never forgets a constant.
    with llvm.create_context() as context, llvm.parse_assembly(head + text, context) as module:
        module.verify()  # Unchecked, a mistake in the text would end the process.
        return target.emit_object(module)


def _load(code: bytes, processor: Processor, imports: Mapping[str, int]) -> llvm.ExecutionEngine:
    names = llvm.parse_assembly("\n".join(_declared(imports)))
    engine = llvm.create_mcjit_compiler(names, processor.target(careful=False))
    for name, address in imports.items():
        engine.add_global_mapping(names.get_function(name), address)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine
