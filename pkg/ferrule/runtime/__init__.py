"""Loads and runs compiled models. It needs neither a C compiler nor the rest of Ferrule."""

from ferrule.runtime.manifest import TensorSpec
from ferrule.runtime.model import Model, load
from ferrule.runtime.profile import KernelProfile
from ferrule.runtime.stream import Stream

__all__ = ["KernelProfile", "Model", "Stream", "TensorSpec", "load"]
