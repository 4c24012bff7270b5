"""Deciding whether the model or the converter is at fault when a node fails to convert.

Converters leave most validation to the type rules of the operators that they build, so an `IRError`
can mean either. ONNX's own checks of the node give a second opinion, and only after a failure.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import onnx

from ferrule.errors import DTypeError, FerruleError, InternalError, IRError, MisfitError, ModelError
from ferrule.frontend.onnx.building.containers.values import Value, tensors_in
from ferrule.frontend.onnx.building.refusals import Interruption
from ferrule.frontend.onnx.reading.schemas import objection
from ferrule.ir import Expr, NodeSpan

_FULLY_CHECKED = frozenset(
    """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh Bernoulli BitShift BitwiseAnd
    BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu Constant Cos Cosh Div Elu Equal Erf Exp
    Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less
    LessOrEqual Log MatMul Max Mean Min Mish Mod Mul Neg NonZero Not Or Pow RandomNormalLike
    RandomUniformLike Reciprocal Relu Round Selu Shape Shrink Sigmoid Sign Sin Sinh Size Softplus
    Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu Where Xor
    """.split()  # noqa: SIM905
)
"""Operators whose shapes are sure to fit if they pass ONNX's checks.

Those of other operators may not: ONNX compares neither a Conv's channels nor a Reshape's elements.
"""


@contextmanager
def converting(
    node: onnx.NodeProto,
    schema: onnx.defs.OpSchema | None,
    inputs: Sequence[Value | None],
    span: NodeSpan,
) -> Iterator[None]:
    """A block in which a failure becomes a `ModelError` or an `InternalError`.

    What a converter reports on purpose passes through, as does a failure of the machine.
    """
    try:
        yield
    except (InternalError, Interruption, MemoryError, OSError):
        raise
    except Exception as error:
        if isinstance(error, FerruleError) and not isinstance(error, IRError):
            raise
        cause = str(error).removesuffix(f" (at {span})")
        if (invalid := _invalidity(error, cause, node, schema, inputs)) is not None:
            raise ModelError(invalid) from None
        kind = type(error).__name__
        raise InternalError(f"{span}: its converter failed with {kind}: {cause}") from error


def _invalidity(
    error: Exception,
    cause: str,
    node: onnx.NodeProto,
    schema: onnx.defs.OpSchema | None,
    given: Sequence[Value | None],
) -> str | None:
    """What is wrong with the node, or None if nothing shows that it is invalid."""
    inputs = [x for x in given if x is None or isinstance(x, Expr)]
    has_bodies = any(attribute.HasField("g") for attribute in node.attribute)
    # ONNX cannot check a node that has no schema, or whose bodies read the values around it. Nor is
    # it told the types of sequences and optionals.
    if schema is None or has_bodies or len(inputs) < len(given):
        return cause if _could_come_from(tensors_in(given), error) else None
    if isinstance(error, MisfitError) and node.op_type not in _FULLY_CHECKED:
        return cause
    found = objection(schema, node, inputs)
    return cause if found and isinstance(error, IRError) else found


def _could_come_from(inputs: Sequence[Expr], error: Exception) -> bool:
    """Whether a node's inputs could be the cause of `error`.

    They cannot be if it complains of a dtype that none of them has.
    """
    if isinstance(error, DTypeError):
        given = {d.name for x in inputs for d in (x.dtype, x.dtype.compute)}
        return given.issuperset(error.dtypes)
    return isinstance(error, MisfitError)
