"""Writing a region as calls of the functions in primitives.c.

Convolution and pooling work channels last, and elementwise steps follow their operands, so a tensor
is reordered only where it enters or leaves the region, or meets a matrix product.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from ferrule import ops
from ferrule.backends import RegionWriter, Step
from ferrule.backends.onednn import support
from ferrule.backends.writer import Argument
from ferrule.core import structural_equal
from ferrule.ir import Array, Buffer, Call, Constant, Expr, Literal, Shape, f32
from ferrule.ir import elementwise as ew
from ferrule.ops.machinery.folding import value_of
from ferrule.ops.machinery.windows import Windowed
from ferrule.ops.views import static


@dataclass(frozen=True)
class _Tensor:
    """Where data is, and how it is laid out. Its shape is always in the graph's order of axes."""

    data: Expr | Array
    shape: Shape
    channels_last: bool = False

    def with_rank(self, rank: int) -> _Tensor:
        return replace(self, shape=(1,) * (rank - len(self.shape)) + self.shape)


class Emitter:
    """Writes one region."""

    def __init__(self, region: RegionWriter) -> None:
        self._region = region
        self._stored: dict[tuple[Expr, bool], _Tensor] = {}
        """The copies of each value so far, by whether they are channels last."""
        self._readers = Counter(x for step in region.steps for x in step.inputs)

    def emit(self) -> None:
        """Writes every step, and each output as soon as it is known."""
        for step in self._region.steps:
            call = step.calls[0]
            if call.op is ops.Conv.op:
                self._convolution(step, call)
            elif call.op is ops.Pool.op:
                self._pooling(step, call)
            elif call.op is ops.Matmul.op:
                self._matmul(step, call)
            else:
                self._elementwise(step, call)
            self._readers.subtract(step.inputs)
            for result in step.results:
                if result in self._region.outputs:
                    self._read(step, result, channels_last=False)

    def _convolution(self, step: Step, conv: Call) -> None:
        assert isinstance(conv.attrs, ops.Conv)
        x, given = conv.args
        weights, bias = support.weights_and_bias(step.calls)
        if weights is given:
            weights = self._read(step, given, channels_last=False).data
        filters, *rest = static(given.shape)
        groups = conv.attrs.groups
        shape = (groups, filters // groups, *rest) if groups > 1 else given.shape
        residual = _residual(step)
        y = self._accumulator(step, residual)
        self._call(
            step,
            "convolution",
            x=self._read(step, x, channels_last=True),
            weights=_Tensor(weights, shape),
            bias=_Tensor(bias, bias.shape),
            y=y,
            **_window(conv.attrs),
            constant=isinstance(given, Constant),
            sum=residual is not None,
            relu=step.calls[-1].op is ops.relu,
        )
        for result, statistic in zip(step.results[1:], step.calls[-1].args[3:], strict=True):
            copy = self._write(result, channels_last=False)
            self._call(step, "reorder", x=_Tensor(statistic, statistic.shape), y=copy)

    def _accumulator(self, step: Step, residual: Expr | None) -> _Tensor:
        """Where a convolution writes, which must first hold what it is added to."""
        result = step.results[0]
        if residual is None:
            return self._write(result, channels_last=True)
        own = self._stored.get((residual, True))
        if own and self._readers[residual] == 1 and residual not in step.calls[0].args:
            assert isinstance(own.data, Buffer)
            self._stored[result, True] = self._stored.pop((residual, True))
            return own
        y = self._write(result, channels_last=True)
        self._call(step, "reorder", x=own or self._read(step, residual, channels_last=False), y=y)
        return y

    def _pooling(self, step: Step, pool: Call) -> None:
        assert isinstance(pool.attrs, ops.Pool)
        self._call(
            step,
            "average_pool",
            x=self._read(step, pool.args[0], channels_last=True),
            y=self._write(step.results[0], channels_last=True),
            sizes=pool.attrs.window.sizes,
            **_window(pool.attrs),
        )

    def _matmul(self, step: Step, call: Call) -> None:
        a, b = (self._read(step, x, channels_last=False).with_rank(call.rank) for x in call.args)
        y = self._write(call, channels_last=False)
        self._call(step, "matmul", a=a, b=b, y=y, constant=isinstance(call.args[1], Constant))

    def _elementwise(self, step: Step, call: Call) -> None:
        full = [x for x in call.args if structural_equal(x.type, call.type)]
        last = any((x, True) in self._stored for x in full)

        def operand(x: Expr) -> _Tensor:
            return self._read(step, x, channels_last=last and x in full).with_rank(call.rank)

        y = self._write(call, channels_last=last)
        if call.op in support.UNARY:
            self._call(step, "unary", support.UNARY[call.op], x=operand(call.args[0]), y=y)
        else:
            a, b = map(operand, support.full_operand_first(call))
            self._call(step, "binary", support.BINARY[call.op], a=a, b=b, y=y)

    def _write(self, value: Expr, *, channels_last: bool) -> _Tensor:
        data = self._region.scratch(f32, *value.shape) if channels_last else value
        self._stored[value, channels_last] = _Tensor(data, value.shape, channels_last)
        return self._stored[value, channels_last]

    def _read(self, step: Step, value: Expr, *, channels_last: bool) -> _Tensor:
        if (value, channels_last) in self._stored:
            return self._stored[value, channels_last]
        array = value_of(value) if isinstance(value, Literal) else None
        plain = _Tensor(value if array is None else array, value.shape)
        source = self._stored.get((value, not channels_last), plain)
        if source.channels_last == channels_last:
            return source
        copy = self._write(value, channels_last=channels_last)
        self._call(step, "reorder", x=source, y=copy)
        return copy

    def _call(self, step: Step, function: str, *fixed: str, **given: _Tensor | Argument) -> None:
        words = ["(site){state, slot, threads}", *fixed]
        arguments: dict[str, Argument] = {"slot": self._region.slot()}
        arguments["threads"] = self._region.threads
        for name, value in given.items():
            if isinstance(value, _Tensor):
                shape = value.shape or (1,)
                arguments[name], arguments[f"{name}_shape"] = value.data, shape
                layout = "channels_last" if value.channels_last else "row_major"
                words.append(f"{layout}({name}, {len(shape)}, {name}_shape)")
            else:
                arguments[name] = value
                words.append(name)
        code = f"return {function}(\n    " + ",\n    ".join(words) + ");"
        self._region.run(step, code, **arguments)


def _residual(step: Step) -> Expr | None:
    """The tensor that a convolution's step adds, apart from its bias."""
    added = (x for call in step.calls if call.op is ew.add for x in call.args)
    return next((x for x in added if x in step.inputs and value_of(x) is None), None)


def _window(attrs: Windowed) -> dict[str, Shape]:
    window = attrs.window
    gaps = tuple(dilation - 1 for dilation in window.dilations)
    return {"strides": window.strides, "gaps": gaps, "before": window.before, "after": window.after}
