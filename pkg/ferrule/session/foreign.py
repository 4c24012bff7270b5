"""Serving ONNX Runtime's own `IOBinding`, which Optimum makes for every session that it is given.

That class is native. It binds only to a native session, and does not tell what its inputs are. So
it gets a session of a model that has the same inputs and outputs as ours, computes nothing, and
echoes its inputs. This module is imported only once such a binding is made.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnxruntime import OrtValue, SessionOptions

# The package's own attribute may have been replaced by our class.
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

from ferrule.errors import InputError
from ferrule.session.binding import array_at
from ferrule.session.descriptions import NodeArg

_ELEMENTS = {f"tensor({name.lower()})": n for name, n in onnx.TensorProto.DataType.items()}
_OPSET, _IR_VERSION = 19, 9


class StandIn:
    """The native session, and the way to run another model on one of its bindings."""

    def __init__(self, inputs: Sequence[NodeArg], outputs: Sequence[NodeArg]) -> None:
        taken = {x.name: _ELEMENTS[x.type] for x in inputs if x.type in _ELEMENTS}
        given = {y.name: _ELEMENTS[y.type] for y in outputs if y.type in _ELEMENTS}
        padding = "_" * max(map(len, (*taken, *given)), default=1)
        self._echoes = {name: f"{name}{padding}" for name in taken}
        self._outputs = list(given)
        self._markers = [OrtValue.ortvalue_from_numpy(np.empty(n)) for n in range(len(given))]
        nodes = [helper.make_node("Identity", [x], [echo]) for x, echo in self._echoes.items()]
        nodes += [
            helper.make_node("Constant", [], [name], value=helper.make_tensor("", element, [0], []))
            for name, element in given.items()
            if name not in taken
        ]
        given |= {self._echoes[name]: element for name, element in taken.items()}
        infos = [
            [helper.make_tensor_value_info(name, element, None) for name, element in side.items()]
            for side in (taken, given)
        ]
        model = helper.make_model(
            helper.make_graph(nodes, "echo", infos[0], infos[1]),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
        )
        options = SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        self.native = self._session._sess
        # A binding does not keep alive the arrays that a run has made for it.
        self._made: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()

    def run(self, binding: Any, compute: Callable[..., dict[str, Any]]) -> None:
        """Calls `compute` on the binding's inputs and its memory for outputs, and sets the rest."""
        buffers, made = self._take_outputs(binding), self._made.setdefault(binding, {})
        ours = {array.ctypes.data for array in made.values()}
        out = {
            name: array
            for name, array in buffers.items()
            if array is not None and array.size and array.ctypes.data not in ours
        }
        try:
            results = compute(self._inputs(binding), out)
            made |= {name: results[name] for name in buffers if name not in out}
            buffers = {name: results[name] for name in buffers}
        finally:
            for name, array in buffers.items():
                if array is None:
                    binding.bind_output(name)
                else:
                    binding.bind_ortvalue_output(name, OrtValue.ortvalue_from_numpy(array))

    def _take_outputs(self, binding: Any) -> dict[str, Any]:
        """Unbinds the outputs, and gives the memory of each, if it has any, in their order.

        A binding lists values without their names. But a name that is bound again keeps its place.
        """
        arrays = [
            array_at("", y.data_ptr(), y.element_type(), y.shape()) if y.has_value() else None
            for y in binding.get_outputs()
        ]
        for name, marker in zip(self._outputs, self._markers, strict=True):
            binding.bind_ortvalue_output(name, marker)
        names = [self._outputs[marker.shape()[0]] for marker in binding.get_outputs()]
        binding.clear_binding_outputs()
        return dict(zip(names, arrays, strict=False))

    def _inputs(self, binding: Any) -> dict[str, Any]:
        for echo in self._echoes.values():
            binding.bind_output(echo)
        try:
            self._session.run_with_iobinding(binding)
            return dict(zip(self._echoes, binding.copy_outputs_to_cpu(), strict=True))
        except RuntimeError as error:
            raise InputError(f"the bound inputs do not fit the model: {error}") from None
        finally:
            binding.clear_binding_outputs()
