"""The table by which a model's code for one target describes itself to `csrc/library.c`."""

from __future__ import annotations

from dataclasses import astuple, dataclass

from ferrule.codegen.interface import Interface
from ferrule.codegen.linkage import Linkage, Weights
from ferrule.codegen.storage import WEIGHT_PADDING
from ferrule.codegen.syntax import c_string, table
from ferrule.target import Target


@dataclass(frozen=True)
class Variant:
    """One of the targets of a library.

    Attributes:
        target: None stands for whichever the library is built for.
        features: Those that a CPU must have.
    """

    target: Target | None = None
    features: frozenset[str] = frozenset()


def variant_table(
    linkage: Linkage, interface: Interface, variant: Variant, position: int, count: int
) -> list[str]:
    """Defines `ferrule_variant_<position>`, one of `count`, and the tables that it points to."""
    prefix, main = linkage.prefix, interface.routine
    features = [*map(c_string, sorted(variant.features)), "NULL"]
    lines = table(f"static const char *const {prefix}features[]", features)
    fields: dict[str, object] = {
        "features": f"{prefix}features",
        "plan": f"{prefix}plan_model",
        "run": main.name,
        "fault_text": f"{prefix}fault_text",
        "has_dims": int(bool(main.function.symbols)),
        "has_heap": int(bool(linkage.heap_blocks)),
        "is_random": int(main.is_random),
    }
    if position + 1 < count:
        lines.append(f"extern FERRULE_HIDDEN const ferrule_variant ferrule_variant_{position + 1};")
        fields["next"] = f"&ferrule_variant_{position + 1}"
    if linkage.units:
        fields |= {"setup": f"{prefix}setup", "teardown": f"{prefix}teardown", "has_states": 1}
    if linkage.weights is Weights.LINKED:
        fields["weights"] = linkage.blob
    if linkage.offsets:
        offsets = list(map(str, linkage.offsets.values()))
        lines += table(f"static const int64_t {prefix}offsets[]", offsets)
        fields |= {"constants": len(offsets), "offsets": f"{prefix}offsets"}
    if linkage.repacked:
        lines += table(f"static const ferrule_repacking {prefix}repackings[]", _repackings(linkage))
        fields |= {
            "repackings": len(linkage.repacked),
            "repacked_bytes": linkage.repacked_bytes + WEIGHT_PADDING,
            "repacking": f"{prefix}repackings",
            "repack": "ferrule_repack",
        }
    return [
        *lines,
        "",
        f"const ferrule_variant ferrule_variant_{position} = {{",
        *(f"    .{name} = {value}," for name, value in fields.items()),
        "};",
    ]


def _repackings(linkage: Linkage) -> list[str]:
    def braced(*items: object) -> str:
        return f"{{{', '.join(map(str, items))}}}"

    ids = {data: number for number, data in enumerate(linkage.offsets)}
    return [
        braced(
            ids[data],
            how.batch,
            how.patches,
            how.patch_count,
            braced(how.offset, *astuple(how.stored)),
            braced(offset, *astuple(how.wanted)),
        )
        for data, (offset, how) in linkage.repacked.items()
    ]
