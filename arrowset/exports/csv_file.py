"""CSV out. Text is quoted, a null is an empty cell, and nested values are JSON."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from arrowset.errors import one_of
from arrowset.exports.json_file import as_text, stored_values
from arrowset.pipeline.options import only_tuning
from arrowset.pipeline.progress import announce
from arrowset.values import arrays, formulas, types


def write(
    schema: pa.Schema,
    tables: Iterable[pa.Table],
    sink: Any,
    *,
    sep: str = ",",
    header: bool = True,
    index: bool = False,
    escape_formulas: bool = True,
    **others: Any,
) -> None:
    only_tuning("to_csv", others)
    one_of("index", index, (False,))
    escaped = 0

    def emit(columns: list[pa.Array]) -> None:
        nonlocal escaped
        if escape_formulas:
            pairs = [formulas.escaped(column) if types.is_text(column.type) else (column, 0) for column in columns]
            columns, escaped = [column for column, _ in pairs], escaped + sum(count for _, count in pairs)
        if len(columns) == 1 and columns[0].null_count:  # An empty line would be taken for no row at all.
            columns = [pc.fill_null(columns[0].cast(pa.large_string()), "")]
        buffer, table = pa.BufferOutputStream(), pa.Table.from_arrays(columns, schema.names)
        csv.write_csv(table, buffer, csv.WriteOptions(include_header=False, delimiter=sep))
        sink.write(buffer.getvalue())

    if header:
        emit([arrays.from_strings([name], pa.string()) for name in schema.names])
    for table in tables:
        emit([_cells(field, arrays.whole(column)) for field, column in zip(schema, table.columns)])
    if escaped:
        announce(
            f"{escaped:,} cells got a leading ' so that spreadsheets do not run them as formulas. load_dataset removes "
            "it again. Pass escape_formulas=False to write them as they are."
        )


def _cells(field: pa.Field, column: pa.Array) -> pa.Array:
    kind = field.type
    if types.is_json(kind):
        return column.storage
    if pa.types.is_floating(kind):
        return column.cast(pa.float64())  # The shortest text for a float32 would read back as another float64.
    is_binary = (types.is_bytes(kind) and not types.is_text(kind)) or pa.types.is_fixed_size_binary(kind)
    if not (kind.num_fields or is_binary or types.is_extension(kind) or pa.types.is_duration(kind)):
        return column
    encode = (
        json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=as_text).encode
        if kind.num_fields
        else as_text
    )
    return pa.array(
        [None if value is None else encode(value) for value in stored_values(field, column)], pa.large_string()
    )
