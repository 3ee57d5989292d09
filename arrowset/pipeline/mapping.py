"""`map`: its output is only the columns that the function returned or edited."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from time import monotonic
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import ArgumentError, ArgumentTypeError, SchemaError
from arrowset.pipeline.calling import Call, FunctionJob
from arrowset.pipeline.job import Output, Receipt
from arrowset.pipeline.lazy_rows import ABSENT, DELETED, Chunk, LazyRow, Marker
from arrowset.values import arrays
from arrowset.values.encode import Encoder, columns_in
from arrowset.values.formats import TABLE_FORMATS, Format
from arrowset.values.row_buffer import RowBuffer, columns_of
from arrowset.views.concatenated import concatenated
from arrowset.views.indexed import indexed, sliced
from arrowset.views.indexes import from_array
from arrowset.views.rows import Rows, only
from arrowset.views.saving import whole_shards
from arrowset.views.stored import Stored
from arrowset.views.zipped import column_groups, zipped

_UNCHANGED: dict[str, Any] = {}
_NO_COLUMN = "\0"  # Counts rows that have no value at all, which other rows may give columns to.


class MapJob(FunctionJob):
    watches_edits = True

    def __init__(self, rows: Rows, fingerprint: str, form: Format, call: Call) -> None:
        super().__init__(rows, fingerprint, form, call)
        self.kept = [name for name in rows.schema.names if name not in call.remove_columns]
        self.encoder = Encoder(call.declared, {field.name: field for field in rows.schema})
        # Input columns that are written although the function leaves them alone.
        self.carried = {
            name
            for name in self.kept
            if name in call.declared and not call.declared[name].equals(rows.schema.field(name), True)
        }
        self.companions: dict[str, list[str]] = {}

    def plan_to_save(self) -> None:
        """Have the workers write the columns whose shards the result cannot link, and not the driver at the end."""
        for group in column_groups(only(self.rows, self.kept)):
            self.companions |= dict.fromkeys(group.schema.names, group.schema.names)
            if self.call.on_error == "skip" or not whole_shards(group, group.schema):
                self.carried.update(group.schema.names)

    def outputs(self, start: int, stop: int, rank: int) -> Iterator[Output]:
        self._written = set(self.carried)  # Once an input column is written, it is for the rest of the task.
        return super().outputs(start, stop, rank)

    def from_rows(self, function: Callable[[Any, Any], Any], chunk: Chunk, deadline: float) -> Output:
        buffer, skipped, make_row, first = RowBuffer(), [], self.row_maker(), chunk.rows.start
        ignored: list[int] = []  # Where the function returned None, so that even its edits change nothing.
        for index in chunk.rows:
            try:
                row = make_row(chunk, index - first)
                result = function(row, index)
            except Exception as error:
                skipped.append(self.skip_or_raise(error, chunk, index, index + 1))
                is_full = False
            else:
                if type(result) is not dict or type(row) is not LazyRow or row.edits is not None:
                    if self.format.type in TABLE_FORMATS:
                        return self.from_batch(chunk, row, _as_batch(result))
                    if result is None:
                        ignored.append(index - first)
                    result = self._returned(row, result, index)
                is_full = buffer.add(result)
            if is_full or monotonic() > deadline:
                break
        places: Any = range(index + 1 - first)
        if skipped:
            places = np.setdiff1d(places, [entry["row"] - first for entry in skipped]).tolist()
        if not places:
            return Output(None, index + 1, skipped)
        columns, dropped = self._row_columns(chunk, buffer.rows, places, ignored)
        if not columns and set(self.kept) <= set(dropped):
            columns = {_NO_COLUMN: [None] * len(places)}
        return self._output(chunk, places, columns, dropped)._replace(done=index + 1, skipped=skipped)

    def _returned(self, given: Any, result: Any, index: int) -> Mapping[str, Any]:
        """Return what a call changed: its assignments to the row or batch, and on top of those, what it returned."""
        if result is None:
            return _UNCHANGED
        if not isinstance(result, Mapping):
            raise ArgumentTypeError(
                f"The function must return a dict or None, not {type(result).__name__} (row {index})."
            )
        edits = given.edits or _UNCHANGED if isinstance(given, LazyRow) else _UNCHANGED
        removed = self.call.remove_columns
        changed = {name: value for name, value in edits.items() if name not in removed} if removed else edits
        if result is given and isinstance(given, LazyRow):
            return changed
        return {
            **changed,
            **{name: value for name, value in result.items() if result is not given or name not in removed},
        }

    def _row_columns(
        self, chunk: Chunk, results: list[dict[str, Any]], places: Sequence[int], ignored: list[int]
    ) -> tuple[dict[str, Any], list[str]]:
        """Turn the results for the chunk's rows at `places` into the columns that changed, and those deleted."""
        columns, dropped = columns_of(results, ABSENT), []
        watched = [name for name in chunk.watched if name in self.kept]
        for name in watched:
            if name not in columns and not chunk.is_unchanged(name, chunk[name]):
                columns[name] = [ABSENT] * len(places)
        for name, values in list(columns.items()):
            if Marker not in set(map(type, values)):
                continue
            if all(value is DELETED for value in values):
                del columns[name]
                dropped.append(name)
                continue
            before = self._current(chunk, name, ignored) if name in self.kept else [None] * len(chunk.rows)
            columns[name] = [
                before[at] if v is ABSENT else None if v is DELETED else v for v, at in zip(values, places)
            ]
        for name in watched:
            if name in columns and chunk.is_unchanged(name, columns[name], places):
                del columns[name]
        return columns, dropped

    def _current(self, chunk: Chunk, name: str, ignored: list[int]) -> Any:
        """An input column's values, with the edits that the function made in place."""
        if name not in chunk.watched:
            return Format().converter(self.rows.schema.field(name))(chunk.stored(name))
        values = list(chunk[name])
        for at in ignored:
            values[at] = chunk.original(name)[at]
        return values

    def from_batch(self, chunk: Chunk, batch: Any, result: Any) -> Output:
        if result is None and not self.kept:
            raise ArgumentError(
                f"The function returned None from row {chunk.rows.start} on, and every column is removed, so those "
                "rows would vanish. Return empty lists if they should."
            )
        if result is None or isinstance(result, Mapping):
            columns = dict(self._returned(batch, result, chunk.rows.start))
            dropped = [name for name, values in columns.items() if values is DELETED]
            for name in chunk.watched if result is not None else ():
                if name in self.kept and chunk.is_unchanged(name, columns.setdefault(name, chunk[name])):
                    del columns[name]
            return self._output(
                chunk, range(len(chunk.rows)), {n: v for n, v in columns.items() if n not in dropped}, dropped
            )
        # A table takes the place of the batch.
        columns = {name: values for name, values, _ in columns_in(result)}
        dropped = [name for name in self.kept if name not in columns]
        for name in [name for name in self.shown if name in columns and name in self.rows.schema.names]:
            if _is_same_memory(columns[name], chunk.stored(name)):
                del columns[name]
        return self._output(chunk, range(len(chunk.rows)), columns, dropped)

    def _output(self, chunk: Chunk, places: Sequence[int], columns: dict[str, Any], dropped: list[str]) -> Output:
        first = chunk.rows.start
        for name in [*columns, *dropped]:
            self._written.update(self.companions.get(name, [name]))
        try:
            table = self.encoder.table(columns, first)
        except (ArgumentError, ArgumentTypeError) as error:
            raise type(error)(f"The function's result for {self.describe(first, chunk.rows.stop)}: {error}") from None
        staying = [name for name in self.kept if name not in columns and name not in dropped]
        if staying and columns and len(table) != len(places):
            raise ArgumentError(
                f"The function returned {len(table)} rows for the {len(places)} from row {first} on, so the columns "
                f"{staying} no longer line up. Return them too, or list them in remove_columns."
            )
        carried = {name: chunk.stored(name) for name in staying if name in self._written}
        if carried:
            chosen = arrays.from_numpy(np.array(places)) if isinstance(places, list) else None
            parts = {
                n: column[: len(places)] if chosen is None else column.take(chosen) for n, column in carried.items()
            }
            more = self.encoder.table(parts, first)
            table = arrays.table_of([*table.columns, *more.columns], pa.schema([*table.schema, *more.schema]))
        return Output(table, chunk.rows.stop, (), [name for name in staying if name not in carried])

    def assemble(self, results: Sequence[tuple[Receipt, Rows]]) -> Rows:
        """A receipt's shape lists the input columns that go beside its rows."""
        parts = []
        for shape, same_shape in groupby(results, lambda result: result[0].shape):
            receipts, written = zip(*same_shape)
            if shape is None:
                continue
            new = concatenated(written)
            if shape:
                old = self._input_rows(shape, receipts)
                new = zipped([old, new]) if len(new.schema) else old
            parts.append(new)
        if not parts:
            known = {field.name: field for field in only(self.rows, self.kept).schema} | dict(self.call.declared)
            parts = [Stored.of([], pa.schema(known.values()))]
        result = concatenated(parts)
        return only(result, self._in_order([name for name in result.schema.names if name != _NO_COLUMN]))

    def _input_rows(self, names: list[str], receipts: Sequence[Receipt]) -> Rows:
        start, stop = receipts[0].start, receipts[-1].stop
        rows = sliced(only(self.rows, names), range(start, stop))
        if skipped := [entry["row"] - start for receipt in receipts for entry in receipt.skipped]:
            return indexed(rows, from_array(np.delete(np.arange(stop - start), skipped), stop - start))
        return rows

    def _in_order(self, names: list[str]) -> list[str]:
        if missing := [name for name in self.call.declared if name not in names]:
            raise SchemaError(f"features= names {missing}, but the result has the columns {names}.")
        if len(self.call.declared) == len(names):
            return list(self.call.declared)
        return [name for name in dict.fromkeys([*self.rows.schema.names, *names]) if name in names]

    def new_values(self, result: Rows, written: Rows, receipts: Sequence[Receipt]) -> Rows:
        return only(result, [name for name in result.schema.names if name in written.schema.names])


def _as_batch(result: Any) -> Any:
    """Return a by-row function's result in a table format as a batch of one row."""
    if not isinstance(result, Mapping):
        return result

    def as_column(value: Any) -> Any:
        if isinstance(value, pa.Array | pa.ChunkedArray) or hasattr(value, "iloc"):
            return value
        return pa.repeat(value, 1) if isinstance(value, pa.Scalar) else [value]

    return {name: as_column(value) for name, value in result.items()}


def _is_same_memory(returned: Any, given: arrays.Column) -> bool:
    def place(array: pa.Array) -> tuple[Any, ...]:
        return array.type, array.offset, len(array), [buffer and buffer.address for buffer in array.buffers()]

    is_arrow = isinstance(returned, pa.Array | pa.ChunkedArray)
    return is_arrow and list(map(place, arrays.chunks(returned))) == list(map(place, arrays.chunks(given)))
