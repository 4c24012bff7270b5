"""Converters of the operators that look values up, and of ZipMap, which names scores."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.arith import size_of
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.building.strings import string_table
from ferrule.frontend.onnx.building.tensors import Ints, unsqueezed
from ferrule.frontend.onnx.converters.ml.scores import ML, Floats, Strings, class_labels
from ferrule.ir import Array, Expr, cast, constant, f32, i64, where
from ferrule.ir import elementwise as ew
from ferrule.ops.checks import Checked
from ferrule.ops.indexing import Gather
from ferrule.ops.random import SearchSorted

_UNUSED = "_Unused"


@converter("CategoryMapper", domain=ML)
def category_mapper(
    x: Expr,
    *,
    cats_strings: Strings,
    cats_int64s: Ints,
    default_int64: int = -1,
    default_string: str = _UNUSED,
) -> Expr:
    """It takes integers to strings, or strings to integers."""
    names, numbers = np.array(cats_strings, object), np.array(cats_int64s, np.int64)
    if x.dtype is i64:
        return _mapped(x, numbers, names, default_string)
    return _mapped(x, names, numbers, default_int64)


@converter("LabelEncoder", domain=ML)
def label_encoder_1(
    x: Expr, *, classes_strings: Strings, default_int64: int = -1, default_string: str = _UNUSED
) -> Expr:
    return category_mapper(
        x,
        cats_strings=classes_strings,
        cats_int64s=tuple(range(len(classes_strings))),
        default_int64=default_int64,
        default_string=default_string,
    )


@converter("LabelEncoder", since=2, domain=ML)
def label_encoder(
    x: Expr,
    *,
    keys_floats: Floats | None = None,
    keys_int64s: Ints | None = None,
    keys_strings: Strings | None = None,
    keys_tensor: Array | None = None,
    values_floats: Floats | None = None,
    values_int64s: Ints | None = None,
    values_strings: Strings | None = None,
    values_tensor: Array | None = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = _UNUSED,
    default_tensor: Array | None = None,
) -> Expr:
    keys = _only("keys", keys_floats, keys_int64s, keys_strings, keys_tensor)
    values = _only("values", values_floats, values_int64s, values_strings, values_tensor)
    if default_tensor is not None:
        if default_tensor.size != 1 or default_tensor.dtype != values.dtype:
            raise ModelError("default_tensor must be one value of the same type as the others")
        return _mapped(x, keys, values, default_tensor.item())
    defaults = {"f": default_float, "O": default_string}
    return _mapped(x, keys, values, defaults.get(values.dtype.kind, default_int64))


@converter("OneHotEncoder", domain=ML)
def one_hot_encoder(
    x: Expr, *, cats_int64s: Ints = (), cats_strings: Strings = (), zeros: int = 1
) -> Expr:
    if bool(cats_int64s) == bool(cats_strings):
        raise ModelError("expected categories that are either integers or strings")
    categories = class_labels(cats_int64s, cats_strings)
    x = unsqueezed(x, -1)
    is_match = ew.equal(cast(x, categories.dtype), categories)
    # A missing value would be cast to 0, which may be a category.
    hot = cast(is_match & ew.equal(x, x) if x.dtype.is_float else is_match, f32)
    if zeros:
        return hot
    is_known = ops.reduce(hot, ops.Reducer.MAX, [-1]) > 0
    return Checked("a value is not one of the categories that the model knows")(hot, is_known)


@converter("ZipMap", domain=ML)
def zip_map(x: Expr, *, classlabels_int64s: Ints = (), classlabels_strings: Strings = ()) -> Expr:
    """It stays a matrix. The runtime pairs each row with the labels, which the module keeps."""
    labels = class_labels(classlabels_int64s, classlabels_strings)
    if x.rank not in (1, 2) or x.dtype is not f32:
        raise ModelError("expected a row of float scores, or a matrix of them")
    return ops.reshape(x, (x.shape[0] if x.rank == 2 else 1, *labels.shape))


def _only(
    role: str, floats: Floats | None, ints: Ints | None, names: Strings | None, tensor: Array | None
) -> Array:
    forms = ((floats, np.float32), (ints, np.int64), (names, object), (tensor, None))
    given = [np.array(data, dtype).reshape(-1) for data, dtype in forms if data is not None]
    if len(given) != 1:
        raise ModelError(f"expected exactly one attribute of {role}, got {len(given)}")
    return given[0]


def _mapped(x: Expr, keys: Array, values: Array, default: object) -> Expr:
    """The value of the last key that equals each element. A NaN key stands for every NaN."""
    if len(keys) != len(values):
        raise ModelError(f"it has {len(keys)} keys, but {len(values)} values")
    table = string_table()
    keys = table.numeric(keys)
    if keys.dtype != x.dtype.numpy:
        raise ModelError("its keys and its input must be of one type")
    values = table.numeric(np.append(values, np.array(default, values.dtype)))
    # NaN sorts last, and a search never gets past it.
    order = np.argsort(keys, kind="stable")
    row = ops.reshape(x, (1, size_of(x.shape)))
    count = ops.reshape(SearchSorted()(constant(keys[order][None]), row), x.shape)
    # With a count of 0 there is no candidate, and the value is the default whatever the key.
    candidate = Gather(0)(constant(np.append(np.zeros(1, keys.dtype), keys[order])), count)
    found = where(ew.equal(candidate, x), count, 0)
    if np.isnan(keys).any():
        found = where(ew.isnan(x), len(keys), found)
    return Gather(0)(constant(values[np.append(-1, order)]), found)
