"""Arrow columns as Python values."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from arrowset.values import arrays, types
from arrowset.values.arrays import Column
from arrowset.values.images import decode_image
from arrowset.values.json_text import decode_json

Converter: TypeAlias = Callable[[Column], Any]

_ARROW_IS_QUICK = (
    pa.cpp_version_info.major >= 27
)  # In older ones, `to_pylist` goes through a Python object for each value.
_LONG_LIST = 32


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


@contextmanager
def collector_paused() -> Iterator[None]:
    """Making many lists and dicts sets the garbage collector off again and again, though none of them is garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def to_python(column: Column) -> list[Any]:
    return python_converter(column.type)(column)  # type: ignore[no-any-return]


def rows_of(names: Sequence[str], columns: Iterable[Iterable[Any]]) -> list[dict[str, Any]]:
    """Turn columns into one dict a row."""
    rows: list[dict[str, Any]] = []
    for name, column in zip(names, columns):  # A column at a time is twice as fast as `dict(zip(...))` for each row.
        if not rows:
            rows = [{name: value} for value in column]
        else:
            for row, value in zip(rows, column, strict=True):
                row[name] = value
    return rows


def _converter(kind: pa.DataType) -> Converter:
    if types.is_json(kind):
        return decode_json
    if (image := types.image_options(kind)) and image.get("decode"):
        return lambda array: [row and decode_image(row, image.get("mode")) for row in array.to_pylist()]
    if (
        _ARROW_IS_QUICK
        and not types.is_list(kind)
        and not types.needs_decoding(pa.field("", kind))
        and kind != pa.float16()
    ):
        return lambda array: array.to_pylist()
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
    numeric, is_plain = types.is_number(kind.value_type), _ARROW_IS_QUICK and not types.needs_decoding(kind.value_field)

    def converted(array: pa.Array) -> Any:
        offsets, values = arrays.list_parts(array)
        is_long = numeric and not values.null_count and len(values) > _LONG_LIST * len(array)
        if is_plain and not is_long:
            return array.to_pylist()
        cuts = offsets.tolist()
        if is_long:
            flat = arrays.numbers(values)
            if size:
                return flat.reshape(-1, size).tolist()
            return [flat[start:stop].tolist() for start, stop in pairwise(cuts)]
        items = convert(values)
        return [items[start:stop] for start, stop in pairwise(cuts)]

    return converted
