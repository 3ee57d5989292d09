"""Indexes: for each row of a view, its row in the base."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from arrowset.store import cache, files
from arrowset.store.files import File
from arrowset.store.folder import Folder
from arrowset.store.index_file import decode_index, encode_index, index_dtype
from arrowset.store.staging import Staging
from arrowset.values import arrays
from arrowset.values.arrays import Ints, NDArray
from arrowset.values.lazy import lazy

BLOCK = 2**17
_KEPT_IN_MEMORY = 2**13  # A longer list of rows goes to a file, so that pickles stay small.
_CHECKED_ON_OPEN = 2**26
_LONGEST_CHAIN = 4
_SHORTEST_RUN = 256  # Slicing a run costs about what gathering this many small rows does.


class Index(ABC):
    length: int
    is_complete = False  # Known to reach every row of the base, so that saving may keep the base's shards.

    @abstractmethod
    def take(self, positions: Ints) -> Ints: ...

    def at(self, position: int) -> int:
        return int(self.take(np.array([position]))[0])

    def slice(self, start: int, stop: int) -> Ints:
        return self.take(np.arange(start, stop))

    def runs(self, start: int, stop: int) -> list[range] | None:
        """Return a slice as a few runs of consecutive rows, if it is known to be that. Runs need no gather."""
        return None

    def blocks(self) -> Iterator[Ints]:
        return (self.slice(start, min(start + BLOCK, self.length)) for start in range(0, self.length, BLOCK))

    def files(self) -> Iterator[tuple[Folder, File]]:
        return iter(())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


class Range(Index):
    def __init__(self, rows: range, base_rows: int) -> None:
        self.rows, self.length, self.is_complete = rows, len(rows), len(rows) == base_rows

    def take(self, positions: Ints) -> Ints:
        return (positions if self.rows.step == 1 else positions * self.rows.step) + self.rows.start

    def at(self, position: int) -> int:
        return self.rows[position]

    def runs(self, start: int, stop: int) -> list[range] | None:
        return [self.rows[start:stop]] if self.rows.step == 1 else None


class Cycle(Index):
    """The base, over and over."""

    def __init__(self, length: int, base_rows: int) -> None:
        self.length, self.base_rows, self.is_complete = length, base_rows, length >= base_rows

    def take(self, positions: Ints) -> Ints:
        return positions % self.base_rows

    def at(self, position: int) -> int:
        return position % self.base_rows

    def runs(self, start: int, stop: int) -> list[range] | None:
        size = self.base_rows
        firsts = range(start - start % size, stop, size)
        if not _are_long(len(firsts), stop - start):
            return None
        return [range(size)[max(start - first, 0) : stop - first] for first in firsts]


class Listed(Index):
    """A few row numbers, in memory."""

    def __init__(self, values: NDArray, base_rows: int, is_complete: bool = False) -> None:
        self.values, self.length, self.is_complete = values.astype(index_dtype(base_rows)), len(values), is_complete

    def take(self, positions: Ints) -> Ints:
        return self.values[positions].astype(np.int64)

    def at(self, position: int) -> int:
        return self.values.item(position)  # type: ignore[no-any-return]


class OnDisk(Index):
    """An index table, memory-mapped, and so shared by every process that reads it."""

    def __init__(self, folder: Folder, file: File, length: int, base_rows: int, is_complete: bool = False) -> None:
        self.folder, self.file, self.length, self.base_rows, self.is_complete = (
            folder,
            file,
            length,
            base_rows,
            is_complete,
        )

    @property
    def values(self) -> NDArray:
        return self._mapped

    @lazy
    def _mapped(self) -> NDArray:
        data = self.folder.load(self.file) if self.file.bytes <= _CHECKED_ON_OPEN else self.folder.map(self.file)
        return decode_index(data, self.length, self.folder.name(self.file.path))

    def _checked(self, values: NDArray) -> Ints:
        if values.item(values.argmax()) >= self.base_rows:
            raise files.corrupt(self.folder.name(self.file.path), "holds a row number that is out of range")
        return values.astype(np.int64)

    def take(self, positions: Ints) -> Ints:
        return self._checked(self._mapped[positions])

    def slice(self, start: int, stop: int) -> Ints:
        return self._checked(self._mapped[start:stop])

    def at(self, position: int) -> int:
        row: int = self._mapped.item(position)
        return row if row < self.base_rows else super().at(position)

    def files(self) -> Iterator[tuple[Folder, File]]:
        yield self.folder, self.file


class Chain(Index):
    """Indexes applied one after another, the outermost first."""

    def __init__(self, steps: Sequence[Index]) -> None:
        self.steps, self.length, self.is_complete = steps, steps[0].length, all(step.is_complete for step in steps)

    def take(self, positions: Ints) -> Ints:
        for step in self.steps:
            positions = step.take(positions)
        return positions

    def at(self, position: int) -> int:
        for step in self.steps:
            position = step.at(position)
        return position

    def runs(self, start: int, stop: int) -> list[range] | None:
        runs: list[range] | None = [range(start, stop)]
        for step in self.steps:
            runs = runs and _together([step.runs(run.start, run.stop) for run in runs])
        return runs

    def files(self) -> Iterator[tuple[Folder, File]]:
        return (file for step in self.steps for file in step.files())


class Joined(Index):
    """Indexes end to end, each shifted to where its base starts in a concatenation."""

    def __init__(self, pieces: Sequence[Index], shifts: Sequence[int], is_complete: bool) -> None:
        self.pieces, self.shifts, self.is_complete = pieces, shifts, is_complete
        self.starts = arrays.offsets_from(np.array([piece.length for piece in pieces]))
        self.length = int(self.starts[-1])
        # Ranges are arithmetic, which is done for all of them at once. A step of zero marks the other pieces.
        self.steps = np.array([piece.rows.step if isinstance(piece, Range) else 0 for piece in pieces])
        self.firsts = np.array([piece.rows.start if isinstance(piece, Range) else 0 for piece in pieces]) + shifts

    def take(self, positions: Ints) -> Ints:
        which = self.starts.searchsorted(positions, "right") - 1
        within, steps = positions - self.starts[which], self.steps[which]
        result: Ints = self.firsts[which] + within * steps
        others = (steps == 0).nonzero()[0]
        for number, places in arrays.groups(which[others]):
            at = others[places]
            result[at] += (
                self.pieces[number].at(within.item(at[0])) if len(at) == 1 else self.pieces[number].take(within[at])
            )
        return result

    def at(self, position: int) -> int:
        number = bisect_right(self.starts.data, position) - 1
        within, step = position - self.starts.item(number), self.steps.item(number)
        return self.firsts.item(number) + (within * step if step else self.pieces[number].at(within))  # type: ignore[no-any-return]

    def runs(self, start: int, stop: int) -> list[range] | None:
        def of_piece(number: int, first: int, end: int) -> list[range] | None:
            runs, shift = self.pieces[number].runs(first, end), self.shifts[number]
            return runs and [range(run.start + shift, run.stop + shift) for run in runs]

        cuts = arrays.cut_at(self.starts.data, start, stop)
        return _together([of_piece(*cut) for cut in cuts]) if _are_long(len(cuts), stop - start) else None

    def files(self) -> Iterator[tuple[Folder, File]]:
        return (file for piece in self.pieces for file in piece.files())


def _are_long(runs: int, rows: int) -> bool:
    return runs <= 2 + rows // _SHORTEST_RUN


def _together(parts: Sequence[list[range] | None]) -> list[range] | None:
    return None if None in parts else [run for part in parts for run in part or ()]


def listed(blocks: Iterable[NDArray], length: int, base_rows: int, is_complete: bool = False) -> Listed | OnDisk:
    """Return an index of these row numbers: in memory if they are few, and otherwise in a temporary index table."""
    if length <= _KEPT_IN_MEMORY:
        return Listed(np.concatenate([np.zeros(0, np.int64), *blocks], dtype=np.int64), base_rows, is_complete)
    staging = Staging(cache.temporary_folder())
    file = staging.write(os.path.basename(files.INDEXES), encode_index(blocks, length, base_rows))
    return OnDisk(staging.folder, file, length, base_rows, is_complete)


def from_array(values: Ints, base_rows: int, is_complete: bool | None = None) -> Index:
    """Return the simplest index of these row numbers."""
    count = len(values)
    if count and values[-1] - values[0] == count - 1 and (values[1:] > values[:-1]).all():
        return Range(range(int(values[0]), int(values[-1]) + 1), base_rows)
    if is_complete is None:
        reached = np.zeros(base_rows if count >= base_rows else 1, np.bool_)
        if count >= base_rows:
            reached[values] = True
        is_complete = bool(reached.all())
    return listed([values], count, base_rows, is_complete)


def composed(outer: Index, inner: Index, base_rows: int) -> Index:
    """Return one index that does what `outer` and then `inner` do."""
    steps = [step for index in (outer, inner) for step in (index.steps if isinstance(index, Chain) else [index])]
    if isinstance(outer, Range) and isinstance(first := steps[1], Range):
        picked, within = outer.rows, first.rows
        start, step = within.start + picked.start * within.step, picked.step * within.step
        merged = Range(range(start, start + len(picked) * step, step), base_rows)
        merged.is_complete = outer.is_complete and first.is_complete
        steps[:2] = [merged]
    chain = steps[0] if len(steps) == 1 else Chain(steps)
    if len(steps) > _LONGEST_CHAIN or isinstance(outer, Listed):
        return listed(chain.blocks(), chain.length, base_rows, chain.is_complete)
    return chain
