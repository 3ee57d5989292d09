"""Verbs that look at values: sort, unique and drop_duplicates. Each reads only the columns that it is given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import ArgumentError, ArgumentTypeError, one_of
from arrowset.values import arrays, types
from arrowset.values.arrays import Ints
from arrowset.values.to_python import python_converter
from arrowset.views.identity import row_hashes
from arrowset.views.indexed import Indexed, indexed
from arrowset.views.indexes import from_array
from arrowset.views.rows import SCAN_BYTES, Rows, only, read, scan

_PROBE = 2**11


def sorted_by(rows: Rows, names: Sequence[str], reverse: bool | Sequence[bool], null_placement: str) -> Rows:
    """A stable sort. The key columns are held in memory."""
    import pyarrow.compute as pc

    one_of("null_placement", null_placement, ("at_end", "at_start"))
    flags = [reverse] * len(names) if isinstance(reverse, bool) else list(reverse)
    if len(flags) != len(names) or not names:
        raise ArgumentError(f"sort got {len(names)} columns and {len(flags)} values for reverse.")
    keys, columns, order = only(rows, names), [], []
    for field, column, descending in zip(keys.schema, read(keys, range(rows.num_rows)), flags):
        if field.type.num_fields or types.is_extension(field.type):
            raise ArgumentTypeError(f"Column {field.name!r} has the type {field.type}, which has no order.")
        if column.null_count and null_placement == "at_start":
            columns.append(column.is_valid())
            order.append("ascending")
        columns.append(column.cast(pa.float32()) if field.type == pa.float16() else column)
        order.append("descending" if descending else "ascending")
    table = pa.Table.from_arrays(columns, [f"key{position}" for position in range(len(columns))])
    if table.nbytes < arrays.MAX_OFFSET:
        table = table.combine_chunks()  # Arrow sorts one array several times faster than many.
    result = pc.sort_indices(table, sort_keys=list(zip(table.column_names, order)))
    return indexed(rows, from_array(arrays.numbers(result).view(np.int64), rows.num_rows, is_complete=True))


def unique_values(rows: Rows, name: str) -> list[Any]:
    """The distinct values of a column, in order of first appearance."""
    column = only(rows, name)
    kind = column.schema.field(0).type
    if kind.num_fields or types.is_extension(kind) or kind == pa.float16():
        return python_converter(kind)(read(column, first_occurrences(column))[0])  # type: ignore[no-any-return]
    return python_converter(kind)(_distinct(column))  # type: ignore[no-any-return]


def _distinct(column: Rows) -> pa.Array:
    if isinstance(column, Indexed) and column.index.is_complete and column.num_rows > _PROBE:
        # Reading the base in order is quicker, and the first rows of a shuffle usually show every label already.
        early = column.slice(0, _PROBE)[0].unique()
        if len(early) < _PROBE // 8 and len(early) == len(_distinct(column.base)):
            return early
    found = [table.column(0).unique() for _, table in scan(column)]
    return found[0] if len(found) == 1 else pa.chunked_array(found, column.schema.field(0).type).unique()


def _hashes(keys: Rows) -> Ints:
    result = np.empty(keys.num_rows, np.int64)
    for start, table in scan(keys, budget=SCAN_BYTES // 4):
        result[start : start + len(table)] = row_hashes(
            pa.StructArray.from_arrays(list(map(arrays.whole, table.columns)), table.column_names)
        )
    return result


def first_of_equals(keys: Rows) -> Ints:
    """For each row, the first row with the same values. Hashes find candidates; the values decide."""
    hashes = _hashes(keys)
    order = np.argsort(hashes)
    hashes = hashes[order]
    starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1])) if len(order) else order
    first = np.empty_like(order)
    first[order] = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(order)))
    later = np.flatnonzero(first != np.arange(len(first)))
    collided: dict[str, int] = {}
    step = max(1, int(SCAN_BYTES / max(keys.row_bytes, 16)))
    for candidates in (later[at : at + step] for at in range(0, len(later), step)):
        ours, theirs = keys.take(candidates), keys.take(first[candidates])
        if not all(
            pa.chunked_array(arrays.chunks(a)).equals(pa.chunked_array(arrays.chunks(b))) for a, b in zip(ours, theirs)
        ):
            # Either a NaN, which equals nothing, or two values with one hash.
            texts = [map(repr, zip(*[column.to_pylist() for column in side])) for side in (ours, theirs)]
            for row, text, other in zip(candidates.tolist(), *texts):
                if text != other:
                    first[row] = collided.setdefault(text, row)
    return first


def first_occurrences(keys: Rows) -> Ints:
    return np.flatnonzero(first_of_equals(keys) == np.arange(keys.num_rows))


def without_duplicates(rows: Rows, names: Sequence[str]) -> Rows:
    if not names:
        raise ArgumentError("drop_duplicates needs at least one column.")
    return indexed(rows, from_array(first_occurrences(only(rows, names)), rows.num_rows))
