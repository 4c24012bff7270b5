"""The converter of Einsum, which contracts its operands from left to right by matmul."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ferrule import ops
from ferrule.arith import size_of
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.broadcasting import common_shape
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.building.tensors import item, positions
from ferrule.ir import Dim, Expr, Shape
from ferrule.ops import Reducer
from ferrule.ops.machinery.declaration import with_item

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@dataclass(frozen=True)
class _Term:
    """A tensor with a label for each axis. An ellipsis's axes are numbered from its end."""

    value: Expr
    labels: tuple[str, ...]

    def sizes(self, labels: Sequence[str]) -> Shape:
        return tuple(self.value.shape[self.labels.index(label)] for label in labels)

    def arranged(self, *groups: Sequence[str]) -> Expr:
        """The tensor with one axis for each group of labels."""
        perm = [self.labels.index(label) for group in groups for label in group]
        shape = [size_of(self.sizes(group)) for group in groups]
        return ops.reshape(ops.transpose(self.value, perm), shape)

    def diagonal(self) -> _Term:
        """The elements at which axes with one label agree."""
        for axis, label in enumerate(self.labels):
            if (first := self.labels.index(label)) < axis:
                x = self.value
                indices = positions(x.shape[first], first, x.rank)
                indices = ops.broadcast_to(indices, with_item(x.shape, axis, 1))
                picked = item(ops.gather_elements(x, indices, axis), axis, 0)
                return _Term(picked, self.labels[:axis] + self.labels[axis + 1 :]).diagonal()
        return self

    def summed(self, keep: Sequence[str]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in keep]
        labels = tuple(label for label in self.labels if label in keep)
        return _Term(ops.reduce(self.value, Reducer.SUM, axes), labels)


def _labels(text: str, rank: int | None, spare: int = 0) -> tuple[str, ...]:
    """The label of each axis of a term.

    An ellipsis covers what is left of `rank` or, with no rank, `spare` axes.
    """
    if (match := _TERM.fullmatch(text)) is None:
        raise ModelError(f"{text!r} is not a term of an equation")
    before, dots, after = match.groups()
    spare = spare if rank is None else rank - len(before + after)
    if rank is not None and (spare < 0 or (spare and not dots)):
        raise ModelError(f"{text!r} does not label {rank} axes")
    return (*before, *(map(str, range(-spare, 0)) if dots else ()), *after)


def _contract(a: _Term, b: _Term, keep: Sequence[str]) -> _Term:
    a, b = a.summed([*keep, *b.labels]), b.summed([*keep, *a.labels])
    batch = [label for label in a.labels if label in b.labels and label in keep]
    depth = [label for label in a.labels if label not in keep]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    each = [[label] for label in batch]
    left, right = a.arranged(*each, rows, depth), b.arranged(*each, depth, columns)
    product = ops.matmul(left, right) if depth else left * right
    shape = (*a.sizes(batch + rows), *b.sizes(columns))
    return _Term(ops.reshape(product, shape), (*batch, *rows, *columns))


@converter("Einsum", widened=True)
def einsum(*operands: Expr, equation: str) -> Expr:
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands):
        raise ModelError(f"{equation!r} has {len(texts)} terms, for {len(operands)} inputs")
    terms = [_Term(x, _labels(text, x.rank)) for text, x in zip(texts, operands, strict=True)]
    sizes: dict[str, Dim] = {}
    for term in terms:
        for label, size in zip(term.labels, term.value.shape, strict=True):
            (sizes[label],) = common_shape((sizes.get(label, 1),), (size,))
    implied = "..." + "".join(sorted(n for n in sizes if n.isalpha() and left.count(n) == 1))
    result = _labels(right if arrow else implied, None, sum(not n.isalpha() for n in sizes))
    if len(set(result) & set(sizes)) < len(result):
        raise ModelError(f"the result of {equation!r} repeats a label, or has a new one")
    product, *rest = (
        _Term(ops.broadcast_to(t.value, [sizes[n] for n in t.labels]), t.labels).diagonal()
        for t in terms
    )
    for position, term in enumerate(rest, 1):
        later = [label for other in rest[position:] for label in other.labels]
        product = _contract(product, term, [*result, *later])
    return product.summed(result).arranged(*([label] for label in result))
