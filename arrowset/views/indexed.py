"""Rows of a base, chosen and ordered by an index."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from arrowset.errors import ArgumentError, whole_number
from arrowset.store.files import File
from arrowset.store.folder import Folder
from arrowset.values import arrays
from arrowset.values.arrays import Column, Ints
from arrowset.views.indexes import Index, Range, composed
from arrowset.views.rows import Rows
from arrowset.views.stored import Stored
from arrowset.views.zipped import Zipped


class Indexed(Rows):
    def __init__(self, base: Rows, index: Index) -> None:
        self.base, self.children, self.index, self.schema, self.num_rows = (
            base,
            [base],
            index,
            base.schema,
            index.length,
        )

    @property
    def run(self) -> range | None:
        """The base's rows, if they are consecutive."""
        return self.index.rows if isinstance(self.index, Range) and self.index.rows.step == 1 else None

    def take(self, indices: Ints) -> list[Column]:
        return self.base.take(self.index.take(indices))

    def slice(self, start: int, stop: int) -> list[Column]:
        if (runs := self.index.runs(start, stop)) is None:
            return self.base.take(self.index.slice(start, stop))
        return arrays.chain_each([self.base.slice(run.start, run.stop) for run in runs], self.schema)

    def single(self, index: int) -> list[Column]:
        return self.base.single(self.index.at(index))

    def row(self, index: int) -> dict[str, Any]:
        return self.base.row(self.index.at(index))

    def project(self, schema: pa.Schema, sources: Sequence[int | None]) -> Rows:
        return Indexed(self.base.project(schema, sources), self.index)

    def lengths(self, indices: Ints) -> Ints:
        return self.base.lengths(self.index.take(indices))

    def windows(self, indices: Ints, starts: Ints, counts: Ints) -> pa.Array:
        return self.base.windows(self.index.take(indices), starts, counts)

    def prefetch(self, indices: Ints) -> None:
        self.base.prefetch(self.index.take(indices))

    def files(self) -> Iterator[tuple[Folder, File]]:
        yield from self.base.files()
        yield from self.index.files()

    def has_extremes(self, position: int) -> bool:
        return self.base.has_extremes(position)


def indexed(rows: Rows, index: Index) -> Rows:
    """Apply an index. It sinks below column groups and merges with any index there, so views never get deeper."""
    if not index.length:
        return Stored.of([], rows.schema)
    if isinstance(rows, Zipped):
        return Zipped([indexed(child, index) for child in rows.children], rows.schema, rows.places)
    if isinstance(rows, Indexed):
        index = composed(index, rows.index, rows.base.num_rows)
        rows = rows.base
    if isinstance(index, Range) and index.rows == range(rows.num_rows):
        return rows
    return Indexed(rows, index)


def sliced(rows: Rows, chosen: range) -> Rows:
    return indexed(rows, Range(chosen, rows.num_rows))


def even_part(total: int, count: int, number: int) -> tuple[int, int]:
    """Return the bounds of one of `count` runs of rows whose sizes differ by at most one, the longer ones first."""
    size, extra = divmod(total, whole_number("The number of shards", count, 1))
    if not 0 <= whole_number("A shard's number", number, None) < count:
        raise ArgumentError(f"There are {count} shards, numbered from 0, so there is no shard {number}.")
    return int(number * size + min(number, extra)), int((number + 1) * size + min(number + 1, extra))


def even_parts(total: int, count: int) -> list[tuple[int, int]]:
    return [even_part(total, count, number) for number in range(count)]
