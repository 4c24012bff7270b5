"""Any elementwise function of one tensor of bytes has only 256 values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ferrule.core import substitute
from ferrule.ir import ELEMENTWISE, Array, Call, Expr, constant
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import i8, u8
from ferrule.ops.fixed_point import BYTE_VALUES, LookUp
from ferrule.ops.machinery.folding import value_of
from ferrule.ops.machinery.weights import weight_array
from ferrule.ops.quantization import Dequantize, Quantize
from ferrule.passes.analysis.dataflow import attribute

_LONGEST_TABULATED = 32


@dataclass(frozen=True)
class ByteFunction:
    """`result` as `calls` on `source` and on single numbers."""

    result: Call
    source: Expr
    calls: frozenset[Call]

    @staticmethod
    def match(result: Call) -> ByteFunction | None:
        """The function that gives `result`, from the nearest bytes that no table gave."""
        sources: set[Expr] = set()
        calls: set[Call] = set()
        pending: list[Expr] = [result]
        while pending:
            node = pending.pop()
            if node in calls or ((array := value_of(node)) is not None and array.size == 1):
                continue
            if isinstance(node, Call) and node.op is LookUp.op:
                calls.add(node)
                pending.append(node.args[0])
            elif array is None and node.dtype in (i8, u8) and not _is_inner(node, result):
                sources.add(node)
            elif isinstance(node, Call) and (attribute(node, ELEMENTWISE) or _is_unblocked(node)):
                calls.add(node)
                pending += node.args
            else:
                return None
            if len(sources) > 1 or len(calls) > _LONGEST_TABULATED:
                return None
        source = next(iter(sources), None)
        if source is None or source.rank == 0 or source.rank != result.rank:
            return None
        return ByteFunction(result, source, frozenset(calls))

    def values(self) -> Array:
        """The result for each byte, in the order of their bits."""
        every = np.arange(BYTE_VALUES, dtype=np.uint8).view(self.source.dtype.numpy)
        column = constant(every.reshape(-1, *[1] * (self.source.rank - 1)))
        with np.errstate(all="ignore"):
            return weight_array(substitute(self.result, {self.source: column})).ravel()

    def look_up(self, table: Array) -> Expr:
        """The entry of `table` for each byte of the source."""
        return LookUp()(ew.bitcast(self.source, u8), constant(table))


def _is_inner(node: Expr, result: Call) -> bool:
    return node is result or (isinstance(node, Call) and node.op is ew.reinterpret)


def _is_unblocked(call: Call) -> bool:
    return isinstance(call.attrs, Quantize | Dequantize) and call.attrs.block == 1
