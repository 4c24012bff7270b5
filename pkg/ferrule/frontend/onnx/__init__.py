"""The ONNX importer. `reading` opens files, `building` makes graphs, `converters` say how."""

from ferrule.frontend.onnx import converters  # noqa: F401
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.importer import from_onnx

__all__ = ["converter", "from_onnx"]
