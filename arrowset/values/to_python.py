"""Arrow columns as Python values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import pairwise, repeat
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from arrowset.values import arrays, types
from arrowset.values.arrays import Column, NDArray
from arrowset.values.images import decode_image
from arrowset.values.json_text import decode_json

Converter: TypeAlias = Callable[[Column], Any]

_SHARED_INTEGERS = 2**18  # Above the size of any common vocabulary.
_WORTH_SHARING = 20_000


def python_converter(kind: pa.DataType) -> Converter:
    """Return a function from a column of this type to a list of Python values."""
    convert = _converter(kind)

    def converted(column: Column) -> list[Any]:
        if type(column) is not pa.ChunkedArray:
            return convert(column)  # type: ignore[no-any-return]
        values: list[Any] = []
        for chunk in column.chunks:
            values += convert(chunk)
        return values

    return converted


def to_python(column: Column) -> list[Any]:
    return python_converter(column.type)(column)  # type: ignore[no-any-return]


def rows_of(names: Sequence[str], columns: Iterable[Iterable[Any]]) -> list[dict[str, Any]]:
    """Turn columns into one dict a row."""
    return list(map(dict, map(zip, repeat(names), zip(*columns))))


def _converter(kind: pa.DataType) -> Converter:
    if types.is_json(kind):
        return decode_json
    if (image := types.image_options(kind)) and image.get("decode"):
        return lambda array: [row and decode_image(row, image.get("mode")) for row in array.to_pylist()]
    if types.is_number(kind):
        return _around_nulls(lambda array: arrays.numbers(array).tolist())
    if types.is_list(kind):
        return _around_nulls(_list_converter(kind))
    if pa.types.is_struct(kind) and kind.num_fields:
        names, fields = kind.names, list(enumerate(_converter(child.type) for child in kind))
        return _around_nulls(lambda array: rows_of(names, [convert(array.field(at)) for at, convert in fields]))
    return lambda array: array.to_pylist()


def _around_nulls(convert: Converter) -> Converter:
    def converted(array: pa.Array) -> Any:
        values = convert(array)
        if (valid := arrays.validity(array)) is not None:
            for row in np.flatnonzero(~valid).tolist():
                values[row] = None
        return values

    return converted


def _list_converter(kind: pa.DataType) -> Converter:
    convert, size = _converter(kind.value_type), types.list_size(kind)
    numeric = types.is_number(kind.value_type)

    def converted(array: pa.Array) -> Any:
        offsets, values = arrays.list_parts(array)
        cuts = offsets.tolist()
        if numeric and not values.null_count:
            flat = _shared(arrays.numbers(values))
            if size:
                return flat.reshape(-1, size).tolist()
            return [flat[start:stop].tolist() for start, stop in pairwise(cuts)]
        items = convert(values)
        return [items[start:stop] for start, stop in pairwise(cuts)]

    return converted


@cache
def _integers(count: int) -> NDArray:
    return np.arange(count).astype(object)


def _shared(values: NDArray) -> NDArray:
    """Look token ids up among ready-made Python integers, which is twice as fast as making and freeing each."""
    if len(values) < _WORTH_SHARING or values.dtype.kind == "f" or values.itemsize == 1:
        return values
    highest = int(values.view(f"u{values.itemsize}").max())  # A negative number looks huge here.
    if highest >= min(_SHARED_INTEGERS, np.iinfo(values.dtype).max):
        return values
    return _integers(1 << max(highest, 4095).bit_length()).take(values.astype(np.intp))
