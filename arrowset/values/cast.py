"""Change an Arrow array's type without changing its values."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import SchemaError
from arrowset.values import arrays, types
from arrowset.values.arrays import Column
from arrowset.values.json_text import encode_json
from arrowset.values.to_python import to_python

_FAILURES = (SchemaError, pa.ArrowException, OverflowError, UnicodeError)


def naming_the_row(name: str, values: Any, convert: Callable[[Any], Any]) -> Any:
    """Return `convert(values)`. If that fails, name the column and the first row that it fails at."""

    def failure(count: int) -> Exception | None:
        try:
            convert(values[:count])
        except _FAILURES as error:
            return error
        return None

    try:
        return convert(values)
    except MemoryError:
        raise
    except _FAILURES as error:
        row = bisect_left(range(1, len(values)), True, key=lambda count: failure(count) is not None)
        first = failure(row + 1) or error
        raise SchemaError(first.reason if isinstance(first, SchemaError) else f"{first}.", name, row) from None


def cast_column(column: Column, field: pa.Field) -> Column:
    """Return `column` with the type of `field`. Floats may round to a narrower float; nothing else may change."""
    if column.type == field.type:
        return column

    def convert(values: Column) -> Column:
        return arrays.chain([cast(chunk, field.type) for chunk in arrays.chunks(values)], field.type)

    return naming_the_row(field.name, column, convert)


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return `table` with the columns and types of `schema`. A column that it lacks is null."""
    if table.schema.equals(schema, check_metadata=True):
        return table
    present = dict(zip(table.column_names, table.columns))
    columns = [
        cast_column(present[field.name], field) if field.name in present else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return arrays.table_of(columns, schema)


def cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    source = array.type
    if source == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if (decoded := _decoded(array)) is not None:
        return cast(decoded, kind)
    if types.is_json(kind):
        return encode_json(to_python(array))
    if types.is_extension(source):
        return cast(array.storage, kind)
    if types.is_extension(kind):
        return pa.ExtensionArray.from_storage(kind, cast(array, kind.storage_type))
    if types.is_list(source) and types.is_list(kind):
        return _cast_lists(array, kind)
    if pa.types.is_struct(source) and pa.types.is_struct(kind):
        return _cast_structs(array, kind)
    result = array.cast(kind)
    _require_same_values(array, result)
    return result


def _require_same_values(array: pa.Array, result: pa.Array) -> None:
    """Arrow's safe cast still rounds decimals, drops the time of day, overflows floats, and makes 2 true."""
    source, kind = array.type, result.type
    if pa.types.is_floating(kind) and (types.is_text(source) or pa.types.is_floating(source)):
        infinite = array.filter(arrays.from_numpy(np.isinf(arrays.numbers(result)))).drop_null()
        if any("inf" not in str(value).lower() for value in infinite.to_pylist()):
            raise SchemaError(f"the value is too large for {kind}.")
    elif not (
        types.is_bytes(source) or types.is_bytes(kind) or (pa.types.is_integer(source) and pa.types.is_integer(kind))
    ):
        try:
            is_same = result.cast(source, safe=False).equals(array)
        except pa.ArrowNotImplementedError:
            is_same = not pa.types.is_temporal(source)
        if not is_same:
            raise SchemaError(f"the value would change as {kind}.")


def _decoded(array: pa.Array) -> pa.Array | None:
    if pa.types.is_dictionary(array.type):
        return cast(array.dictionary, types.plain_type(array.type)).take(array.indices)
    if pa.types.is_run_end_encoded(array.type):
        rows = np.arange(array.offset, array.offset + len(array))
        runs = arrays.numbers(array.run_ends).searchsorted(rows, "right")
        return cast(array.values, types.plain_type(array.type)).take(arrays.from_numpy(runs))
    if pa.types.is_list_view(array.type) or pa.types.is_large_list_view(array.type):
        valid, sizes = arrays.validity(array), arrays.numbers(array.sizes)
        offsets = arrays.offsets_from(sizes if valid is None else sizes * valid)
        return arrays.make_list(pa.large_list(array.type.value_field), offsets, array.flatten(), valid)
    return None


def _cast_lists(array: pa.Array, kind: pa.DataType) -> pa.Array:
    valid, size = arrays.validity(array), types.list_size(kind)
    if valid is not None and (size is not None or types.list_size(array.type) is not None):
        return arrays.spread(_cast_lists(array.filter(arrays.from_numpy(valid)), kind), valid)
    offsets, values = arrays.list_parts(array)
    if size is not None and len(wrong := np.setdiff1d(np.diff(offsets), [size])):
        raise SchemaError(f"a list of {wrong[0]} items does not fit a length of {size}.")
    return arrays.make_list(kind, offsets, cast(values, kind.value_type), valid)


def _cast_structs(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if lost := set(array.type.names) - set(kind.names):
        raise SchemaError(f"the keys {sorted(lost)} are not in {kind}.")
    present = dict(zip(array.type.names, array.flatten()))
    fields = [cast(present.get(child.name, pa.nulls(len(array))), child.type) for child in kind]
    return arrays.make_struct(kind, len(array), fields, arrays.validity(array))
