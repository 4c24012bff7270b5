"""The constant pool, which holds equal data once."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import numpy.typing as npt

from ferrule.core import Atom
from ferrule.ir.dtypes import Array, DType
from ferrule.ir.types import TensorType


class PoolEntry(Atom):
    """A read-only array, keyed by the SHA-256 of its dtype, shape and bytes.

    An entry lives as long as a node refers to it, so weights that a pass has replaced are freed
    with no bookkeeping, and a module's pool is exactly what its functions use.

    Attributes:
        key: The hash, in hexadecimal.
        array: The data, row-major and read-only.
        type: Its dtype and shape.
    """

    _live: ClassVar[weakref.WeakValueDictionary[str, PoolEntry]] = weakref.WeakValueDictionary()

    def __init__(self, key: str, array: Array) -> None:
        super().__init__(key)
        self.array = array
        self.type = TensorType(DType.of(array.dtype), array.shape)

    @classmethod
    def of(cls, data: npt.ArrayLike, *, copy: bool = True) -> PoolEntry:
        """The entry for `data`. Without `copy`, the caller promises never to change it."""
        given = np.asarray(data)
        dtype = DType.of(given.dtype)
        array = np.array(given, dtype.numpy, order="C", copy=copy or None).view()
        array.flags.writeable = False
        digest = hashlib.sha256(f"{dtype}{array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
        key = digest.hexdigest()
        return cls._live.setdefault(key, cls(key, array))

    def __reduce__(self) -> tuple[Callable[[Array], PoolEntry], tuple[Array]]:
        return PoolEntry.of, (self.array,)

    def __repr__(self) -> str:
        return f"PoolEntry({self.key[:12]})"
