"""Python attributes whose change must make `jit` trace again."""

from typing import Any

from autograd_lab.base.settings import Setting, setting

Reads = dict[tuple[int, str], tuple[object, str, object]]
"""Each attribute that was read: its owner, its name and what it held."""

GUARDED_READS: Setting[Reads | None] = setting(None)


def read_guarded(owner: object, name: str) -> Any:
    """`getattr`, which also tells the `jit` that is tracing, if any."""
    value = getattr(owner, name)
    if (reads := GUARDED_READS.value) is not None:
        reads.setdefault((id(owner), name), (owner, name, value))
    return value
