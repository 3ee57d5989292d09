"""The leaf of every view: columns of a set of shards."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.read.catalog import Source
from arrowset.read.gather import FixedLists, Lists, Strings
from arrowset.read.pool import Arena
from arrowset.read.shard_set import ShardSet, TooManyShards
from arrowset.store.files import File
from arrowset.store.folder import Folder
from arrowset.store.shard_file import Damage
from arrowset.values.arrays import Column, Ints
from arrowset.values.lazy import lazy
from arrowset.views.rows import Rows, picked


class Stored(Rows):
    # For `row`: the arena that the readers are for, the record batches that they serve, the readers, their number of
    # nodes, and the catalog's `bounds` and `search_bounds`. It is one tuple, so that threads see it change at once.
    _plan: tuple[Any, ...] = (None, b"", [], 0, (), 63, (0, 0))

    def __init__(self, shards: ShardSet, columns: Sequence[int], schema: pa.Schema) -> None:
        self.shards, self.columns, self.schema, self.num_rows = shards, columns, schema, shards.num_rows

    @staticmethod
    def of(sources: Sequence[Source], schema: pa.Schema) -> Stored:
        return Stored(ShardSet(sources), range(len(schema)), schema)

    @property
    def sources(self) -> Sequence[Source]:
        """The sources of these shards, with an id for each of this view's columns."""
        return self._sources(self.columns)

    def _sources(self, columns: Sequence[int | None]) -> Sequence[Source]:
        sources = self.shards.sources
        if not sources or columns == range(len(sources[0].ids)):
            return sources
        return [source._replace(ids=picked(source.ids, columns)) for source in sources]

    @lazy
    def _fields(self) -> list[pa.Field]:
        return list(self.schema)

    def take(self, indices: Ints) -> list[Column]:
        return self.shards.take(indices, self.columns, self._fields)

    def slice(self, start: int, stop: int) -> list[Column]:
        return self.shards.slice(start, stop, self.columns, self._fields) if self.columns else []

    def single(self, index: int) -> list[Column]:
        """A slice is quicker than a gather, if the record batches can all stay open."""
        stay_open = self.shards.catalog.batches <= self.shards.most_open_batches
        return self.slice(index, index + 1) if stay_open else super().single(index)

    def row(self, index: int) -> dict[str, Any]:
        arena = self.shards.arena
        token, ready, readers, _, bounds, shift, first = self._plan
        near = index >> shift
        batch = bisect_right(bounds, index, first[near], first[near + 1]) - 1
        if token is not arena.token or not ready[batch]:
            arena, batch, readers = self._prepared(index)
            bounds = self.shards.catalog.bounds
        index -= bounds[batch]
        row = {}
        try:
            for name, read in readers:
                row[name] = read(batch, index)
        except Damage as damage:
            raise self.shards.damaged(damage, batch) from None
        return row

    def _prepared(self, index: int) -> tuple[Arena, int, list[tuple[str, Any]]]:
        arena, batches, _ = self.shards.located(np.array([index]), self.columns)
        catalog, plan, mapped = self.shards.catalog, self._plan, [arena.columns[column] for column in self.columns]
        nodes = sum(len(column.nodes) for column in mapped)
        if plan[0] is not arena.token or plan[3] != nodes:
            readers = [(field.name, column.value_reader(field)) for field, column in zip(self._fields, mapped)]
            plan = arena.token, bytearray(catalog.batches), readers, nodes, catalog.bounds, 63, (0, catalog.batches)
        elif plan[5] == 63:  # More than one row is being read, so a faster search is worth setting up.
            plan = *plan[:5], *catalog.search_bounds
        plan[1][batches[0]], self._plan = True, plan
        return arena, int(batches[0]), plan[2]

    def project(self, schema: pa.Schema, sources: Sequence[int | None]) -> Rows:
        columns = picked(self.columns, sources)
        return Stored.of(self._sources(columns), schema) if None in columns else Stored(self.shards, columns, schema)

    def lengths(self, indices: Ints) -> Ints:
        def read(node: Lists | FixedLists | Strings, batches: Ints, rows: Ints) -> Ints:
            lengths = node.ranges(batches, rows)[1]
            return lengths * node.valid(batches, rows) if node.has_nulls else lengths

        found = self._from_lists(indices, read)
        return super().lengths(indices) if found is None else found

    def windows(self, indices: Ints, starts: Ints, counts: Ints) -> pa.Array:
        def read(node: Lists | FixedLists, batches: Ints, rows: Ints) -> pa.Array:
            first, lengths = node.ranges(batches, rows)
            if np.count_nonzero(wrong := (starts | counts | (lengths - starts - counts)) < 0):
                raise Damage("a list is shorter than when it was packed", int(batches[wrong][0]))
            return node.child.take(batches, first + starts, counts)

        found = self._from_lists(indices, read)
        return super().windows(indices, starts, counts) if found is None else found

    def _from_lists(self, indices: Ints, read: Any) -> Any:
        """Read through the offsets of the only column, if every shard stores it as the same lists. Else None."""
        try:
            arena, batches, rows = self.shards.located(indices, self.columns)
            node, *others = arena.columns[self.columns[0]].nodes
            direct = not others and isinstance(node, Lists | FixedLists | Strings) and node.kind == self._fields[0].type
            return read(node, batches, rows) if direct else None
        except TooManyShards:
            return None
        except Damage as damage:
            raise self.shards.damaged(damage) from None

    def prefetch(self, indices: Ints) -> None:
        self.shards.prefetch(indices, self.columns)

    def files(self) -> Iterator[tuple[Folder, File]]:
        return ((source.folder, shard.file) for source, shard in self.shards.shards())

    def leaves(self) -> Iterator[Rows]:
        yield self

    def has_extremes(self, position: int) -> bool:
        column = self.columns[position]
        return any(
            layout.position.get(source.ids[column]) in layout.extremes
            for source, table in zip(self.shards.sources, self.shards.catalog.tables if self.num_rows else ())
            for layout in table.layouts
        )

    @property
    def has_quick_rows(self) -> bool:
        return self.shards.room is None

    @property
    def row_bytes(self) -> float:
        return self.shards.catalog.widest_row if self.num_rows and self.columns else 0


def stored_leaves(rows: Rows) -> list[Stored]:
    return [leaf for leaf in rows.leaves() if isinstance(leaf, Stored)]
