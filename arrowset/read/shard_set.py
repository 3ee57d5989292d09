"""Any number of shards, read as one table. A shard is mapped when a read first touches it."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import CorruptDatasetError
from arrowset.read import pool, readahead
from arrowset.read.catalog import Catalog, Source
from arrowset.read.mapped_column import MappedColumn
from arrowset.read.opened_batch import OpenedBatch
from arrowset.read.pool import Arena
from arrowset.store.files import File, corrupt
from arrowset.store.folder import Folder
from arrowset.store.shard_file import Damage
from arrowset.store.shard_table import Shard
from arrowset.values import arrays
from arrowset.values.arrays import Column, Ints
from arrowset.values.cast import cast_column
from arrowset.values.lazy import lazy

_HEADER_BYTES = 4096
_MOST_OPEN_COLUMNS = 2**15  # Each takes about a kilobyte.
_MOST_BATCHES_AHEAD = 32
_SCATTERED_SHARE = 16
_SHORTEST_RUN = 8  # Rows. Scattered ones are announced by the gather itself.


class TooManyShards(Exception):
    """A read needs more shards at once than the pool or the cache has room for."""


class ShardSet:
    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources, self.arena, self._cold_bytes = sources, Arena(), 0
        self._scan = 0, 0  # The record batch where the latest run of slices began, and the row where it ended.
        self.num_rows = sum(source.table.rows for source in sources)

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardSet, (self.sources,)

    @lazy
    def catalog(self) -> Catalog:
        return Catalog(self.sources)

    @lazy
    def room(self) -> int | None:
        """How many bytes of shards one read may need, if they come through the cache."""
        return min((room for source in self.sources if (room := source.folder.room) is not None), default=None)

    @lazy
    def total_bytes(self) -> int:
        return sum(int(table.shard_bytes.sum()) for table in self.catalog.tables) if self.sources else 0

    def batches_of(self, shard: int) -> range:
        return self.catalog.batches_of(shard)

    def shards(self) -> Iterator[tuple[Source, Shard]]:
        tables = self.catalog.tables if self.sources else []
        return ((source, shard) for source, table in zip(self.sources, tables) for shard in table)

    def damaged(self, damage: Damage, batch: int | None = None) -> CorruptDatasetError:
        folder, file = self.catalog.file(self.catalog.shard_of(damage.batch if batch is None else batch))
        return corrupt(folder.name(file.path), f"is damaged: {damage.problem}")

    def take(self, indices: Ints, columns: Sequence[int], fields: Sequence[pa.Field]) -> list[Column]:
        """Gather rows. If they need too many shards, or overflow 32-bit offsets, gather them in two halves."""
        try:
            arena, batches, rows = self.located(indices, columns)
            taken = [arena.columns[column].take(batches, rows, field) for column, field in zip(columns, fields)]
        except Damage as damage:
            raise self.damaged(damage) from None
        except (TooManyShards, pa.ArrowCapacityError):
            if len(indices) == 1:
                raise
        else:
            if from_disk := readahead.observe():
                self._note_cold_read(from_disk, columns)
            return taken
        halves = np.array_split(np.argsort(indices, kind="stable"), 2)
        parts = zip(*[self.take(indices[half], columns, fields) for half in halves])
        return [arrays.scatter(pair, halves, field.type) for pair, field in zip(parts, fields)]

    def _note_cold_read(self, size: int, columns: Sequence[int]) -> None:
        """Once scattered reads have cost about what reading it all in order would, do that, if it fits in memory."""
        self._cold_bytes += size
        if self._cold_bytes > max(self.total_bytes // _SCATTERED_SHARE, 2**24):
            self._cold_bytes = -2 * self.total_bytes
            if self.room is None and self.total_bytes < readahead.free_memory() // 2:
                threading.Thread(
                    target=self._page_in_all, args=(columns,), name="arrowset-page-in", daemon=False
                ).start()

    def _page_in_all(self, columns: Sequence[int]) -> None:
        starts = self.catalog.starts
        with suppress(OSError, TooManyShards):
            for first in range(0, min(self.catalog.batches, pool.limit // 2), 4):
                if not threading.main_thread().is_alive():  # Not a daemon: ending one inside Arrow aborts the process.
                    return
                self._page_in(starts[:-1][first : first + 4], np.diff(starts[first : first + 5]), columns)

    def _page_in(self, starts: Ints, counts: Ints, columns: Sequence[int]) -> None:
        """Have the kernel read runs of rows, none of which crosses a record batch."""
        arena, batches, rows = self.located(starts, columns)
        with suppress(Damage):
            for column in columns:
                arena.columns[column].announce(batches, rows, counts)

    def located(self, indices: Ints, columns: Sequence[int]) -> tuple[Arena, Ints, Ints]:
        """Return an arena in which these rows are mapped, and their places. Hold the arena while reading them."""
        batches, rows = self.catalog.locate(indices)
        arena = self.arena
        for column in columns:
            mapped = arena.columns.get(column)
            if mapped is None or (mapped.missing and not mapped.has(batches)):
                return self.loaded(batches, columns), batches, rows
        return arena, batches, rows

    def loaded(self, batches: Ints, columns: Sequence[int]) -> Arena:
        """Return an arena that has address tables for these columns of these record batches."""
        arena = self.arena
        if not pool.is_tight and self.room is None and all(column in arena.columns for column in columns):
            ready = np.logical_and.reduce([arena.columns[column].node_of[batches] for column in columns])
            if self._load(batches[~ready], columns) is arena:  # Nothing was evicted, so the others are still there.
                return arena
        return self._load(batches, columns)

    def _load(self, batches: Ints, columns: Sequence[int]) -> Arena:
        shard_of = {batch: self.catalog.shard_of(batch) for batch in set(batches.tolist())}
        mappings = self._mapped(set(shard_of.values()))
        with self._sparing(shard_of, mappings), pool.lock:
            arena = pool.admit(self, mappings)
            for column in columns:
                if column not in arena.columns:
                    arena.columns[column] = MappedColumn(self.catalog.batches)
            for batch, shard in shard_of.items():
                lacking = [column for column in dict.fromkeys(columns) if not arena.columns[column].node_of[batch]]
                if lacking:
                    try:
                        opened = OpenedBatch(arena.mappings[shard], *self.catalog.described(shard, batch))
                        for column in lacking:
                            arena.columns[column].add(batch, opened.column(column))
                    except Damage as damage:
                        raise self.damaged(damage, batch) from None
        return arena

    def _sparing(self, shard_of: dict[int, int], mappings: dict[int, pa.Buffer]) -> AbstractContextManager[None]:
        """On a cold disk, read the headers of these record batches all at once, and nothing around them."""
        if not readahead.hinting or len(shard_of) < 2:
            return nullcontext()
        described = self.catalog.described
        heads = np.array([mappings[at].address + described(at, batch)[1].offset for batch, at in shard_of.items()])
        readahead.will_need(heads, heads + _HEADER_BYTES)
        return readahead.page_by_page(list(mappings.values()))

    def _mapped(self, shards: set[int]) -> dict[int, pa.Buffer]:
        """Return a mapping of each shard. This may download, so it holds no lock."""
        held = self.arena.mappings
        if len(shards) > max(1, pool.limit // 4):
            raise TooManyShards
        mappings = {shard: held[shard] for shard in shards if shard in held}
        new = {shard: self.catalog.file(shard) for shard in shards - mappings.keys()}
        if new and self.room is not None:
            if len(shards) > 1 and sum(self.catalog.file(shard)[1].bytes for shard in shards) > self.room:
                raise TooManyShards
            _prefetch(new.values())
        mappings |= {shard: folder.map(file) for shard, (folder, file) in new.items()}
        if new and self.room is not None:
            self._release_evicted()
        return mappings

    @lazy
    def most_open_batches(self) -> int:
        return max(1, _MOST_OPEN_COLUMNS // max(1, *(len(source.ids) for source in self.sources)))

    def slice(self, start: int, stop: int, columns: Sequence[int], fields: Sequence[pa.Field]) -> list[Column]:
        """Return consecutive rows, which share the memory of their shards unless mappings are scarce."""
        cuts, parts = arrays.cut_at(self.catalog.bounds, start, stop), []
        if self.room is not None:
            self._keep_ahead(start, stop, range(cuts[0][0], cuts[-1][0] + 1))
        for batch, first, end in cuts:
            try:
                opened = self.arena.opened.get(batch) or self._kept_open(batch)
                pieces = [opened.slice(column, first, end - first) for column in columns]
            except Damage as damage:
                raise self.damaged(damage, batch) from None
            if pool.is_tight or self.room is not None:
                pieces = list(map(arrays.copied, pieces))
            parts.append(list(map(cast_column, pieces, fields)))
        return arrays.chain_each(parts, fields)

    def _keep_ahead(self, start: int, stop: int, batches: range) -> None:
        """Fetch a slice's shards in parallel. If it continues a scan, fetch further by as much as that has covered."""
        began, ended = self._scan
        self._scan = (began := began if start == ended else batches.start), stop
        if batches[-1] not in self.arena.opened:
            ahead = min(batches.start - began, _MOST_BATCHES_AHEAD)
            self._fetch_ahead(range(batches.start, min(batches.stop + ahead, self.catalog.batches)))

    def _kept_open(self, batch: int) -> OpenedBatch:
        arena, shard = self.arena, self.catalog.shard_of(batch)
        if shard not in arena.mappings:
            mappings = self._mapped({shard})
            with pool.lock:
                arena = pool.admit(self, mappings)
        if len(arena.opened) >= self.most_open_batches:
            arena.opened = {}
        opened = arena.opened[batch] = OpenedBatch(arena.mappings[shard], *self.catalog.described(shard, batch))
        return opened

    def prefetch(self, indices: Ints, columns: Sequence[int]) -> None:
        """Start to bring in rows that will be read soon: their shards into the cache, or their runs into memory."""
        if not len(indices):
            return
        batches = self.catalog.locate(indices)[0]
        firsts = np.flatnonzero(np.append(True, (np.diff(indices) != 1) | (np.diff(batches) != 0)))
        if self.room is not None:
            self._fetch_ahead(dict.fromkeys(batches[firsts].tolist()))
        elif len(firsts) * _SHORTEST_RUN < len(indices) and columns:
            with suppress(TooManyShards):
                self._page_in(indices[firsts], np.diff(firsts, append=len(indices)), columns)

    def _fetch_ahead(self, batches: Iterable[int]) -> None:
        """Fetch as many of these record batches' shards as fit the cache, the first ones first."""
        wanted, room = [], self.room or 0
        for folder, file in map(self.catalog.file, dict.fromkeys(map(self.catalog.shard_of, batches))):
            if (room := room - file.bytes) < 0:
                break
            wanted.append((folder, file))
        _prefetch(wanted)

    def _release_evicted(self) -> None:
        """Unmap the shards that the cache has deleted, so that their disk space is freed."""

        def is_gone(shard: int) -> bool:
            folder, file = self.catalog.file(shard)
            return not folder.holds(file)

        if any(map(is_gone, list(self.arena.mappings)[:2])):
            with pool.lock:
                pool.evict(self, list(filter(is_gone, self.arena.mappings)))


def _prefetch(files: Iterable[tuple[Folder, File]]) -> None:
    for folder, same in groupby(files, lambda pair: pair[0]):
        folder.prefetch([file for _, file in same])
