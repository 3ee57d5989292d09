"""Python values to Arrow, with the type that keeps them unchanged.

`pa.array` alone would not do: it fills absent keys with nulls, cuts a datetime beside a date down to its day, and
turns True beside a float into 1.0.
"""

from __future__ import annotations

import datetime
import marshal
import math
import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import SchemaError, loaded_class
from arrowset.values import arrays, types
from arrowset.values.arrays import Mask, NDArray
from arrowset.values.cast import cast
from arrowset.values.images import encode_image, is_image_class
from arrowset.values.json_text import encode_json, require_text_keys
from arrowset.values.widen import widen

_NONE = type(None)
_MARSHALLED: dict[type, tuple[bytes, Any, Any]] = {
    int: (b"i", np.dtype("<i4"), np.int64),
    float: (b"g", np.dtype("<f8"), np.float64),
}


def infer(values: list[Any], in_object: bool = False, depth: int = 0) -> pa.Array:
    """Return `values` as an Arrow array of the narrowest type that holds them all."""
    if depth > types.MAX_DEPTH:
        raise SchemaError(types.TOO_DEEP)
    if (uniform := _uniform_numbers(values)) is not None:
        return uniform
    classes = set(map(type, values))
    if (not_a_time := loaded_class("pandas._libs.tslibs.nattype", "NaTType")) in classes:
        return infer([None if type(value) is not_a_time else value for value in values], in_object, depth)
    has_nulls = _NONE in classes
    classes.discard(_NONE)
    families = {_family(cls) for cls in classes}
    if not families:
        return pa.nulls(len(values))
    if len(families) > 1:
        return _mixed(values, in_object, depth)
    family = families.pop()
    if has_nulls:
        valid, present = without_nulls(values)
        return arrays.spread(infer(present, in_object, depth), valid)
    if family is list:
        offsets, items = flattened(values)
        return lists_of(offsets, infer(items, in_object, depth + 1))
    if family is dict:
        return _objects(values, depth)
    if family == "image":
        return pa.array([encode_image(value) for value in values], types.image_type())
    if family is np.ndarray:
        return _ndarrays(values if classes == {np.ndarray} else list(map(as_numpy, values)), in_object, depth)
    return _scalars(values, family, in_object)


def without_nulls(values: list[Any]) -> tuple[Mask, list[Any]]:
    return np.array([value is not None for value in values], np.bool_), [value for value in values if value is not None]


def flattened(lists: list[Any]) -> tuple[NDArray, list[Any]]:
    offsets = arrays.offsets_from(np.fromiter(map(len, lists), np.int64, len(lists)))
    return offsets, reduce(operator.iadd, lists, [])


def lists_of(offsets: NDArray, values: pa.Array, child: str = "item", size: int | None = None) -> pa.Array:
    kind = types.list_type(pa.field(child, values.type), size, large=offsets[-1] > arrays.MAX_OFFSET)
    return arrays.make_list(kind, offsets, values)


def is_array_class(cls: type) -> bool:
    return hasattr(cls, "__array__") and not issubclass(cls, np.generic)


def as_numpy(value: Any) -> NDArray:
    """Return a NumPy array, a torch tensor or the like as a NumPy array."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":  # Neither NumPy nor Arrow has this type; float32 holds it exactly.
            value = value.float()
    return np.asanyarray(value)  # type: ignore[no-any-return]


def from_ndarray(values: NDArray, in_object: bool = False, depth: int = 0) -> pa.Array:
    """Return an array whose first axis is the rows. Further axes make a tensor."""
    if values.dtype.names:
        fields = [from_ndarray(values[name], True, depth + 1) for name in values.dtype.names]
        return pa.StructArray.from_arrays(fields, values.dtype.names)
    flat = values.reshape(-1)
    if isinstance(flat, np.ma.MaskedArray) or flat.dtype.kind in "mM":
        result = pa.array(flat)
    elif flat.dtype.kind in "biuf":
        result = arrays.from_numpy(flat)
    else:
        result = infer(flat.tolist(), in_object, depth + values.ndim - 1)
    for axis in range(values.ndim - 1, 0, -1):
        kind = pa.list_(pa.field(types.TENSOR_AXIS, result.type), values.shape[axis])
        result = pa.Array.from_buffers(kind, math.prod(values.shape[:axis]), [None], children=[result])
    return result


def _uniform_numbers(values: list[Any]) -> pa.Array | None:
    """Convert a long list that holds only small ints, or only floats, in a third of the time of any other way.

    Marshal writes each as a one-byte type tag and a fixed-width value, so one pass both checks and converts.
    """
    if len(values) < 200 or (layout := _MARSHALLED.get(type(values[0]))) is None:
        return None
    tag, stored, wanted = layout
    try:
        data, stride = marshal.dumps(values, 2), stored.itemsize + 1
    except ValueError:
        return None
    if len(data) != 5 + stride * len(values) or data[5::stride].count(tag) != len(values):
        return None
    return arrays.from_numpy(np.ndarray(len(values), stored, data, 6, (stride,)).astype(wanted))


def _family(cls: type) -> Any:
    """Group the classes whose values can be converted together."""
    if issubclass(cls, np.generic) and not issubclass(cls, str | bytes):
        return cls
    for base in (bool, int, float, str, bytes, datetime.datetime, datetime.date):
        if issubclass(cls, base):
            return base
    if issubclass(cls, bytearray | memoryview):
        return bytes
    if issubclass(cls, list | tuple | range):
        return list
    if issubclass(cls, Mapping):
        return dict
    if is_image_class(cls):
        return "image"
    return np.ndarray if is_array_class(cls) else cls


def _scalars(values: list[Any], family: type, in_object: bool) -> pa.Array:
    if family is int:
        return _integers(values, in_object)
    if family in (bool, float) or issubclass(family, np.bool_ | np.integer | np.floating):
        return arrays.from_numpy(np.fromiter(values, family, len(values)))
    if family is str:
        return arrays.from_strings(values, pa.string())
    if family is bytes:
        return arrays.from_strings([bytes(value) for value in values], pa.binary())
    if issubclass(family, set | frozenset):
        raise SchemaError("a set has no order. Convert it to a list.")
    if family in (np.datetime64, np.timedelta64):
        return pa.array(np.array(values))  # In the finest of their units.
    if family is datetime.time and any(value.tzinfo for value in values):
        raise SchemaError("Arrow cannot store the time zone of a time of day.")
    if family is datetime.datetime:
        if len({value.tzinfo is None for value in values}) > 1:
            raise SchemaError("datetimes with a time zone and without one cannot share a column.")
        result = pa.array(values)
        finer = any(getattr(value, "nanosecond", 0) > 0 for value in values)
        return pa.array(values, pa.timestamp("ns", result.type.tz)) if finer else result
    if issubclass(family, datetime.timedelta) and any(getattr(value, "nanoseconds", 0) > 0 for value in values):
        return pa.array(values, pa.duration("ns"))
    return pa.array(values)


def _integers(values: list[Any], in_object: bool) -> pa.Array:
    try:
        return arrays.from_numpy(np.fromiter(values, np.int64, len(values)))
    except OverflowError:
        if min(values) >= 0 and max(values) < 2**64:
            return arrays.from_numpy(np.fromiter(values, np.uint64, len(values)))
    if in_object:
        return encode_json(values)
    raise SchemaError("the integers do not fit 64 bits. Store them as strings, decimals or Json.")


def _objects(values: list[Any], depth: int) -> pa.Array:
    keys = values[0].keys()
    if not keys or any(value.keys() != keys for value in values):
        return encode_json(values)
    require_text_keys(keys)
    fields = [infer([value[key] for value in values], True, depth + 1) for key in keys]
    return pa.StructArray.from_arrays(fields, list(keys))


def _ndarrays(values: list[NDArray], in_object: bool, depth: int) -> pa.Array:
    if any(
        len(set(map(aspect, values))) > 1
        for aspect in (operator.attrgetter("dtype"), operator.attrgetter("ndim"), type)
    ):
        return _merged(values, [(value.dtype, value.ndim, type(value)) for value in values], in_object, depth)
    join = np.ma.concatenate if isinstance(values[0], np.ma.MaskedArray) else np.concatenate
    if values[0].ndim == 0:
        return from_ndarray(join([value.reshape(1) for value in values]), in_object, depth)
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    if values[0].ndim == 1 or len({value.shape[1:] for value in values}) == 1:
        items = from_ndarray(join(values), in_object, depth + 1)
    else:
        return _merged(values, [value.shape[1:] for value in values], in_object, depth)
    size = int(lengths[0]) if (lengths == lengths[0]).all() and values[0].dtype.kind != "O" else None
    tensor = values[0].dtype.kind != "O" and (size is not None or values[0].ndim > 1)
    return lists_of(arrays.offsets_from(lengths), items, types.TENSOR_AXIS if tensor else "item", size)


def _mixed(values: list[Any], in_object: bool, depth: int) -> pa.Array:
    families = {cls: _family(cls) for cls in set(map(type, values))}
    return _merged(values, [families[type(value)] for value in values], in_object, depth)


def _merged(values: list[Any], keys: list[Any], in_object: bool, depth: int) -> pa.Array:
    """Convert the values of each key by themselves, then widen the results to one type."""
    numbered: dict[Any, int] = {}
    found = arrays.groups(np.array([numbered.setdefault(key, len(numbered)) for key in keys]))
    parts = [infer([values[row] for row in rows.tolist()], in_object, depth) for _, rows in found]
    kind = reduce(lambda a, b: widen(a, b, in_object), (pa.field("", part.type) for part in parts)).type
    if types.is_json(kind):
        return encode_json(values)
    try:
        parts = [cast(part, kind) for part in parts]
    except pa.ArrowInvalid:
        if not in_object:
            raise
        return encode_json(values)
    return arrays.whole(arrays.scatter(parts, [rows for _, rows in found], kind))
