"""Finding backends by name, among the entry points of the installed packages."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from importlib import metadata
from typing import cast

from ferrule.backends.interface import Backend
from ferrule.errors import InputError, UnsupportedError
from ferrule.ops.marks import FERRULE

GROUP = "ferrule.backends"

_offered: dict[str, Backend | type[Backend]] = {}


def offer_all(values: Iterable[object]) -> None:
    """Lets `find` have, by name, each named `Backend` or class of them among a plugin's values."""
    for value in values:
        is_class = isinstance(value, type) and issubclass(value, Backend)
        name = getattr(value, "name", None) if is_class or isinstance(value, Backend) else None
        # An object wins over its class, which may need arguments.
        is_taken = is_class and isinstance(_offered.get(str(name)), Backend)
        if isinstance(name, str) and not inspect.isabstract(value) and not is_taken:
            _offered[name] = cast("Backend | type[Backend]", value)


def installed() -> list[str]:
    """The names of the backends that packages offer."""
    return sorted(metadata.entry_points(group=GROUP).names)


def find(name: str) -> Backend:
    """The installed backend of that name. Its entry point is a `Backend`, or a class of them."""
    if (offered := _offered.get(name)) is not None:
        return offered() if isinstance(offered, type) else offered
    entry = next(iter(metadata.entry_points(group=GROUP, name=name)), None)
    if entry is None:
        others = ", ".join([*installed(), *_offered]) or "none"
        raise UnsupportedError(
            f"no backend named {name!r} is installed (installed: {others})."
            " Install its package, or pass the Backend object itself in `backends`."
        )
    try:
        found = entry.load()
    except (ImportError, AttributeError) as error:
        raise UnsupportedError(f"the backend {name!r} cannot be loaded: {error}") from error
    backend = found() if isinstance(found, type) and issubclass(found, Backend) else found
    if not isinstance(backend, Backend) or getattr(backend, "name", None) != name:
        raise UnsupportedError(f"the entry point {entry.value} is not a Backend named {name!r}")
    return backend


def resolve(backends: Iterable[str | Backend]) -> tuple[Backend, ...]:
    """A user's list of names and objects, as objects with distinct names."""
    if isinstance(backends, str | Backend):
        raise InputError(f"backends must be a list, such as [{backends!r}]")
    found: dict[str, Backend] = {}
    for given in backends:
        backend = find(given) if isinstance(given, str) else given
        if not isinstance(backend, Backend):
            raise InputError(f"a backend is a name or an instance of Backend, not {given!r}")
        name = getattr(backend, "name", None)
        if not isinstance(name, str) or name in ("", FERRULE):
            raise InputError(f"{type(backend).__name__} needs a name of its own, not {name!r}")
        if name in found:
            raise InputError(f"two backends are named {name!r}")
        found[name] = backend
    return tuple(found.values())
