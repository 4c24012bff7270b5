"""Sequences and optionals as inputs and outputs of a model, where they are always packed."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence

import onnx
from onnx.helper import make_tensor_value_info

from ferrule.errors import InputError, UnsupportedError
from ferrule.frontend.onnx.building.containers.layouts import Layout
from ferrule.frontend.onnx.building.containers.values import Pattern, Value
from ferrule.frontend.onnx.building.refusals import Refusals
from ferrule.frontend.onnx.reading.files import dtype_of
from ferrule.ir import Expr
from ferrule.ir.module import Container
from ferrule.passes.options.specialization import Shapes, checked_shape
from ferrule.runtime.manifest import ANY_RANK, ITEM_AXES, part_names


def _content_type(declared: onnx.TypeProto) -> onnx.TypeProto:
    return declared.optional_type.elem_type if declared.HasField("optional_type") else declared


def item_type(declared: onnx.TypeProto) -> onnx.TypeProto:
    """The type that is inside an optional and a sequence, if a type is either or both."""
    content = _content_type(declared)
    return content.sequence_type.elem_type if content.HasField("sequence_type") else content


def declared_layout(declared: onnx.TypeProto) -> Layout:
    """The packed layout of a type. A name stands for a size that each item has for itself."""
    item, is_optional = item_type(declared), declared.HasField("optional_type")
    is_tensor = not _content_type(declared).HasField("sequence_type")
    if (kind := item.WhichOneof("value") or "unknown") != "tensor_type":
        raise UnsupportedError(f"{kind.removesuffix('_type')} values are not supported")
    patterns: tuple[Pattern, ...] = tuple((None,) * rank for rank in range(ITEM_AXES + 1))
    if item.tensor_type.HasField("shape"):
        axes = item.tensor_type.shape.dim
        sizes = (
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in axes
        )
        patterns = (tuple(sizes),)
    return Layout(dtype_of(item.tensor_type.elem_type), None, patterns, is_tensor, is_optional)


def _names(name: str, layout: Layout) -> list[str]:
    """The names of the tensors that make up a value, in its layout's order."""
    shapes, present = part_names(name)
    return [present, name, shapes] if layout.is_optional else [name, shapes]


def _described(name: str, layout: Layout) -> Container:
    shape: tuple[int | str, ...] = ANY_RANK
    if len(layout.patterns) == 1:
        shape = tuple(size if isinstance(size, int) else "?" for size in layout.patterns[0])
    return Container(name, not layout.is_tensor, layout.is_optional, shape)


class ContainerInputs:
    """Replaces each input that is a sequence or an optional by its tensors.

    Attributes:
        infos: The inputs, all tensors. A container's elements keep its name and its position.
        shapes: The user's, less those of containers, which are the shapes of their items.
    """

    def __init__(
        self,
        infos: Sequence[onnx.ValueInfoProto],
        shapes: Shapes,
        params: Collection[str],
        refusals: Refusals,
    ) -> None:
        self.infos, self.shapes = list(infos), dict(shapes)
        self._layouts: dict[str, Layout | None] = {}
        for position, info in enumerate(infos):
            if info.type.WhichOneof("value") not in ("sequence_type", "optional_type"):
                continue
            name, kind = info.name, onnx.TensorProto.FLOAT
            if name in params:
                raise InputError(f"the input {name!r} is not a tensor, so `params` cannot fix it")
            self._layouts[name], shape = None, self.shapes.pop(name, None)
            with refusals.at(f"input {name}"):
                layout = self._layouts[name] = _with_shape(name, declared_layout(info.type), shape)
                kind = onnx.helper.np_dtype_to_tensor_dtype(layout.dtype.numpy)
                self._add_parts(name, is_optional=layout.is_optional)
            self.infos[position] = make_tensor_value_info(name, kind, [f"{name}_elements"])

    def _add_parts(self, name: str, *, is_optional: bool) -> None:
        (shapes, present), rows = part_names(name), (f"{name}_length", ITEM_AXES)
        self.infos.append(make_tensor_value_info(shapes, onnx.TensorProto.INT64, rows))
        if is_optional:
            self.infos.append(make_tensor_value_info(present, onnx.TensorProto.BOOL, []))

    def values(self, tensors: Mapping[str, Value | None]) -> dict[str, Value | None]:
        """The containers, given the value of each of `infos`. One that was refused is None."""

        def value(name: str, layout: Layout) -> Value:
            parts = (tensors[part] for part in _names(name, layout))
            return layout.value(part for part in parts if isinstance(part, Expr))

        return {
            name: None if layout is None else value(name, layout)
            for name, layout in self._layouts.items()
        }

    @property
    def parts(self) -> set[str]:
        """The names of the inputs that were added."""
        return {part for name in self._layouts for part in part_names(name)}

    def described(self) -> list[Container]:
        """The description of each container, which a caller needs to pass it."""
        return [_described(name, layout) for name, layout in self._layouts.items() if layout]


def _with_shape(name: str, layout: Layout, shape: Sequence[int | str] | None) -> Layout:
    if shape is None:
        return layout
    sizes = checked_shape(name, shape, len(shape))
    pattern = tuple(None if isinstance(size, str) else size for size in sizes)
    return dataclasses.replace(layout, patterns=(pattern,))


def flat_outputs(
    outputs: Sequence[tuple[str, Value]],
) -> tuple[list[tuple[str, Expr]], list[Container]]:
    """The outputs as named tensors, arranged as `ContainerInputs.infos` is, and the containers."""
    own: list[tuple[str, Expr]] = []
    parts: dict[str, Expr] = {}
    containers: dict[str, Container] = {}
    for name, value in outputs:
        if isinstance(value, Expr):
            own.append((name, value))
            continue
        layout = dataclasses.replace(Layout.of(value), ranks=None)
        parts.update(zip(_names(name, layout), layout.tensors(value), strict=True))
        own.append((name, parts.pop(name)))
        containers[name] = _described(name, layout)
    return [*own, *parts.items()], list(containers.values())
