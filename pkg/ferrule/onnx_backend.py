"""ONNX's standard `Backend` interface. The module can itself be given to ONNX's test runner."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx.backend import base

from ferrule.builds import Builds
from ferrule.errors import InputError, UnsupportedError
from ferrule.frontend.onnx.reading.files import OnnxFile

__all__ = ["Backend", "PreparedModel", "prepare", "run_model", "run_node", "supports_device"]

_Inputs = Mapping[str, npt.ArrayLike] | Sequence[npt.ArrayLike] | npt.NDArray[Any]


def _named(inputs: _Inputs, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        if missing := [name for name in names if name not in inputs]:
            raise InputError(f"the input {missing[0]!r} is missing")
        return inputs
    values = [inputs] if isinstance(inputs, np.ndarray) else inputs
    if len(values) != len(names):
        raise InputError(f"expected {len(names)} inputs, got {len(values)}")
    return dict(zip(names, values, strict=True))


class PreparedModel(base.BackendRep):
    """A model that is compiled when it is first run.

    An input that decides a rank or a choice of axes cannot stay open, so it is bound to the value
    that it comes with, and another value means another build. No other input is ever bound.
    """

    def __init__(self, model: onnx.ModelProto, **options: Any) -> None:
        self._builds = Builds(OnnxFile.read(model), options)
        self._output_names = [info.name for info in model.graph.output]

    @property
    def bound(self) -> tuple[str, ...]:
        """The names of the inputs that have had to be bound."""
        return self._builds.bound

    def run(self, inputs: _Inputs, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name, for inputs that are given in either way."""
        if kwargs:
            raise InputError(f"a run takes no options, got {', '.join(kwargs)}")
        results = self._builds.run(_named(inputs, [info.name for info in self._builds.inputs]))
        names = self._output_names
        return base.namedtupledict("Outputs", names)(*(results[name] for name in names))


class Backend(base.Backend):
    """Runs models on the CPU, as generated C. Options are those of `ferrule.compile`."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """A model to run many times."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"the only device is 'CPU', got {device!r}")
        # ONNX's test runner passes a case's tolerances along with its options.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return PreparedModel(model, **options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: object = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """The outputs of one node, at `opset_version` or else the newest. Types are inferred."""
        helper, names = onnx.helper, [name for name in node.input if name]
        feeds = {name: np.asarray(x) for name, x in _named(inputs, names).items()}
        infos = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        # A domain that is not imported is at its newest version.
        version = kwargs.pop("opset_version", None)
        opset = ("", onnx.defs.onnx_opset_version()) if version is None else (node.domain, version)
        model = helper.make_model(
            helper.make_graph([node], node.op_type, infos, outputs),
            opset_imports=[helper.make_opsetid(*opset)],
        )
        return cls.run_model(model, feeds, device, **kwargs)

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        """The outputs of a model that is run once."""
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether `device` is the CPU."""
        return device.partition(":")[0] == "CPU"


prepare = Backend.prepare
"""`Backend.prepare`, for tools that take a module as the backend."""
run_model = Backend.run_model
"""`Backend.run_model`, for tools that take a module as the backend."""
run_node = Backend.run_node
"""`Backend.run_node`, for tools that take a module as the backend."""
supports_device = Backend.supports_device
"""`Backend.supports_device`, for tools that take a module as the backend."""
