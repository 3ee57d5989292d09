"""What `map` and `filter` share: feeding a user's function, and dealing with what it raises."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from arrowset.errors import ArgumentTypeError, one_of, whole_number
from arrowset.pipeline.job import Job, Output
from arrowset.pipeline.lazy_rows import Chunk, LazyBatch, LazyRow
from arrowset.pipeline.progress import announce
from arrowset.store.splits import schema_digest
from arrowset.values import types
from arrowset.values.formats import TABLE_FORMATS, Format, Formatter
from arrowset.values.lazy import lazy
from arrowset.values.to_python import Converter
from arrowset.views.rows import Rows, only
from arrowset.views.stored import stored_leaves

_CHUNK_BYTES = 4 * 2**20
_CHUNK_ROWS = 8192
CHUNK_SECONDS = 0.25  # How often a slow function's rows are handed on, to be counted and kept.


@dataclass(frozen=True)
class Call:
    """The arguments of `map` or `filter` that decide the rows."""

    function: Callable[..., Any]
    batched: bool = False
    batch_size: int | None = 1000
    input_columns: Sequence[str] | None = None
    with_indices: bool = False
    with_rank: bool = False
    fn_kwargs: Mapping[str, Any] = field(default_factory=dict)
    on_error: str = "raise"
    drop_last_batch: bool = False
    remove_columns: Sequence[str] = ()
    declared: Mapping[str, Any] = field(default_factory=dict)
    stand_in: str | None = None  # `new_fingerprint`: the user's own name for the code and its arguments.

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ArgumentTypeError(f"Expected a function, not {self.function!r}.")
        one_of("on_error", self.on_error, ("raise", "skip"))
        if self.batch_size is not None:
            whole_number("batch_size", self.batch_size, None)


class FunctionJob(Job):
    """Calls a function on every row or batch of a view."""

    watches_edits = False

    def __init__(self, rows: Rows, fingerprint: str, form: Format, call: Call) -> None:
        types.positions(rows.schema, [*((form.transform is None and call.input_columns) or ()), *call.remove_columns])
        self.rows, self.source, self.format, self.call, self.units = rows, fingerprint, form, call, rows.num_rows
        if call.batched:
            self.step = call.batch_size if call.batch_size and call.batch_size > 0 else max(1, rows.num_rows)
            self.units -= self.units % self.step * call.drop_last_batch
        self.shown = list((form.transform is None and call.input_columns) or form.shown(rows.schema.names))
        self.is_lazy = form.transform is None and form.type not in TABLE_FORMATS

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def inputs(self) -> Sequence[Rows]:
        return [self.rows]

    def user_code(self) -> Any:
        return self.call.function, self.format.transform, self.call.fn_kwargs

    def name(self) -> str:
        return getattr(self.call.function, "__qualname__", type(self.call.function).__name__)

    def key(self) -> Mapping[str, str] | None:
        from arrowset.pipeline.fingerprint import Unhashable, hash_value

        for folder in {source.folder for leaf in stored_leaves(self.rows) for source in leaf.shards.sources}:
            folder.require_unchanged()
        call, form = self.call, self.format
        named = call.stand_in is not None
        options = {**vars(call), "function": None, "stand_in": None, "fn_kwargs": None if named else call.fn_kwargs}
        options["declared"] = schema_digest(pa.schema(call.declared.values()))
        try:
            return {
                "input": hash_value((self.source, vars(replace(form, transform=None)))),
                "code": hash_value(call.stand_in if named else (call.function, form.transform)),
                "arguments": hash_value((type(self).__name__, options)),
            }
        except Unhashable as reason:
            announce(
                f"this result will not be reused or resumed, since the function cannot be hashed ({reason}). "
                "Pass new_fingerprint= to name it yourself."
            )
            return None

    @lazy
    def _views(self) -> dict[str, Rows]:
        return {name: only(self.rows, name) for name in self.rows.schema.names}

    @lazy
    def _converters(self) -> dict[str, Converter]:
        return {name: self.format.converter(self.rows.schema.field(name)) for name in self.shown}

    @lazy
    def _formatter(self) -> Formatter:
        return Formatter(only(self.rows, self.shown).schema, self.format)

    def chunk(self, start: int, stop: int) -> Chunk:
        watch = self.watches_edits and self.call.input_columns is None
        return Chunk(self._views, self._converters, range(start, stop), watch)

    def outputs(self, start: int, stop: int, rank: int) -> Iterator[Output]:
        function = self._bound(rank)
        if self.call.batched:
            for first in range(start - start % self.step, stop, self.step):
                yield from self._batch_outputs(function, max(first, start), min(first + self.step, stop))
            return
        most = max(1, min(_CHUNK_ROWS, int(_CHUNK_BYTES / max(self.rows.row_bytes, 1))))
        count = min(most, 256 if not self._formatter.has_images else 4) if self.format.type not in TABLE_FORMATS else 1
        while start < stop:
            chunk = self.chunk(start, min(start + count, stop))
            output = self.from_rows(function, chunk, time.monotonic() + CHUNK_SECONDS)
            assert output.done is not None
            if self.format.type not in TABLE_FORMATS:  # A chunk that is left early was converted for nothing.
                count = min(most, 4 * count) if output.done == chunk.rows.stop else output.done - start
            start = output.done
            yield output

    def _bound(self, rank: int) -> Callable[[Any, Any], Any]:
        """Return the user's function as one of a row or a batch, and its index or indices."""
        call = self.call
        function, keywords, names, last = call.function, call.fn_kwargs, call.input_columns, (rank,) * call.with_rank
        if names is None and not call.with_indices:
            return (
                (lambda data, _: function(data, *last, **keywords))
                if last or keywords
                else lambda data, _: function(data)
            )

        def bound(data: Any, where: Any) -> Any:
            arguments = [data] if names is None else [data[name] for name in names]
            if call.with_indices:
                arguments.append(list(where) if call.batched else where)
            return function(*arguments, *last, **keywords)

        return bound

    def row_maker(self) -> Callable[[Chunk, int], Any]:
        if self.is_lazy:
            return LazyRow
        return lambda chunk, at: self._formatter.rows([chunk.stored(name).slice(at, 1) for name in self.shown], 1)[0]

    def _batch_outputs(self, function: Callable[[Any, Any], Any], start: int, stop: int) -> Iterator[Output]:
        chunk = self.chunk(start, stop)
        try:
            batch = (
                LazyBatch(chunk, 0)
                if self.is_lazy
                else self._formatter.batch([chunk.stored(name) for name in self.shown])
            )
            result = function(batch, chunk.rows)
        except Exception as error:
            entry = self.skip_or_raise(error, chunk, start, stop)
        else:
            yield self.from_batch(chunk, batch, result)
            return
        if stop - start == 1:
            yield Output(None, stop, [entry])
            return
        middle = (start + stop) // 2  # Halve the batch until the rows at fault are alone.
        yield from self._batch_outputs(function, start, middle)
        yield from self._batch_outputs(function, middle, stop)

    def skip_or_raise(self, error: Exception, chunk: Chunk, start: int, stop: int) -> dict[str, Any]:
        """Return the record of a skipped row. It leaves out the message, which may quote the row."""
        if self.call.on_error == "raise" or chunk.read_error is not None or isinstance(error, MemoryError):
            error.add_note(
                f"arrowset: raised at {f'row {start}' if stop - start == 1 else self.describe(start, stop)}."
            )
            raise error
        return {"row": start, "error": type(error).__name__}

    @abstractmethod
    def from_rows(self, function: Callable[[Any, Any], Any], chunk: Chunk, deadline: float) -> Output:
        """Call the function on the chunk's rows, or on as many as fit the deadline and the memory bound."""

    @abstractmethod
    def from_batch(self, chunk: Chunk, batch: Any, result: Any) -> Output:
        """Turn what the function returned for a batch into output."""
