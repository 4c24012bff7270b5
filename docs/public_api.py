"""Reads Ferrule's public names, with their signatures and docstrings, from the source.

A name is public if one of `MODULES` lists it in `__all__`, or if it is a member of such a class and
has no leading underscore. A field that Ferrule's own modules share, and so cannot have an
underscore, is left out if its description starts with "Private".
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import griffe
from griffe import ParameterKind

MODULES = """
ferrule ferrule.errors ferrule.session ferrule.onnx_backend ferrule.tools ferrule.frontend.onnx
ferrule.ir ferrule.ir.elementwise ferrule.ops ferrule.arith ferrule.rewrite ferrule.passes
ferrule.passes.partition ferrule.backends
""".split()  # noqa: SIM905

RETURNED = {
    "ferrule": [
        "ferrule.export.Export",
        "ferrule.runtime.manifest.TensorSpec",
        "ferrule.runtime.profile.KernelProfile",
    ],
}
"""By module, the classes that it does not export but whose instances its functions return."""

_MADE_BY_FERRULE = (
    "ferrule.backends.writer.RegionWriter",
    "ferrule.runtime.model.Model",
    "ferrule.runtime.stream.Stream",
)
"""The exported classes whose constructors are private."""
_PROTOCOL = ("__call__", "__getitem__", "__setitem__", "__iter__")
_DEFAULT_HOOKS = "ferrule.core._core._DefaultHooks"
"""The base of `Visitor`, which gains two methods for each node class that is imported."""
_NODE = "ferrule.core._core.Node"
_OPERATOR = "ferrule.ops.machinery.declaration.Operator"


@dataclass
class Entry:
    """A public function, class, value or member.

    Attributes:
        kind: `function`, `class`, `attribute` or `module`.
        origin: Where it is defined. One that two modules export has the same origin in both.
        parameters: Those of a function or a constructor, without `self`.
        annotation: The type of a value, or of a function's result.
        rules: For an operator's class, the methods of `Operator`'s table that it has.
        bases: The origins of its public base classes, which list the members that it inherits.
    """

    name: str
    kind: str
    origin: str
    docstring: griffe.Docstring | None
    parameters: list[griffe.Parameter] | None = None
    annotation: str = ""
    members: list["Entry"] = field(default_factory=list)
    rules: list[str] = field(default_factory=list)
    bases: list[str] = field(default_factory=list)
    is_enum_member: bool = False


@functools.cache
def package() -> griffe.Module:
    """The source of the package. The native core is imported, for its docstrings."""
    return griffe.load("ferrule", docstring_parser="google")


def find(path: str) -> griffe.Object:
    """The definition that a dotted name leads to."""
    found = package().modules_collection[path]
    return found.final_target if found.is_alias else found


@functools.cache
def entries(module: str) -> list[Entry]:
    """What a module of `MODULES` offers, in alphabetical order."""
    found = [_entry(name, definition) for name, definition in _definitions(module)]
    for entry in found:
        if entry.origin in _MADE_BY_FERRULE or entry.origin in RETURNED.get(module, ()):
            entry.parameters = None
    return found


def signature(entry: Entry, *, typed: bool) -> list[str]:
    """Each parameter as it is declared. Unless they are `typed`, a default is written `...`."""
    parts, keywords = [], False
    for parameter in entry.parameters:
        stars = {ParameterKind.var_positional: "*", ParameterKind.var_keyword: "**"}
        star = stars.get(parameter.kind, "")
        if parameter.kind is ParameterKind.keyword_only and not keywords:
            parts.append("*")
        keywords |= bool(star) or parameter.kind is ParameterKind.keyword_only
        text = star + parameter.name
        if typed and parameter.annotation:
            text += f": {parameter.annotation}"
        if parameter.default is not None and not star:
            shown = typed and not str(parameter.default).startswith("<")
            text += f"{' = ' if ':' in text else '='}{parameter.default if shown else '...'}"
        parts.append(text)
    if only_positional := sum(p.kind is ParameterKind.positional_only for p in entry.parameters):
        parts.insert(only_positional, "/")
    return parts


def _definitions(module: str) -> list[tuple[str, griffe.Object]]:
    paths = [f"{module}.{name}" for name in find(module).exports] + RETURNED.get(module, [])
    named = {path.rpartition(".")[2]: _exported(path) for path in paths}
    return sorted(named.items(), key=lambda item: (item[0].lower(), item[0]))


def _exported(path: str) -> griffe.Object:
    """Like `find`, but a function wins over the submodule of the same name that defines it."""
    found = find(path)
    return found.members.get(found.name, found) if found.is_module else found


@functools.cache
def _public_paths() -> frozenset[str]:
    return frozenset(found.path for module in MODULES for _, found in _definitions(module))


def _entry(name: str, definition: griffe.Object) -> Entry:
    entry = Entry(name, definition.kind.value, definition.path, definition.docstring)
    if definition.is_function:
        entry.parameters = [p for p in definition.parameters if p.name not in ("self", "cls")]
        entry.annotation = str(definition.returns or "")
    elif definition.is_attribute:
        entry.annotation = str(definition.annotation or "")
    elif definition.is_class:
        _describe_class(entry, definition)
    return entry


def _describe_class(entry: Entry, cls: griffe.Class) -> None:
    ancestors = [base for base in cls.mro() if base.path != _DEFAULT_HOOKS]
    public = [base for base in ancestors if base.path in _public_paths()]
    entry.bases = [b.path for b in public if not any(b in other.mro() for other in public)]
    entry.parameters = _constructor(cls)
    is_enum = any(str(base).startswith("enum.") for base in cls.bases)
    is_operator = any(base.path == _OPERATOR for base in ancestors)
    rules = re.findall(r"^\| `(\w+)\(", find(_OPERATOR).docstring.value, re.MULTILINE)
    inherited = {base.path for known in public for base in (known, *known.mro())}
    for owner in [cls, *(base for base in ancestors if base.path not in inherited)]:
        for name, member in owner.members.items():
            hidden = name.startswith("_") and name not in _PROTOCOL
            if hidden or member.is_alias or any(name == seen.name for seen in entry.members):
                continue
            if is_operator and name in rules:
                entry.rules.append(name)
            elif member.docstring or not any(name in base.all_members for base in public):
                own = _entry(name, member)
                own.docstring = _member_docstring(name, [cls, *ancestors])
                own.is_enum_member = is_enum and name.isupper()
                entry.members.append(own)
    private = {m.name for m in entry.members if m.docstring and m.docstring.value[:7] == "Private"}
    entry.members = [member for member in entry.members if member.name not in private]
    if entry.parameters:
        entry.parameters = [p for p in entry.parameters if p.name not in private]


def _member_docstring(name: str, classes: list[griffe.Class]) -> griffe.Docstring | None:
    """A member's own docstring, or its line under `Attributes:`, in the first class with one."""
    for cls in classes:
        if name in cls.members and cls.members[name].docstring:
            return cls.members[name].docstring
        for section in cls.docstring.parsed if cls.docstring else ():
            if section.kind is griffe.DocstringSectionKind.attributes:
                for line in section.value:
                    if line.name == name:
                        return griffe.Docstring(line.description, parser="google")
    return None


def _constructor(cls: griffe.Class) -> list[griffe.Parameter] | None:
    if any(base.path == _NODE for base in cls.mro()):
        parameters = {p.name: p for base in [*reversed(cls.mro()), cls] for p in _fields(base)}
        return sorted(parameters.values(), key=lambda p: p.kind is ParameterKind.keyword_only)
    return list(cls.parameters)[1:] if "__init__" in cls.all_members else None


def _fields(cls: griffe.Class) -> Iterator[griffe.Parameter]:
    """The constructor's parameters that a node class declares."""
    for name, member in cls.members.items():
        if "instance-attribute" not in member.labels or member.annotation is None:
            continue
        default, options = member.value, {}
        if isinstance(default, griffe.ExprCall) and str(default.function) == "field":
            options = {keyword.name: keyword.value for keyword in default.arguments}
            default = options.get("default", "..." if "default_factory" in options else None)
        if "derive" not in options:
            keyword = "kw_only" in options
            kind = ParameterKind.keyword_only if keyword else ParameterKind.positional_or_keyword
            yield griffe.Parameter(name, annotation=member.annotation, kind=kind, default=default)
