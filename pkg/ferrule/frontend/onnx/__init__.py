"""The ONNX importer, and the way to teach it an operator.

Inside it, `reading` opens and checks files, `building` turns nodes into a graph, and `converters`
has the meaning of each operator.
"""

from ferrule.frontend.onnx import converters  # noqa: F401
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.importer import from_onnx

__all__ = ["converter", "from_onnx"]
