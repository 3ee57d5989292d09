"""The one small protocol under `Dataset`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.store.files import File
from arrowset.store.folder import Folder
from arrowset.values import arrays, types
from arrowset.values.arrays import Column, Ints
from arrowset.values.cast import cast_column
from arrowset.values.lazy import lazy
from arrowset.values.to_python import Converter, python_converter

SCAN_BYTES = 16 * 2**20


class Rows(ABC):
    """Rows of one schema. Callers pass at least one row, and only indices that are in range."""

    schema: pa.Schema
    num_rows: int
    children: Sequence[Rows] = ()

    @abstractmethod
    def take(self, indices: Ints) -> list[Column]:
        """Return each column's values at `indices`."""

    def slice(self, start: int, stop: int) -> list[Column]:
        return self.take(np.arange(start, stop))

    def single(self, index: int) -> list[Column]:
        """Return one row's columns."""
        return self.take(np.array([index]))

    def row(self, index: int) -> dict[str, Any]:
        """Return one row as Python values."""
        columns = self.single(index)
        return {name: convert(column)[0] for (name, convert), column in zip(self._converters, columns)}

    def project(self, schema: pa.Schema, sources: Sequence[int | None]) -> Rows:
        """Return these rows with other columns: each field of `schema` from the one at that position, or null.

        This selects, reorders, renames and widens.
        """
        return Projected(self, schema, sources)

    def lengths(self, indices: Ints) -> Ints:
        """Return the length of these rows' lists in the only column. A null has none."""
        return np.concatenate([arrays.list_lengths(chunk) for chunk in arrays.chunks(self.take(indices)[0])])

    def windows(self, indices: Ints, starts: Ints, counts: Ints) -> pa.Array:
        """Return `counts` items from `starts` on of these rows' lists in the only column, end to end."""
        offsets, values = arrays.list_parts(arrays.storage(arrays.whole(self.take(indices)[0])))
        return values.take(arrays.from_numpy(arrays.expand(offsets[:-1] + starts, counts)))

    def prefetch(self, indices: Ints) -> None:  # noqa: B027
        """Start to bring in rows that will be read soon."""

    def files(self) -> Iterator[tuple[Folder, File]]:
        """Yield the shards and index tables behind these rows."""
        for child in self.children:
            yield from child.files()

    def leaves(self) -> Iterator[Rows]:
        for child in self.children:
            yield from child.leaves()

    def has_extremes(self, position: int) -> bool:
        """Whether widening this column could change a value. False is certain."""
        return True

    @property
    def row_bytes(self) -> float:
        """About how large a row is, or more."""
        return sum(child.row_bytes for child in self.children)

    @property
    def has_quick_rows(self) -> bool:
        """Whether `row` reads straight from local shards, with no gather."""
        return type(self).row is not Rows.row and all(child.has_quick_rows for child in self.children)

    @lazy
    def _converters(self) -> list[tuple[str, Converter]]:
        return [(field.name, python_converter(field.type)) for field in self.schema]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


class Projected(Rows):
    """Other columns over rows that cannot change theirs at the source."""

    def __init__(self, base: Rows, schema: pa.Schema, sources: Sequence[int | None]) -> None:
        self.base, self.children, self.schema, self.sources, self.num_rows = (
            base,
            [base],
            schema,
            sources,
            base.num_rows,
        )

    def take(self, indices: Ints) -> list[Column]:
        columns = self.base.take(indices)
        return [
            pa.nulls(len(indices), field.type) if source is None else cast_column(columns[source], field)
            for field, source in zip(self.schema, self.sources)
        ]

    def project(self, schema: pa.Schema, sources: Sequence[int | None]) -> Rows:
        return Projected(self.base, schema, picked(self.sources, sources))

    def prefetch(self, indices: Ints) -> None:
        self.base.prefetch(indices)


def picked(values: Sequence[Any], sources: Sequence[int | None]) -> tuple[Any, ...]:
    return tuple(None if source is None else values[source] for source in sources)


def only(rows: Rows, names: str | Sequence[str]) -> Rows:
    """Return the named columns, in that order."""
    sources = types.positions(rows.schema, names)
    if sources == list(range(len(rows.schema))):
        return rows
    return rows.project(pa.schema([rows.schema.field(source) for source in sources]), sources)


def read(rows: Rows, selection: Ints | range) -> list[Column]:
    """Return the columns of any rows, or of none."""
    if not len(selection):
        return [pa.nulls(0, field.type) for field in rows.schema]
    if not isinstance(selection, range):
        return rows.take(selection)
    if selection.step == 1:
        return rows.slice(selection.start, selection.stop)
    return rows.take(np.arange(selection.start, selection.stop, selection.step))


def scan(
    rows: Rows, start: int = 0, stop: int | None = None, budget: int = SCAN_BYTES
) -> Iterator[tuple[int, pa.Table]]:
    """Yield the rows in order, as tables of about `budget` bytes, each with the number of its first row."""
    stop = rows.num_rows if stop is None else stop
    count = max(1, int(budget / max(rows.row_bytes, 16)))
    while start < stop:
        table = arrays.table_of(rows.slice(start, min(start + count, stop)), rows.schema)
        yield start, table
        start += count
        if start < stop:
            count = max(1, min(4 * count, count * budget // max(table.nbytes, 16 * count)))
