"""Which shard and record batch hold each row, across any number of shard tables."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from arrowset.store.files import File
from arrowset.store.folder import Folder
from arrowset.store.manifest import Table
from arrowset.store.shard_table import Batch, Layout, ShardTable
from arrowset.values import arrays
from arrowset.values.arrays import Ints
from arrowset.values.lazy import lazy


class Source(NamedTuple):
    """The shards in one shard table, and for each column of the set, its id in them, or None."""

    folder: Folder
    table: Table
    ids: tuple[int | None, ...]


class Catalog:
    """Record batches and shards are numbered through all sources in order."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.tables = [ShardTable(source.folder, source.table) for source in sources]
        self.starts = arrays.offsets_from(np.concatenate([table.batch_rows for table in self.tables]))
        self.batches = len(self.starts) - 1
        self.bounds = self.starts.data  # The same, for `bisect`.
        self._first_shard = [0, *accumulate(source.table.shards for source in sources)]
        self._first_batch = [0, *accumulate(len(table.batch_rows) for table in self.tables)]
        self._first_rows, self._unsigned_ends = self.starts[:-1], self.starts[1:].view(np.uint64)

    def locate(self, indices: Ints) -> tuple[Ints, Ints]:
        """Return the record batch of each row, and the row within it."""
        if self.batches > 32 and len(indices) > 32:
            shift, first, ends = self._guide
            batches = first[(indices.view(np.uint64) >> shift).view(np.int64)]
            batches += indices >= ends[batches]
            if len(late := (indices >= ends[batches]).nonzero()[0]):
                batches[late] = self._search(indices[late])
        else:
            batches = self._search(indices)
        return batches, indices - self._first_rows[batches]

    def _search(self, indices: Ints) -> Ints:
        # Unsigned, so that a negative index falls past the end too, where every table by record batch refuses it.
        return self._unsigned_ends.searchsorted(indices.view(np.uint64), "right")

    @lazy
    def _guide(self) -> tuple[np.uint64, Ints, Ints]:
        """The first record batch of each power-of-two run of rows. A binary search mispredicts at every step."""
        rows = int(self.starts[-1])
        shift = (rows // self.batches // 2).bit_length()
        return np.uint64(shift), self._search(np.arange(0, rows, 1 << shift)), self.starts[1:]

    @lazy
    def search_bounds(self) -> tuple[int, Sequence[int]]:
        """A shift and a table: `bisect` for a row need look only from entry `row >> shift` to the next."""
        shift, first, _ = self._guide
        return int(shift), np.append(first + 1, self.batches).data

    def shard_of(self, batch: int) -> int:
        source = bisect_right(self._first_batch, batch) - 1
        row = bisect_right(self.tables[source].first_batch.data, batch - self._first_batch[source]) - 1
        return self._first_shard[source] + row

    def batches_of(self, shard: int) -> range:
        source = bisect_right(self._first_shard, shard) - 1
        row, offset = shard - self._first_shard[source], self._first_batch[source]
        first = self.tables[source].first_batch
        return range(offset + first.item(row), offset + first.item(row + 1))

    def file(self, shard: int) -> tuple[Folder, File]:
        source = bisect_right(self._first_shard, shard) - 1
        return self.sources[source].folder, self.tables[source].file(shard - self._first_shard[source])

    def described(self, shard: int, batch: int) -> tuple[Layout, Batch, tuple[int | None, ...]]:
        """What it takes to open one of a shard's record batches."""
        source = bisect_right(self._first_shard, shard) - 1
        table = self.tables[source]
        layout = table.layout(shard - self._first_shard[source])
        return layout, table.batch(batch - self._first_batch[source]), self.sources[source].ids

    @lazy
    def widest_row(self) -> float:
        """The mean size of a row, in the record batch where that is largest."""
        return max(table.widest_row for table in self.tables)

    def shard_starts(self) -> Ints:
        """The first row of each shard, and the end."""
        firsts = [table.first_batch[:-1] + offset for table, offset in zip(self.tables, self._first_batch)]
        return self.starts[np.concatenate([*firsts, [self.batches]])]  # type: ignore[no-any-return]
