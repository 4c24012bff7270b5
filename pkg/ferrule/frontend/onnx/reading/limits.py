"""How large a model may be. Past these, the importer refuses at once."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import onnx

from ferrule.errors import FerruleError
from ferrule.ir import Dim, DType, show

MOST_NODES = 200_000
"""The most nodes in a model. A function's count for each call, and a body's for each reading."""
DEEPEST_NESTING = 24
"""The greatest depth of subgraphs and calls of functions, counted together."""
HIGHEST_RANK = 32
LARGEST_TENSOR = 1 << 36
"""The most bytes in a tensor, counting each open size as 1."""
_LARGEST_EMPTY = 1 << 62


class LimitError(FerruleError):
    """A model is past a limit, so there is no point in reading on."""


class Budget:
    """Counts what one import has converted."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._nodes = self._depth = 0
        functions = {(f.domain, f.name, f.overload): f for f in model.functions}

        @functools.cache
        def expanded(key: tuple[str, str, str], depth: int) -> int:
            if key not in functions or depth > DEEPEST_NESTING:
                return 1
            return sum(expanded(_called(node), depth + 1) for node in functions[key].node)

        # Functions that double at each level can be refused before any is converted.
        _check_nodes(sum(expanded(_called(node), 1) for node in model.graph.node))

    @contextmanager
    def body(self, nodes: int) -> Iterator[None]:
        """The conversion of a graph or function that has so many nodes."""
        self._nodes += nodes
        _check_nodes(self._nodes)
        if self._depth > DEEPEST_NESTING:
            raise LimitError(f"subgraphs and functions are nested more than {DEEPEST_NESTING} deep")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1


def _called(node: onnx.NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def _check_nodes(count: int) -> None:
    if count > MOST_NODES:
        raise LimitError(f"the model has more than {MOST_NODES:,} nodes, once expanded")


def check_tensor(place: object, dtype: DType, shape: Iterable[Dim]) -> None:
    """Raises if a tensor that is made at `place` has too many axes or bytes."""
    sizes = tuple(shape)
    if len(sizes) > HIGHEST_RANK:
        raise LimitError(
            f"{place}: a tensor has {len(sizes)} axes, and the limit is {HIGHEST_RANK}"
        )
    # The other sizes of an empty tensor still make strides, which must not overflow.
    fixed = math.prod(size for size in sizes if isinstance(size, int) and size) * dtype.bytes
    if fixed > (_LARGEST_EMPTY if 0 in sizes else LARGEST_TENSOR):
        limit = f"the limit of {LARGEST_TENSOR >> 30} GiB"
        raise LimitError(f"{place}: a tensor of {dtype}{show(sizes)} is past {limit}")
