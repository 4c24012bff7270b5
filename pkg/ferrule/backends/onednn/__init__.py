"""The backend `onednn`, on version 2 of the oneAPI Deep Neural Network Library."""

from __future__ import annotations

from importlib import resources

from ferrule.backends import Backend, RegionWriter
from ferrule.backends.onednn import support
from ferrule.backends.onednn.emitter import Emitter
from ferrule.ir import Call

__all__ = ["OneDnn"]


class OneDnn(Backend):
    """Convolution, average pooling, matrix products and elementwise arithmetic on float32."""

    name = "onednn"
    patterns = support.PATTERNS
    headers = ("dnnl.h",)
    libraries = ("dnnl", "dl")
    flags = ("-D_GNU_SOURCE",)
    installation = "Install oneDNN 2: `apt install libdnnl-dev` on Debian 12 and Ubuntu 22.04."
    source = resources.files(__name__).joinpath("primitives.c").read_text(encoding="utf-8")
    setup = "return library_open(state);"
    teardown = "library_close(state);"

    def declines(self, call: Call) -> str | None:
        return support.declines(call)

    def emit(self, region: RegionWriter) -> None:
        Emitter(region).emit()
