"""What an ONNX file says about its model. It has no effect on the code, and a library keeps it."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

__all__ = ["Declaration", "Provenance"]


@dataclass(frozen=True)
class Declaration:
    """An input or an output, as the file declares it."""

    name: str
    type: str
    """In ONNX's notation, such as `tensor(float)`."""
    shape: tuple[int | str | None, ...] | None
    """An axis with neither a size nor a name is None, and so is a shape of unknown rank."""


@dataclass(frozen=True)
class Provenance:
    """The file's header, its metadata, and the declarations of its inputs and outputs."""

    producer_name: str = ""
    producer_version: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int | None = None
    metadata: tuple[tuple[str, str], ...] = ()
    declarations: tuple[Declaration, ...] = ()

    _holds_no_nodes = True

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        declarations = tuple(
            Declaration(x["name"], x["type"], None if x["shape"] is None else tuple(x["shape"]))
            for x in data.get("declarations", ())
        )
        metadata = tuple(map(tuple, data.get("metadata", ())))
        return replace(cls(**data), metadata=metadata, declarations=declarations)
