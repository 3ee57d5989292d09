"""Rows end to end. Stored rows merge into one leaf, so that a batch is still one gather."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, groupby

import numpy as np
import pyarrow as pa

from arrowset.errors import SchemaError
from arrowset.values import arrays
from arrowset.values.arrays import Column, Ints
from arrowset.values.cast import cast_column
from arrowset.values.widen import widen_schemas
from arrowset.views.indexed import Indexed
from arrowset.views.indexes import Index, Joined, Range
from arrowset.views.rows import Rows, only, scan
from arrowset.views.stored import Stored
from arrowset.views.zipped import Zipped, zipped


class Concatenated(Rows):
    """Parts that cannot merge, such as packed rows after stored ones."""

    def __init__(self, children: Sequence[Rows]) -> None:
        self.children, self.schema = children, children[0].schema
        self.starts = arrays.offsets_from(np.array([child.num_rows for child in children]))
        self.num_rows = int(self.starts[-1])

    def _split(self, indices: Ints) -> list[tuple[Rows, Ints, Ints]]:
        found = arrays.groups(self.starts.searchsorted(indices, "right") - 1)
        return [(self.children[child], indices[places] - self.starts[child], places) for child, places in found]

    def take(self, indices: Ints) -> list[Column]:
        split = self._split(indices)
        parts, places = zip(*[child.take(within) for child, within, _ in split]), [at for _, _, at in split]
        return [arrays.scatter(part, places, field.type) for part, field in zip(parts, self.schema)]

    def slice(self, start: int, stop: int) -> list[Column]:
        parts = [self.children[at].slice(*run) for at, *run in arrays.cut_at(self.starts.data, start, stop)]
        return arrays.chain_each(parts, self.schema)

    def project(self, schema: pa.Schema, sources: Sequence[int | None]) -> Rows:
        return Concatenated([child.project(schema, sources) for child in self.children])

    def prefetch(self, indices: Ints) -> None:
        for child, within, _ in self._split(indices):
            child.prefetch(within)

    @property
    def row_bytes(self) -> float:
        return max(child.row_bytes for child in self.children)


def concatenated(parts: Sequence[Rows]) -> Rows:
    """Put parts end to end. Types widen where that is exact, and a column that a part lacks is null there."""
    starts = [0, *accumulate(part.num_rows for part in parts)]
    schema = common_schema(parts, starts)
    return end_to_end([widened(part, schema, start) for part, start in zip(parts, starts)], schema)


def common_schema(parts: Sequence[Rows], starts: Sequence[int]) -> pa.Schema:
    """Return the schema that holds all parts, or name the first row that does not fit those before it."""
    try:
        return widen_schemas(part.schema for part in parts)
    except SchemaError:
        schema = parts[0].schema
    for part, start in zip(parts, starts):
        try:
            schema = widen_schemas([schema, part.schema])
        except SchemaError as error:
            found = ((at, arrays.first_value(table.column(0))) for at, table in scan(only(part, error.column or "")))
            raise error.shifted(start + next((at + row for at, row in found if row is not None), 0)) from None
    return schema


def widened(rows: Rows, schema: pa.Schema, first_row: int = 0) -> Rows:
    """Return `rows` with the columns and types of a schema that is at least as wide."""
    if rows.schema is schema or rows.schema.equals(schema, check_metadata=True):
        return rows
    for position, field in enumerate(rows.schema):
        wider = schema.field(field.name)
        if field.type != wider.type and rows.has_extremes(position):
            require_castable(only(rows, field.name), wider, first_row)
    found = map(rows.schema.get_field_index, schema.names)
    return rows.project(schema, [None if position < 0 else position for position in found])


def require_castable(column: Rows, field: pa.Field, first_row: int = 0) -> None:
    """Read a column, and raise if any value would change on becoming `field`."""
    for start, table in scan(column):
        try:
            cast_column(table.column(0), field)
        except SchemaError as error:
            raise error.shifted(first_row + start) from None


def end_to_end(parts: Sequence[Rows], schema: pa.Schema) -> Rows:
    """Concatenate parts that all have `schema`."""
    parts = [part for part in parts if part.num_rows]
    if len(parts) <= 1:
        return parts[0] if parts else Stored.of([], schema)
    if zips := [part for part in parts if isinstance(part, Zipped)]:
        together: dict[tuple[int, ...], list[str]] = {}
        for column, name in enumerate(schema.names):
            together.setdefault(tuple(part.places[column][0] for part in zips), []).append(name)
        groups = [[only(part, names) for part in parts] for names in together.values()]
        return zipped([end_to_end(group, group[0].schema) for group in groups], schema.names)
    if any(isinstance(part, Indexed) for part in parts):
        return _with_one_index(parts, schema)
    flat = [child for part in parts for child in (part.children if isinstance(part, Concatenated) else [part])]
    merged: list[Rows] = []
    for is_stored, run in groupby(flat, lambda part: isinstance(part, Stored)):
        if is_stored:
            merged.append(
                Stored.of([source for part in run if isinstance(part, Stored) for source in part.sources], schema)
            )
        else:
            merged += run
    return merged[0] if len(merged) == 1 else Concatenated(merged)


def _with_one_index(parts: Sequence[Rows], schema: pa.Schema) -> Rows:
    bases: dict[int, tuple[Rows, int]] = {}
    pieces: list[Index] = []
    shifts: list[int] = []
    complete, total = set(), 0
    for part in parts:
        base, index = (
            (part.base, part.index) if isinstance(part, Indexed) else (part, Range(range(part.num_rows), part.num_rows))
        )
        if id(base) not in bases:
            bases[id(base)], total = (base, total), total + base.num_rows
        if index.is_complete:
            complete.add(id(base))
        inner = zip(index.pieces, index.shifts) if isinstance(index, Joined) else [(index, 0)]
        for piece, shift in inner:
            pieces.append(piece)
            shifts.append(bases[id(base)][1] + shift)
    joined = Joined(pieces, shifts, len(complete) == len(bases))
    return Indexed(end_to_end([base for base, _ in bases.values()], schema), joined)
