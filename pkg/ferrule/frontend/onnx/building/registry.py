"""The registry of converters, each a plain function whose signature is its operator's schema."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ferrule.errors import IRError, ModelError, UnsupportedError
from ferrule.frontend.onnx.building.containers.values import Value, as_tensor
from ferrule.ir import Call, Expr, TensorType, cast, f32
from ferrule.ir import elementwise as ew
from ferrule.ops.machinery.narrow import HALVES, demote

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., "Value | Sequence[Value]"])

_OUTPUT_COUNT = "outputs"


@dataclass(frozen=True)
class Converter:
    """What an operator means from opset `since` on."""

    since: int
    function: Callable[..., Value | Sequence[Value]]
    signature: inspect.Signature
    widened: bool
    rounds: bool
    containers: bool

    def unknown_attributes(self, names: Sequence[str]) -> list[str]:
        """Those of `names` that the function has no keyword for."""
        params = self.signature.parameters
        known = {name for name, param in params.items() if param.kind is param.KEYWORD_ONLY}
        return [name for name in names if name not in known or name == _OUTPUT_COUNT]

    def __call__(
        self, inputs: Sequence[Value | None], attributes: Mapping[str, Any], outputs: int
    ) -> Sequence[Value]:
        """The values of a node's outputs."""
        params = self.signature.parameters
        keywords = {**attributes, _OUTPUT_COUNT: outputs} if _OUTPUT_COUNT in params else attributes
        try:
            bound = self.signature.bind(*inputs, **keywords)
        except TypeError as error:
            raise ModelError(str(error)) from None
        for name, value in bound.arguments.items():
            given = value if isinstance(value, tuple) else (value,)
            if params[name].default is not None and any(item is None for item in given):
                raise ModelError(f"the input {name!r} is missing")
        values = (self._results if self.containers else self._on_tensors)(inputs, keywords)
        if len(values) < outputs:
            raise UnsupportedError(f"only {len(values)} of its {outputs} outputs can be computed")
        return values

    def _results(
        self, inputs: Sequence[Value | None], keywords: Mapping[str, Any]
    ) -> Sequence[Value]:
        result = self.function(*inputs, **keywords)
        return [result] if isinstance(result, Value) else result

    def _on_tensors(
        self, given: Sequence[Value | None], keywords: Mapping[str, Any]
    ) -> Sequence[Value]:
        inputs = [None if x is None else as_tensor(x) for x in given]
        narrow = next((x.dtype for x in inputs if x is not None and x.dtype.is_float), f32)
        if self.widened:
            inputs = [
                x if x is None or not x.dtype.is_float else cast(x, x.dtype.compute) for x in inputs
            ]
        values = list(map(as_tensor, self._results(inputs, keywords)))
        if self.widened and narrow.is_narrow:
            values = [cast(y, narrow) if y.dtype is f32 else y for y in values]
        return values if self.rounds else [y if y in inputs else _unrounded(y) for y in values]


def _unrounded(result: Expr) -> Expr:
    """Turns a converter's closing cast to half precision into one that need not round."""
    match result:
        case Call(ew.convert, (x,)) if isinstance(x.type, TensorType):
            return demote(x, result.dtype) if result.dtype in HALVES else result
    return result


def one_of(name: str, value: T, *choices: T) -> T:
    """The value of an attribute, which must be among `choices`."""
    if value not in choices:
        raise ModelError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


_converters: dict[tuple[str, str], dict[int, Converter]] = {}


def converter(
    op_type: str,
    *,
    since: int = 1,
    domain: str = "",
    widened: bool = False,
    rounds: bool = False,
    containers: bool = False,
) -> Callable[[F], F]:
    """Registers a function as the meaning of an ONNX operator.

    The function's positional parameters are the node's inputs, which are None where left out. Its
    keyword-only parameters are the attributes, except that one named `outputs` gets the number of
    outputs. A node with any other attribute is refused, so that none is ever ignored.

    Args:
        op_type: The operator's name in ONNX.
        since: The first opset that the function covers. It applies until that of a later one.
        domain: The operator's domain. The default is ONNX's own.
        widened: Whether narrow floats are given to it as `f32`, and its results narrowed again.
        rounds: Whether a result that it casts to half precision must really be rounded. Otherwise
            the next operator may get the unrounded value.
        containers: Whether its inputs and results may be sequences and optionals.
    """

    def register(function: F) -> F:
        versions = _converters.setdefault((domain, op_type), {})
        if since in versions:
            raise IRError(f"{op_type} already has a converter since opset {since}")
        versions[since] = Converter(
            since, function, inspect.signature(function), widened, rounds, containers
        )
        return function

    return register


def find_converter(domain: str, op_type: str, opset: int) -> Converter | None:
    """The converter that is in force at `opset`."""
    versions = _converters.get((domain, op_type), {})
    return versions.get(max((since for since in versions if since <= opset), default=0))


def converted_operators() -> list[tuple[str, str]]:
    """The domain and name of each operator that has a converter."""
    return sorted(_converters)


def has_outside_converters() -> bool:
    """Whether code outside Ferrule has registered any."""
    every = (found for versions in _converters.values() for found in versions.values())
    return any(not found.function.__module__.startswith("ferrule.") for found in every)
