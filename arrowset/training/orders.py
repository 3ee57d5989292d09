"""An epoch's order: a function from position to row, in constant memory. Saved states rest on these numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from arrowset.values import arrays
from arrowset.values.arrays import Ints
from arrowset.views.permutation import Permutation, key_for

_BATCHES_SORTED_TOGETHER = 64
_MOST_ROWS_SORTED = 2**20


class Order:
    """The rows as they are."""

    def take(self, positions: Ints) -> Ints:
        """Return the rows at ascending positions."""
        return positions

    def stretch(self, position: int) -> tuple[int, Ints] | None:
        """If rows are read in long runs: where the stretch around `position` ends, and its rows in reading order."""
        return None


class Exact(Order):
    def __init__(self, total: int, key: tuple[Any, ...]) -> None:
        self._permutation = Permutation(total, key_for("exact", *key))

    def take(self, positions: Ints) -> Ints:
        return self._permutation.take(positions)


def _by_window(positions: Ints, window_of: Callable[[int], range]) -> Iterator[tuple[range, Ints]]:
    """Cut ascending positions where they pass from one window to the next."""
    while len(positions):
        window = window_of(int(positions[0]))
        count = positions.searchsorted(window.stop)
        yield window, positions[:count] - window.start
        positions = positions[count:]


class Blocks(NamedTuple):
    size: int  # Rows in a block.
    window: int  # Blocks that are mixed together.
    regions: int = 0  # If not zero, how many regions (shards) are visited together.


class BlockShuffled(Order):
    """Three levels: regions in a random order and taken in groups; a group's blocks in a random order and taken in
    windows; a window's rows in a random order. Without `bounds`, the whole dataset is one group.
    """

    def __init__(self, total: int, key: tuple[Any, ...], blocks: Blocks, bounds: Ints | None) -> None:
        self._key, self._blocks = key, blocks
        bounds = np.array([0, total]) if bounds is None else bounds
        count = len(bounds) - 1
        shuffled = Permutation(count, key_for("regions", *key)).take(np.arange(count))
        self._first_rows, self._region_starts = bounds[shuffled], arrays.offsets_from(np.diff(bounds)[shuffled])
        groups = -(-count // (blocks.regions or 1))
        self._group_starts = self._region_starts[np.arange(groups + 1) * count // groups]
        self._cached: dict[str, Permutation] = {}

    def _permutation(self, level: str, span: range, size: int) -> Permutation:
        key, cached = key_for(level, *self._key, span.start), self._cached.get(level)
        if cached is None or cached.key != key:
            cached = self._cached[level] = Permutation(size, key)
        return cached

    def _group_of(self, position: int) -> range:
        number = int(self._group_starts.searchsorted(position, "right"))
        return range(*self._group_starts[number - 1 : number + 1].tolist())

    def _window_of(self, position: int) -> range:
        group, (size, window, _) = self._group_of(position), self._blocks
        blocks = -(-len(group) // size)
        rows = -(-blocks // -(-blocks // window)) * size  # Windows of one size, so that the last is not a sliver.
        start = position - (position - group.start) % rows
        return range(start, min(start + rows, group.stop))

    def _rows(self, slots: Ints, window: range) -> Ints:
        """Return the rows in these slots of a window, whose blocks lie end to end."""
        group, size = self._group_of(window.start), self._blocks.size
        first, whole = (window.start - group.start) // size, len(group) // size
        blocks = np.arange(first, first + -(-len(window) // size))
        if whole > first:
            blocks[: whole - first] = self._permutation("blocks", group, whole).take(blocks[: whole - first])
        turn = key_for("turn", *self._key, group.start) % len(group)  # So that blocks hold other rows each epoch.
        block, within = np.divmod(slots, size)
        places = blocks[block] * size + within + turn
        places += group.start - (places >= len(group)) * len(group)
        if len(self._first_rows) == 1:
            return places
        regions = self._region_starts.searchsorted(places, "right") - 1
        return places - self._region_starts[regions] + self._first_rows[regions]

    def take(self, positions: Ints) -> Ints:
        windows = _by_window(positions, self._window_of)
        return np.concatenate([self._rows(self._permutation("rows", w, len(w)).take(at), w) for w, at in windows])

    def stretch(self, position: int) -> tuple[int, Ints]:
        window = self._window_of(position)
        return window.stop, self._rows(np.arange(len(window)), window)


class GroupedByLength(Order):
    """Another order, sorted by length inside windows, and cut into global batches that are shuffled again."""

    def __init__(
        self, base: Order, total: int, unit: int, lengths: Callable[[Ints], Ints], key: tuple[Any, ...] | None
    ) -> None:
        self._base, self._total, self._unit, self._lengths, self._key = base, total, unit, lengths, key
        self._size = unit * max(1, min(_BATCHES_SORTED_TOGETHER, _MOST_ROWS_SORTED // unit))
        self._last: tuple[range, Ints] | None = None

    def _window_of(self, position: int) -> range:
        start = position - position % self._size
        return range(start, min(start + self._size, self._total))

    def _rows(self, window: range) -> Ints:
        last = self._last
        if last is None or last[0] != window:
            rows = self._base.take(np.arange(window.start, window.stop))
            rows = rows[np.argsort(-self._lengths(rows), kind="stable")]
            if self._key is not None and (count := len(rows) // self._unit):
                units = rows[: count * self._unit].reshape(count, self._unit)
                units[:] = units[
                    Permutation(count, key_for("lengths", *self._key, window.start)).take(np.arange(count))
                ]
            last = self._last = window, rows
        return last[1]

    def take(self, positions: Ints) -> Ints:
        return np.concatenate([self._rows(window)[at] for window, at in _by_window(positions, self._window_of)])

    def stretch(self, position: int) -> tuple[int, Ints] | None:
        return self._base.stretch(position)
