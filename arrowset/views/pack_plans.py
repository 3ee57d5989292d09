"""Which pieces of which rows go into each pack. A plan is made from row lengths alone, and kept on disk."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arrowset.errors import ArgumentError
from arrowset.values import arrays
from arrowset.values.arrays import Ints
from arrowset.values.infer import lists_of
from arrowset.views.indexes import listed
from arrowset.views.opening import temporary

WINDOW = 2**20  # Rows that best fit looks at together.


class Pieces(NamedTuple):
    """For some packs: how many pieces each has, then each piece's row, first token and number of tokens."""

    per_pack: Ints
    rows: Ints
    starts: Ints
    counts: Ints


class Cut:
    """All rows end to end, cut every `length` tokens."""

    def __init__(self, windows: Iterable[Ints], rows: int, length: int, separators: int, drop_last: bool) -> None:
        self.length, self.total, self.dropped = length, 0, 0
        self.starts = listed(self._starts(windows, separators), rows + 1, 2**63)
        self.packs = -(-self.total // length)
        if drop_last and self.total % length:
            last = self.pieces(np.array([self.packs - 1]))
            self.packs, self.dropped = self.packs - 1, int(last.counts.sum()) - separators * len(last.rows)

    def _starts(self, windows: Iterable[Ints], separators: int) -> Iterator[Ints]:
        yield np.zeros(1, np.int64)
        for lengths in windows:
            ends = np.cumsum(lengths + separators * (lengths > 0)) + self.total
            self.total = int(ends[-1])
            yield ends

    def pieces(self, packs: Ints) -> Pieces:
        bounds, begin = self.starts.values.view(np.int64), packs * self.length
        end = np.minimum(begin + self.length, self.total)
        first = bounds.searchsorted(begin, "right") - 1
        per_pack = bounds.searchsorted(end) - first
        rows = arrays.expand(first, per_pack)
        row_begin = bounds[rows]
        begin = np.maximum(row_begin, np.repeat(begin, per_pack))
        counts = np.minimum(bounds[rows + 1], np.repeat(end, per_pack)) - begin
        if not (filled := counts > 0).all():
            per_pack = np.add.reduceat(filled, arrays.offsets_from(per_pack)[:-1], dtype=np.int64)
            return Pieces(per_pack, rows[filled], (begin - row_begin)[filled], counts[filled])
        return Pieces(per_pack, rows, begin - row_begin, counts)


class BestFit:
    """Whole rows, the longest first, each into the fullest pack that has room for it."""

    def __init__(self, windows: Iterable[Ints], length: int, separators: int, overlong: str) -> None:
        self.length, self.separators, self.overlong, self.dropped = length, separators, overlong, 0
        self.table = temporary(self._packed(number * WINDOW, lengths) for number, lengths in enumerate(windows))[0]
        self.packs = self.table.num_rows

    def pieces(self, packs: Ints) -> Pieces:
        parts = [arrays.list_parts(arrays.whole(column)) for column in self.table.take(packs)]
        return Pieces(np.diff(parts[0][0]).astype(np.int64), *(arrays.numbers(values) for _, values in parts))

    def _packed(self, first_row: int, lengths: Ints) -> pa.Table:
        rows, starts, counts = self._items(first_row, lengths)
        packs = _best_fit(counts, self.length)
        earliest = np.full(len(packs), len(packs))
        np.minimum.at(earliest, packs, np.arange(len(packs)))
        order = np.argsort(earliest[packs], kind="stable")  # By first row, so that packs are not sorted by length.
        offsets = np.append(np.flatnonzero(np.diff(packs[order], prepend=-1)), len(packs))
        columns = [lists_of(offsets, arrays.from_numpy(values[order])) for values in (rows, starts, counts)]
        return pa.Table.from_arrays(columns, ["rows", "starts", "counts"])

    def _items(self, first_row: int, lengths: Ints) -> tuple[Ints, Ints, Ints]:
        sizes = lengths + self.separators * (lengths > 0)
        over = sizes > self.length
        if self.overlong == "error" and over.any():
            row = int(over.argmax())
            raise ArgumentError(
                f"Row {first_row + row} needs {sizes[row]} tokens, more than a pack of {self.length}. "
                "Pass overlong='split' to keep every token, or 'truncate' or 'drop'."
            )
        if self.overlong != "split":
            sizes = np.where(over, self.length if self.overlong == "truncate" else 0, sizes)
            self.dropped += int((lengths - sizes)[over].sum())
        else:
            sizes -= self.separators * (over & (lengths % self.length == 0))  # Alone, it would land in another pack.
        pieces = -(-sizes // self.length)
        starts = arrays.expand(np.zeros_like(pieces), pieces) * self.length
        rows = np.repeat(np.arange(len(sizes)), pieces)
        return rows + first_row, starts, np.minimum(sizes[rows] - starts, self.length)


def _best_fit(sizes: Ints, capacity: int) -> Ints:
    """Return the pack of each item. All items of one size are placed together, so the loop is over sizes."""
    result, opened = np.empty(len(sizes), np.int64), 0
    rooms: list[int] = []
    with_room: dict[int, list[Ints]] = {}

    def put_back(packs: Ints, room: int) -> None:
        if len(packs) and room:
            if room not in with_room:
                insort(rooms, room)
            with_room.setdefault(room, []).append(packs)

    for size, items in reversed(arrays.groups(sizes)):
        while len(items):
            if (at := bisect_left(rooms, size)) < len(rooms):
                room = rooms[at]
                packs = with_room[room].pop()
                if not with_room[room]:
                    del with_room[room], rooms[at]
            else:
                room, packs = capacity, opened + np.arange(-(-len(items) // (capacity // size)))
                opened += len(packs)
            each = room // size
            placed = min(len(items), len(packs) * each)
            result[items[:placed]], items = packs[np.arange(placed) // each], items[placed:]
            full, partial = divmod(placed, each)
            put_back(packs[:full], room - each * size)
            put_back(packs[full : full + bool(partial)], room - partial * size)
            put_back(packs[full + bool(partial) :], room)
    return result
