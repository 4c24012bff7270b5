"""Running the graphs that Dynamo captures as compiled models."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule

from ferrule import compiler
from ferrule.errors import InputError, UnsupportedError
from ferrule.runtime import Model
from ferrule.runtime.tensors import array_of, tensor_of
from ferrule.torch_backend.results import Size, View
from ferrule.torch_backend.tracing import Exported, Trace
from ferrule.torch_backend.weights import Snapshot

_OPTIONS = ("target", "precision", "weights", "backends", "threads", "progress")
_MOST_FROZEN = 8
"""Builds of one graph with constant weights. Any further weights are inputs of one more build."""
_NO_GRADIENTS = "the 'ferrule' backend is for inference"


def backend(
    module: GraphModule,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Sequence[Any]]:
    """What runs in place of a graph. `options` go to `ferrule.compile`, and `mode` is ignored."""
    if unknown := [name for name in options or {} if name not in _OPTIONS]:
        raise InputError(f"unknown option {unknown[0]!r}: the backend takes {', '.join(_OPTIONS)}")
    return CompiledGraph(Trace(module, examples), options or {}).__call__


class CompiledGraph:
    """A graph that is exported and built when it is first called.

    Dynamo calls one graph for every module of a class, and does not watch the values of weights.
    """

    def __init__(self, trace: Trace, options: Mapping[str, Any]) -> None:
        self._trace, self._options = trace, options
        self._variants: list[_Variant] = []
        self._needs_sizes = any(isinstance(result, Size | View) for result in trace.results)
        self._lock = threading.Lock()

    def __call__(self, *args: Any) -> Sequence[Any]:
        if not torch.is_grad_enabled():
            return self._run(args)
        tracked = [i for i in self._trace.names if args[i].requires_grad]
        for i in tracked:
            if args[i].is_leaf and i not in self._trace.weights:
                raise InputError(
                    f"an input needs a gradient, but {_NO_GRADIENTS}: "
                    "detach() it, or call under torch.no_grad()"
                )
        return self._run(args, args[tracked[0]] if tracked else None)

    def _run(self, args: Sequence[Any], tracked: torch.Tensor | None = None) -> Sequence[Any]:
        with self._lock:
            variant = next((v for v in self._variants if v.fits(args)), None)
            if variant is None:
                # Most floats are settings that never change. The others show that they do.
                floats = self._trace.fixed_floats if self._variants else self._trace.floats
                self._variants.append(variant := _Variant(self._trace, args, floats, self._options))
            model, fed = variant.build_for(args)
        for i in variant.exported.updated:
            _check_apart(args[i], [args[other] for other in self._trace.names if other != i])
        if "threads" not in self._options and model.threads != torch.get_num_threads():
            model.threads = torch.get_num_threads()
        arrays = model(*(array_of(args[i], "an input") for i in fed))
        outputs = list(map(tensor_of, arrays if isinstance(arrays, tuple) else [arrays]))
        if tracked is not None:
            outputs = list(_WithoutBackward.apply(tracked, outputs))
        if updated := variant.exported.updated:
            for i, value in zip(updated, outputs[-len(updated) :], strict=True):
                target = args[i].detach() if args[i].is_leaf else args[i]
                target.copy_(value.detach() if args[i].is_leaf else value)
        sizes = self._trace.sizes(args) if self._needs_sizes else {}
        return tuple(result(args, outputs, sizes) for result in self._trace.results)


def _check_apart(updated: torch.Tensor, others: Sequence[torch.Tensor]) -> None:
    """A model reads its inputs as they were, where eager PyTorch would see a write."""
    memory, label = updated.untyped_storage().data_ptr(), "an input"
    for other in others:
        is_near = other.untyped_storage().data_ptr() == memory
        if is_near and np.shares_memory(array_of(updated, label), array_of(other, label)):
            raise UnsupportedError("the code writes to an input that overlaps another: clone() one")


class _WithoutBackward(torch.autograd.Function):  # type: ignore[misc]
    """Makes a backward pass through a model fail, where it would leave gradients out unseen."""

    @staticmethod
    def forward(_context: Any, _tracked: torch.Tensor, outputs: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(output.detach() for output in outputs)

    @staticmethod
    def backward(_context: Any, *_gradients: Any) -> Any:
        raise UnsupportedError(f"{_NO_GRADIENTS}, and gives no gradients")


class _Variant:
    """One export of a graph, and its builds for each set of weights."""

    def __init__(
        self, trace: Trace, args: Sequence[Any], floats: Sequence[int], options: Mapping[str, Any]
    ) -> None:
        self._trace, self._floats, self._options = trace, floats, options
        with torch.no_grad():
            self.exported: Exported = trace.export(args, floats)
        self._assumed = self._assumptions(args)
        self._constant = [i for i in trace.weights if i not in self.exported.updated]
        self._fed = [i for i in trace.names if i not in self._constant]
        self._frozen: dict[tuple[int, ...], tuple[Snapshot, Model]] = {}
        self._freezes = 0
        self._general: Model | None = None

    def fits(self, args: Sequence[Any]) -> bool:
        """Whether the export holds for these arguments."""
        return self._assumptions(args) == self._assumed

    def _assumptions(self, args: Sequence[Any]) -> list[Any]:
        numbers = [args[i] for i in self._trace.numbers] + [
            repr(args[i].item()) for i in self._floats
        ]
        return numbers + [args[i].shape[axis] for i, axis in self.exported.fixed]

    def build_for(self, args: Sequence[Any]) -> tuple[Model, Sequence[int]]:
        """A model, and the positions of the arguments that it takes."""
        addresses = tuple([args[i].data_ptr() for i in self._constant])
        if addresses in self._frozen:
            snapshot, model = self._frozen[addresses]
            if snapshot.is_current():
                return model, self._fed
            del self._frozen[addresses]
        if self._freezes < _MOST_FROZEN:
            snapshot = Snapshot({self._trace.names[i]: args[i] for i in self._constant})
            model = compiler.compile(self.exported.model, params=snapshot.arrays, **self._options)
            self._frozen[addresses], self._freezes = (snapshot, model), self._freezes + 1
            return model, self._fed
        if self._general is None:
            self._general = compiler.compile(self.exported.model, **self._options)
        return self._general, list(self._trace.names)
