"""Gathering routines into translation units."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.codegen.expressions import Needs
from ferrule.codegen.functions import FunctionWriter
from ferrule.codegen.linkage import Linkage
from ferrule.codegen.syntax import fitted, helper_prefix
from ferrule.ir import Kind, ScalarType, boolean

_VECTOR_MACROS = {
    Kind.FLOAT: "FERRULE_FLOAT_VECTOR",
    Kind.SIGNED: "FERRULE_INTEGER_VECTOR",
    Kind.UNSIGNED: "FERRULE_INTEGER_VECTOR",
}


def unit_text(
    linkage: Linkage, needs: Needs, includes: Sequence[str], definitions: Sequence[str]
) -> str:
    """The text of a C file: the declarations that `definitions` need, and then those."""
    prototypes = [
        line
        for name in needs.callees
        for line in FunctionWriter(linkage, linkage.routines[name], needs).prototype()
    ]
    own = [*includes, "ferrule_vector.h"] if needs.vectors else includes
    sections = (
        [*(f'#include "{name}"' for name in own), *(f"#include <{h}>" for h in needs.headers)],
        _vector_definitions(list(needs.vectors.values())),
        [*needs.prototypes, *prototypes],
        definitions,
    )
    return "\n\n".join("\n".join(fitted(lines)) for lines in sections if lines) + "\n"


def _vector_definitions(vectors: list[ScalarType]) -> list[str]:
    masks = [f"FERRULE_MASK_VECTOR({n})" for n in sorted({vector.lanes for vector in vectors})]
    return masks + [
        f"{_VECTOR_MACROS[v.dtype.kind]}"
        f"({helper_prefix(v)}, {v.dtype.c_type}, {v.dtype.bits}, {v.lanes})"
        for v in sorted(vectors, key=helper_prefix)
        if v.dtype is not boolean
    ]
