"""A compiled model behind the interface of ONNX Runtime's `InferenceSession`."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ferrule.errors import FerruleError, InputError
from ferrule.session.binding import IOBinding, OrtValue
from ferrule.session.descriptions import ModelMetadata, NodeArg, model_metadata
from ferrule.session.opened import Opened, is_saved_model, open_saved
from ferrule.session.options import PROVIDER, SessionOptions, Termination


class InferenceSession:
    """Compiles an ONNX model, or loads a saved one, and runs it as ONNX Runtime's session would.

    Args:
        path_or_bytes: An ONNX file or its bytes, or the path of a saved model, whose code is run.
        sess_options: ONNX Runtime's or those of `ferrule.session`, for `intra_op_num_threads`.
        providers: Ignored, like `provider_options` and ONNX Runtime's other keywords.
        compile_options: Keywords for `ferrule.compile`.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        *,
        compile_options: Mapping[str, Any] | None = None,
        **ignored: Any,
    ) -> None:
        # Optimum reads these two.
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None
        self._model_bytes = None if is_path else path_or_bytes
        self._options = SessionOptions() if sess_options is None else sess_options
        threads = max(getattr(self._options, "intra_op_num_threads", 0), 0) or None
        options = {"threads": threads, **(compile_options or {})}
        self._opened: Opened
        if is_saved_model(path_or_bytes):
            self._opened = open_saved(Path(os.fsdecode(path_or_bytes)), options)
        else:
            # On first use, so that a saved model needs neither onnx nor the compiler.
            open_onnx = importlib.import_module("ferrule.session.compiling").open_onnx
            self._opened = open_onnx(path_or_bytes, options, getattr(self._options, "_dims", {}))
        self._output_names = [output.name for output in self._opened.outputs]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The outputs of these names, or all of them. `run_options.terminate` cancels the run."""
        cancel = None if run_options is None else Termination(run_options)
        results = self._opened.run(input_feed, cancel=cancel)
        try:
            return list(map(results.__getitem__, output_names or self._output_names))
        except KeyError as error:
            raise self._unknown_output(error.args[0]) from None

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Runs on a new thread, which calls back with the outputs, `user_data` and any error."""

        def work(feed: Mapping[str, Any]) -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except FerruleError as error:
                outputs, message = [], str(error)
            callback(outputs, user_data, message)

        threading.Thread(target=work, args=(dict(input_feed),)).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[OrtValue]:
        """`run`, on and to `OrtValue`s."""
        feed = {name: value.numpy() for name, value in input_dict_ort_values.items()}
        return list(map(OrtValue, self.run(output_names, feed, run_options)))

    def io_binding(self) -> IOBinding:
        """A new binding for `run_with_iobinding`."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        """Runs on what is bound, and writes straight into the memory that outputs are bound to."""

        def compute(feed: Mapping[str, Any], out: Mapping[str, Any]) -> dict[str, Any]:
            cancel = None if run_options is None else Termination(run_options)
            return self._opened.run(feed, out=out, cancel=cancel)

        if not isinstance(iobinding, IOBinding):
            if getattr(iobinding, "_iobinding", None) is None:
                raise InputError(f"expected an IOBinding, got {type(iobinding).__name__}")
            self._stand_in.run(iobinding, compute)
            return
        wanted = iobinding._outputs
        if unknown := [name for name in wanted if name not in self._output_names]:
            raise self._unknown_output(unknown[0])
        results = compute(iobinding._inputs, {n: y for n, y in wanted.items() if y is not None})
        iobinding._results = {name: results[name] for name in wanted}

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run needs."""
        return _copies(self._opened.inputs)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which `run` gives them."""
        return _copies(self._opened.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have defaults. The first run that feeds one compiles the model again."""
        return _copies(self._opened.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        """The header and the metadata of the ONNX file."""
        return model_metadata(self._opened.provenance)

    def get_session_options(self) -> Any:
        """The options that the session was made with."""
        return self._options

    def get_providers(self) -> list[str]:
        """The CPU's provider, whichever were asked for."""
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options of the one provider, which are empty."""
        return {PROVIDER: {}}

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Has no effect."""

    def disable_fallback(self) -> None:
        """Has no effect, as there is one provider."""

    def enable_fallback(self) -> None:
        """Has no effect, as there is one provider."""

    def end_profiling(self) -> str:
        """An empty path, since a session writes no profile. Use `ferrule profile`."""
        return ""

    @property
    def _sess(self) -> Any:
        """The native session, which the constructor of ONNX Runtime's `IOBinding` asks for."""
        if "onnxruntime" not in sys.modules:
            raise AttributeError("_sess")
        return self._stand_in.native

    @functools.cached_property
    def _stand_in(self) -> Any:
        foreign = importlib.import_module("ferrule.session.foreign")
        return foreign.StandIn(self._opened.inputs, self._opened.outputs)

    def _unknown_output(self, name: object) -> InputError:
        gives = ", ".join(map(repr, self._output_names))
        return InputError(f"unknown output {name!r}: the model gives {gives}")


def _copies(described: Sequence[NodeArg]) -> list[NodeArg]:
    """Copies of descriptions, since callers often fill in the open sizes of their shapes."""
    return [NodeArg(x.name, x.type, list(x.shape)) for x in described]
