"""Rows and batches of a view in a format, by any kind of key."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import ArgumentTypeError, RowIndexError
from arrowset.read import readahead
from arrowset.values import arrays
from arrowset.values.arrays import Ints
from arrowset.values.formats import TABLE_FORMATS, Format, Formatter
from arrowset.values.infer import as_numpy, is_array_class
from arrowset.values.stock_loader import WholeBatch
from arrowset.views.rows import Rows, only, read, scan

_FEW_ROWS = 12  # Up to here, reading them one by one is quicker than a gather, unless they come from the disk.
_ITERATION_BYTES = 2**21
_CONVERTED_BYTES = 2**18  # Python values take several times the room of Arrow's, and should stay in the cache.


def _out_of_range(index: int, length: int) -> RowIndexError:
    return RowIndexError(f"Row {index} is out of range for a dataset of {length} rows.")


def selection(key: Any, length: int) -> int | range | Ints:
    """Return a key as a row number, a range or an array of row numbers, all within range and none negative."""
    if type(key) is not np.ndarray or key.dtype != np.int64 or key.ndim != 1:
        if isinstance(key, slice):
            return range(*key.indices(length))
        if isinstance(key, range) and (not key or 0 <= min(key[0], key[-1]) <= max(key[0], key[-1]) < length):
            return key
        if isinstance(key, int | np.integer) and not isinstance(key, bool):
            if not -length <= (index := operator.index(key)) < length:
                raise _out_of_range(index, length)
            return index % length
        key = _as_indices(key, length)
        if not key.ndim:
            return selection(key.item(), length)
    if len(key) and (unsigned := key.view(np.uint64)).item(unsigned.argmax()) >= length:
        if len(beyond := key[(key < -length) | (key >= length)]):
            raise _out_of_range(beyond[0], length)
        return key % length  # type: ignore[no-any-return]
    return key  # type: ignore[no-any-return]


def _as_indices(key: Any, length: int) -> Ints:
    if type(key) is not list:
        if isinstance(key, str | bytes | dict | set) or not (isinstance(key, Iterable) or is_array_class(type(key))):
            raise ArgumentTypeError(f"Rows are chosen by an integer, a slice or a list of integers, not by {key!r}.")
        key = as_numpy(key) if is_array_class(type(key)) else list(key)
    indices = np.asarray(key)
    if not indices.size and indices.ndim == 1:
        return np.zeros(0, np.int64)
    if indices.dtype.kind in "uO" and indices.ndim == 1 and isinstance(indices[0], int | np.integer):
        farthest = max(int(indices.max()), int(indices.min()), key=abs)
        if abs(farthest) > length:
            raise _out_of_range(farthest, length)
    if indices.dtype.kind not in "iu" or indices.ndim > 1:
        advice = " Turn a mask into indices with np.flatnonzero." * (indices.dtype.kind == "b")
        advice += " A DataLoader with sampler=BatchSampler(...) needs batch_size=None." * (indices.ndim == 2)
        raise ArgumentTypeError(
            f"Row indices must be a flat list of integers, not {indices.dtype}{indices.shape}.{advice}"
        )
    return indices.astype(np.int64)


def _formatted_row(rows: Rows, formatter: Formatter, index: int) -> Any:
    return formatter.rows(rows.single(index), 1)[0]


class Reader:
    def __init__(self, rows: Rows, form: Format) -> None:
        self.rows = rows if form.columns is None else only(rows, form.shown(rows.schema.names))
        self._formatter, self._format = Formatter(self.rows.schema, form), form
        plain = form.type is None and form.transform is None
        self.row: Callable[[int], Any] = self.rows.row if plain else partial(_formatted_row, self.rows, self._formatter)
        self._has_quick_rows = plain and self.rows.has_quick_rows

    def get(self, key: Any) -> Any:
        """A row for an integer, and a batch for any other key."""
        chosen = selection(key, self.rows.num_rows)
        if isinstance(chosen, int):
            return self.row(chosen)
        if self._has_quick_rows and len(chosen) <= _FEW_ROWS and not (readahead.hinting or readahead.observe()):
            rows = list(map(self.row, chosen if isinstance(chosen, range) else chosen.tolist()))
            return {name: [row[name] for row in rows] for name in self._formatter.names}
        return self._formatter.batch(read(self.rows, chosen))

    def get_rows(self, keys: Any, as_whole_batch: bool = False) -> list[Any]:
        chosen = selection(keys, self.rows.num_rows)
        if isinstance(chosen, int):
            raise ArgumentTypeError("Expected a list of row indices, not one integer.")
        columns = read(self.rows, chosen)
        if as_whole_batch and len(chosen) and self._format.transform is None and self._format.type not in TABLE_FORMATS:
            return [WholeBatch(self._formatter.batch(columns))]
        return self._formatter.rows(columns, len(chosen))

    def row_lists(self) -> Iterator[list[Any]]:
        """Yield all rows, a list at a time. A transform and an image get one row at a time, as `ds[i]` gives them."""
        singly = self._format.transform is not None or self._format.type in TABLE_FORMATS or self._formatter.has_images
        if not len(self.rows.schema):
            yield from ([{}] for _ in range(self.rows.num_rows))
        for _, table in scan(self.rows, budget=_ITERATION_BYTES):
            columns = [arrays.whole(column) for column in table.columns]
            if singly:
                yield from (
                    self._formatter.rows([part.slice(at, 1) for part in columns], 1) for at in range(len(table))
                )
            else:
                step = max(16, len(table) * _CONVERTED_BYTES // max(table.nbytes, 1))
                for at in range(0, len(table), step):
                    yield self._formatter.rows([part.slice(at, step) for part in columns], min(step, len(table) - at))

    def batches(self, size: int, drop_last: bool) -> Iterator[Any]:
        """Yield consecutive batches. Small ones are cut from a larger read."""
        total = self.rows.num_rows - (self.rows.num_rows % size if drop_last else 0)
        step = size * max(1, int(_ITERATION_BYTES / max(self.rows.row_bytes, 16)) // size)
        for start in range(0, total, step):
            count = min(step, total - start)
            columns = self.rows.slice(start, start + count)
            for at in range(0, count, size):
                yield self._formatter.batch(columns if count <= size else [part.slice(at, size) for part in columns])


def record_batches(rows: Rows) -> pa.RecordBatchReader:
    """Stream a view as Arrow."""
    batches = (batch for _, table in scan(rows) for batch in table.to_batches())
    return pa.RecordBatchReader.from_batches(rows.schema, batches)
