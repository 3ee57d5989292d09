"""Column groups side by side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from arrowset.errors import ArgumentError
from arrowset.values import types
from arrowset.values.arrays import Column, Ints
from arrowset.values.lazy import lazy
from arrowset.views.rows import Rows


class Zipped(Rows):
    """`places` gives each column's child, and its position there. No child is itself zipped."""

    def __init__(self, children: Sequence[Rows], schema: pa.Schema, places: Sequence[tuple[int, int]]) -> None:
        self.children, self.schema, self.places, self.num_rows = children, schema, places, children[0].num_rows

    def _in_order(self, parts: list[list[Column]]) -> list[Column]:
        return [parts[child][position] for child, position in self.places]

    def take(self, indices: Ints) -> list[Column]:
        return self._in_order([child.take(indices) for child in self.children])

    def slice(self, start: int, stop: int) -> list[Column]:
        return self._in_order([child.slice(start, stop) for child in self.children])

    def single(self, index: int) -> list[Column]:
        return self._in_order([child.single(index) for child in self.children])

    @lazy
    def _blank_row(self) -> dict[str, Any]:
        return dict.fromkeys(self.schema.names)

    def row(self, index: int) -> dict[str, Any]:
        row = self._blank_row.copy()
        for child in self.children:
            row |= child.row(index)
        return row

    def project(self, schema: pa.Schema, sources: Sequence[int | None]) -> Rows:
        wanted: dict[int, list[tuple[int, int | None]]] = {}
        for column, source in enumerate(sources):
            child, position = (0, None) if source is None else self.places[source]
            wanted.setdefault(child, []).append((column, position))
        if len(wanted) <= 1:
            child, pairs = wanted.popitem() if wanted else (0, [])
            return self.children[child].project(schema, [position for _, position in pairs])
        children = []
        places: dict[int, tuple[int, int]] = {}
        for number, (child, pairs) in enumerate(wanted.items()):
            fields = pa.schema([schema.field(column) for column, _ in pairs])
            children.append(self.children[child].project(fields, [position for _, position in pairs]))
            places |= {column: (number, position) for position, (column, _) in enumerate(pairs)}
        return Zipped(children, schema, [places[column] for column in range(len(schema))])

    def prefetch(self, indices: Ints) -> None:
        for child in self.children:
            child.prefetch(indices)

    def has_extremes(self, position: int) -> bool:
        child, within = self.places[position]
        return self.children[child].has_extremes(within)


def column_groups(rows: Rows) -> Sequence[Rows]:
    return rows.children if isinstance(rows, Zipped) else [rows]


def zipped(parts: Sequence[Rows], order: Sequence[str] | None = None) -> Rows:
    """Put the columns of all parts side by side, in the given order or else in theirs."""
    if len({part.num_rows for part in parts}) > 1:
        raise ArgumentError(f"Columns side by side need equal row counts, not {[part.num_rows for part in parts]}.")
    names = [name for part in parts for name in part.schema.names]
    types.require_distinct(names)
    children = [child for part in parts for child in column_groups(part) if len(child.schema)] or [parts[0]]
    place = {
        name: (at, position) for at, child in enumerate(children) for position, name in enumerate(child.schema.names)
    }
    places = [place[name] for name in (names if order is None else order)]
    schema = pa.schema([children[child].schema.field(position) for child, position in places])
    if len(children) == 1:
        return children[0].project(schema, [position for _, position in places])
    return Zipped(children, schema, places)
