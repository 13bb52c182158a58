"""Applies a finding's fix in PyTorch itself, as its reader would."""

import inspect
import json
import re
import textwrap

import torch


def with_edits(function, edits):
    """A new function, from the edited source."""
    lines, first = inspect.getsourcelines(function)
    assert edits
    for _, lineno, old, new in edits:
        assert lines[lineno - first] == old + "\n"
        lines[lineno - first] = new + "\n"
    exec(textwrap.dedent("".join(lines)), names := dict(function.__globals__))
    return names[function.__name__]


def modules_in(fix):
    return json.loads(re.search(r"keep_float32=(\[.*?\])`", fix)[1])


def keep_in_float32(model, names):
    """The processor's autocast stands in for CUDA's. Both run a Linear in 16 bits."""
    for module in map(model.get_submodule, names):

        def in_float32(x, forward=module.forward):
            with torch.autocast("cpu", enabled=False):
                return forward(x.float())

        module.float().forward = in_float32
