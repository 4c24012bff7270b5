"""The backend of `torch.compile(module, backend="ferrule")`, which an entry point registers."""

from ferrule.torch_backend.graphs import backend

__all__ = ["backend"]
