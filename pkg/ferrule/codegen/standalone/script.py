"""What the JavaScript module of a WebAssembly export knows of its model."""

from __future__ import annotations

import json

from ferrule.codegen.standalone.entry import Entry, Tensor
from ferrule.codegen.standalone.settings import Settings
from ferrule.codegen.standalone.state import StateEntry

_TYPED_ARRAYS = {
    "float": "Float32Array",
    "double": "Float64Array",
    "int64_t": "BigInt64Array",
    "uint64_t": "BigUint64Array",
    **{f"int{bits}_t": f"Int{bits}Array" for bits in (8, 16, 32)},
    **{f"uint{bits}_t": f"Uint{bits}Array" for bits in (8, 16, 32)},
}
_PAGE = 1 << 16


class Script:
    """What the template of the JavaScript module needs.

    Each of its tables is a list of literals.
    """

    def __init__(self, entry: Entry, stream: StateEntry | None, settings: Settings) -> None:
        self._settings, ports = settings, stream or entry
        self.inputs = list(map(self._tensor, ports.inputs))
        self.outputs = list(map(self._tensor, ports.outputs))
        self.dimensions = [_literal(name=d.label, low=d.low, high=d.high) for d in ports.dimensions]
        self.strings = list(map(json.dumps, entry.strings or ()))
        self.shape_words = 1 + max((y.rank for y in ports.outputs), default=0)
        labels = {dimension.name: dimension.label for dimension in entry.dimensions}
        self.rooms = json.dumps([labels[s.name] for s in stream.sizes if s.most] if stream else [])
        """The sizes of the state that have no bound."""

    def _tensor(self, tensor: Tensor) -> str:
        spec, more = tensor.spec, dict[str, object]()
        if tensor.code is not None:
            more["dependsOnData"] = True
        if tensor.is_string:
            more["isString"] = True
        if tensor.keys:
            more["keys"] = tensor.keys
        if levels := self._settings.quantized.get(spec.name):
            more["scale"], more["zeroPoint"] = levels
        array = _TYPED_ARRAYS[tensor.c_type]
        return _literal(f"type: {array}", name=spec.name, shape=spec.shape, **more)


def _literal(*code: str, **data: object) -> str:
    first, *rest = (f"{key}: {json.dumps(value)}" for key, value in data.items())
    return f"{{ {', '.join([first, *code, *rest])} }}"


def link_flags(name: str, stack_bytes: int) -> list[str]:
    """For a module that imports nothing, and whose stack cannot grow into its data."""
    stack = (stack_bytes // _PAGE + 1) * _PAGE
    return [
        "-mexec-model=reactor",
        f"-Wl,-s,--stack-first,-z,stack-size={stack}",
        "-o",
        f"{name}.wasm",
    ]
