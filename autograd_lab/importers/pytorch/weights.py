"""Variables that stand for a model's own tensors, from one call to the next."""

from __future__ import annotations

from typing import NamedTuple

import torch

from autograd_lab.engine import Variable, eagerly
from autograd_lab.engine.placement import moved
from autograd_lab.importers.pytorch.convert import shared


class _Link(NamedTuple):
    tensor: torch.Tensor  # Held, so that its id is not given to another.
    variable: Variable
    memory: tuple[object, ...]
    requires_grad: bool


class Weights:
    """A Variable shares its tensor's memory until it is assigned. Then the newer of them counts."""

    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self.links: dict[int, _Link] = {}

    def variable(self, x: torch.Tensor, name: str | None) -> Variable:
        link = self.links.get(id(x))
        memory = _memory_of(x)
        if link is None or link.memory[:2] != memory[:2]:
            name = link.variable.name if link else name or f"parameter {len(self.variables) + 1}"
            with eagerly():  # Or else jit would take it for one that each call makes anew.
                variable = Variable(shared(x), name=name, trainable=x.requires_grad)
            if x.requires_grad or isinstance(x, torch.nn.Parameter):
                self.variables[str(name)] = variable
        else:
            variable = link.variable
            if link.memory != memory:  # Such as after `load_state_dict`.
                variable.array = moved(shared(x).array, variable.spec, variable.device)
            if link.requires_grad != x.requires_grad:
                variable.trainable = x.requires_grad
        self.links[id(x)] = _Link(x, variable, memory, x.requires_grad)
        return variable

    @property
    def memories(self) -> str:
        """It changes when PyTorch writes to a parameter, or gives it other memory."""
        parameters = [
            x.tensor for x in self.links.values() if isinstance(x.tensor, torch.nn.Parameter)
        ]
        return str([_memory_of(x)[3:] for x in parameters])

    def has_variable(self, x: torch.Tensor) -> bool:
        """A buffer gets one only once it is written, as a batch norm's running mean is."""
        return x.requires_grad or isinstance(x, torch.nn.Parameter) or id(x) in self.links


def _memory_of(x: torch.Tensor) -> tuple[object, ...]:
    return x.dtype, x.shape, x.stride(), x.data_ptr(), x.is_inference() or x._version
