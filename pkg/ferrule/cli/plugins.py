"""`--plugin`: loading a user's operators, converters and backends."""

import importlib
import importlib.util
import sys
import traceback
from importlib import metadata
from pathlib import Path
from types import ModuleType

from ferrule.backends.discovery import offer_all
from ferrule.errors import InputError

__all__ = ["load_plugin"]

GROUP = "ferrule.plugins"


def load_plugin(name: str) -> None:
    """Runs a file or an installed plugin, and lets `--backend` name the backends that it has."""
    offer_all(vars(_load(name)).values())


def _load(name: str) -> ModuleType:
    entry = next(iter(metadata.entry_points(group=GROUP, name=name)), None)
    if entry is None and not (name.endswith(".py") and Path(name).is_file()):
        installed = ", ".join(sorted(metadata.entry_points(group=GROUP).names)) or "none"
        raise InputError(
            f"the plugin {name!r} is no .py file, nor installed (installed: {installed})"
        )
    try:
        return _run_file(Path(name)) if entry is None else importlib.import_module(entry.module)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.name == "<module>"][-1:]
        place = "".join(f" at {frame.filename}:{frame.lineno}" for frame in own)
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"the plugin {name!r} failed{place}: {cause}") from error


def _run_file(path: Path) -> ModuleType:
    """Imports a file, which like a script can import the files beside it."""
    path = path.resolve()
    for module in list(sys.modules.values()):
        if isinstance(module, ModuleType) and vars(module).get("__file__") == str(path):
            return module
    name = path.stem
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    sys.path.append(str(path.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
