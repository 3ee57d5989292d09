"""A record batch that is kept open for slices."""

from __future__ import annotations

import pyarrow as pa

from arrowset.store.shard_file import checked_column, open_batch, require_sound
from arrowset.store.shard_table import Batch, Layout

_COST_OF_A_CHECK = 2**16  # Checking one small slice takes as long as checking this many bytes.


class OpenedBatch:
    """Each slice is checked, until those checks have cost what checking the whole column once does."""

    def __init__(self, data: pa.Buffer, layout: Layout, batch: Batch, ids: tuple[int | None, ...]) -> None:
        self._data, self._layout, self._ids, self._batch = data, layout, ids, open_batch(data, layout, batch)
        self._arrays: dict[int, pa.Array] = {}
        self._sound: dict[int, pa.Array] = {}
        self._spent: dict[int, float] = {}

    def column(self, column: int) -> pa.Array:
        """Return a column whose buffers, but not yet whose offsets, are checked. One that the shard lacks is null."""
        if column not in self._arrays:
            position = self._layout.position.get(-1 if (id := self._ids[column]) is None else id)
            if position is None:
                return pa.nulls(len(self._batch))
            self._arrays[column] = checked_column(self._data, self._layout, self._batch, position)
        return self._arrays[column]

    def slice(self, column: int, start: int, count: int) -> pa.Array:
        if (array := self._sound.get(column)) is None:
            array = self.column(column)
            share = count / max(len(array), 1) + _COST_OF_A_CHECK / max(array.get_total_buffer_size(), 1)
            self._spent[column] = self._spent.get(column, 0) + share
            require_sound(array if self._spent[column] >= 1 else array.slice(start, count))
            if self._spent[column] >= 1:
                self._sound[column] = array
        return array.slice(start, count)
