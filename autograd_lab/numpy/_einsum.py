"""`einsum`, as diagonals, sums and one matrix product for each pair of operands."""

from __future__ import annotations

import itertools
import math
import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from autograd_lab.base.location import located
from autograd_lab.dtypes import DTypeLike
from autograd_lab.engine import Operand, Tensor, as_tensor, promote, widen, with_dtype
from autograd_lab.numpy._selecting import diagonal
from autograd_lab.numpy._shared import fresh
from autograd_lab.ops import reductions
from autograd_lab.ops.matmul import matmul
from autograd_lab.ops.shapes import transpose, with_shape

Label = str | int
"""A letter, or for an axis under `...` its place counted from the right."""


class Term(NamedTuple):
    tensor: Tensor
    labels: list[Label]

    def arranged(self, *groups: Sequence[Label]) -> Tensor:
        """The tensor with one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        sizes = dict(zip(self.labels, self.tensor.shape, strict=True))
        x = self.tensor if order == sorted(order) else transpose(self.tensor, order)
        return with_shape(x, tuple(math.prod(sizes[label] for label in group) for group in groups))


def einsum(
    subscripts: Any, *operands: Operand, dtype: DTypeLike | None = None, optimize: object = True
) -> Tensor:
    """Sums of products in Einstein's notation. It picks a cheap order whatever `optimize` says."""
    if not isinstance(subscripts, str):
        subscripts, operands = _from_lists([subscripts, *operands])
    if not operands:
        raise _error(subscripts, "needs at least one operand")
    tensors = promote(*[x if dtype is None else as_tensor(x, dtype) for x in operands])
    terms, output = _parse(subscripts, tensors)
    terms = [_without_repeats(subscripts, term) for term in terms]
    sizes = _sizes(subscripts, terms)
    terms = [_without_broadcast_axes(term, sizes) for term in terms]

    # More than one sum or product would round more than once.
    uses = Counter([*output, *(label for term in terms for label in term.labels)])
    common = tensors[0].spec.dtype
    widens = common.narrow and (len(terms) > 2 or (len(terms) == 2 and 1 in uses.values()))
    if widens:
        terms = [Term(widen(x), labels) for x, labels in terms]
    terms = [_summed(term, [label for label in term.labels if uses[label] == 1]) for term in terms]
    while len(terms) > 1:
        terms = _contract_cheapest_pair(terms, output, sizes)
    out = terms[0].arranged(*[[label] for label in output])
    out = with_dtype(out, common) if widens or not common.is_float else out
    return fresh(out, tensors[0])


def _error(subscripts: str, problem: str) -> ValueError:
    return located(ValueError, f"einsum({subscripts!r}) {problem}.")


def _from_lists(arguments: list[Any]) -> tuple[str, tuple[Any, ...]]:
    """Reads the form `einsum(x, [0, 1], y, [1, 2], [0, 2])`."""
    letters = string.ascii_uppercase + string.ascii_lowercase

    def spelled(labels: Operand) -> str:
        if not all(label is ... or label in range(52) for label in labels):
            raise located(ValueError, f"einsum's labels are 0 to 51 or ..., but got {labels}.")
        return "".join("..." if label is ... else letters[label] for label in labels)

    output = "->" + spelled(arguments.pop()) if len(arguments) % 2 else ""
    return ",".join(map(spelled, arguments[1::2])) + output, tuple(arguments[::2])


def _parse(subscripts: str, tensors: list[Tensor]) -> tuple[list[Term], list[Label]]:
    inputs, arrow, wanted = subscripts.replace(" ", "").partition("->")
    texts = inputs.split(",")
    if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", text) for text in [*texts, wanted]):
        raise _error(subscripts, "can hold only letters, commas, `->` and one `...` for each term")
    if len(texts) != len(tensors):
        raise _error(subscripts, f"names {len(texts)} operands, but got {len(tensors)}")

    def labels_of(text: str, unnamed: int) -> list[Label]:
        before, dots, after = text.partition("...")
        return [*before, *(range(-unnamed, 0) if dots else ()), *after]

    terms = []
    for text, x in zip(texts, tensors, strict=True):
        terms.append(Term(x, labels_of(text, x.ndim - len(text.replace("...", "")))))
        if len(terms[-1].labels) != x.ndim:
            raise _error(subscripts, f"has {text!r} for an operand of shape {x.shape}")
    counts = Counter(label for term in terms for label in term.labels)
    unnamed = sum(isinstance(label, int) for label in counts)
    if not arrow:
        once = [label for label, count in counts.items() if count == 1 and isinstance(label, str)]
        wanted = "..." + "".join(sorted(once))
    if unnamed and "..." not in wanted:
        raise _error(subscripts, "needs `...` in its output too")
    output = labels_of(wanted, unnamed)
    if len(set(output)) < len(output) or not set(output) <= set(counts):
        raise _error(subscripts, "must name each output axis once, with a letter of its inputs")
    return terms, output


def _without_repeats(subscripts: str, term: Term) -> Term:
    """A label that one operand has twice means its diagonal."""
    x, labels = term
    for i, j in itertools.combinations(range(len(labels)), 2):
        if labels[i] == labels[j]:
            if x.shape[i] != x.shape[j]:
                raise _error(subscripts, f"gives {labels[i]!r} sizes {x.shape[i]} and {x.shape[j]}")
            others = [label for axis, label in enumerate(labels) if axis not in (i, j)]
            return _without_repeats(subscripts, Term(diagonal(x, 0, i, j), [*others, labels[i]]))
    return term


def _sizes(subscripts: str, terms: list[Term]) -> dict[Label, int]:
    sizes: dict[Label, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                name = label if isinstance(label, str) else "..."
                raise _error(subscripts, f"gives {name!r} sizes {sizes[label]} and {size}")
    return sizes


def _without_broadcast_axes(term: Term, sizes: dict[Label, int]) -> Term:
    pairs = zip(term.labels, term.tensor.shape, strict=True)
    kept = [label for label, size in pairs if size == sizes[label]]
    return Term(with_shape(term.tensor, tuple(sizes[label] for label in kept)), kept)


def _summed(term: Term, labels: list[Label]) -> Term:
    if not labels:
        return term
    total = reductions.sum(term.tensor, [term.labels.index(label) for label in labels])
    return Term(total, [label for label in term.labels if label not in labels])


def _contract_cheapest_pair(
    terms: list[Term], output: list[Label], sizes: dict[Label, int]
) -> list[Term]:
    uses = Counter([*output, *(label for term in terms for label in term.labels)])

    def surviving(pair: tuple[int, int]) -> list[Label]:
        own = Counter(terms[pair[0]].labels + terms[pair[1]].labels)
        return [label for label in own if uses[label] > own[label]]

    def growth(pair: tuple[int, int]) -> int:
        made = math.prod(sizes[label] for label in surviving(pair))
        return made - terms[pair[0]].tensor.size - terms[pair[1]].tensor.size

    pair = min(itertools.combinations(range(len(terms)), 2), key=growth)
    left, right, kept = terms[pair[0]], terms[pair[1]], surviving(pair)
    shared = [label for label in left.labels if label in right.labels]
    stacks = [label for label in shared if label in kept]
    summed = [label for label in shared if label not in kept]
    rows = [label for label in left.labels if label not in shared]
    columns = [label for label in right.labels if label not in shared]
    lead = [stacks] if stacks else []
    x, y = left.arranged(*lead, rows, summed), right.arranged(*lead, summed, columns)
    labels = stacks + rows + columns
    out = with_shape(matmul(x, y) if summed else x * y, tuple(sizes[label] for label in labels))
    return [*(term for i, term in enumerate(terms) if i not in pair), Term(out, labels)]
