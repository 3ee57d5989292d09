"""Rows that the program already has: lists, generators and Arrow streams."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from arrowset.errors import ArgumentError, ArgumentTypeError
from arrowset.pipeline.job import Job, Output
from arrowset.pipeline.progress import Progress
from arrowset.pipeline.results import Execution, Result, run_jobs
from arrowset.values import types
from arrowset.values.encode import Encoder
from arrowset.values.features import declared_fields
from arrowset.values.row_buffer import batches_of, columns_of
from arrowset.views.indexed import even_parts
from arrowset.views.opening import temporary


def encoded(batches: Iterable[Any], encoder: Encoder) -> Iterator[pa.Table]:
    rows = 0
    for batch in batches:
        table = encoder.table(batch, rows)
        rows += len(table)
        yield table


def from_batches(batches: Iterable[Any], features: Any, cache_dir: Any = None) -> Result:
    """Store batches until this process ends. A declared column that no row has is an error."""
    encoder = Encoder(declared_fields(features))
    tables = encoded(batches, encoder)
    rows, fingerprint = temporary(
        list(tables) if isinstance(batches, list) else tables, cache_dir, not isinstance(batches, list)
    )
    if missing := [name for name in encoder.declared if name not in rows.schema.names]:
        if rows.num_rows:
            raise ArgumentError(f"features= names {missing}, but the columns are {rows.schema.names}.")
        rows, fingerprint = temporary(
            [pa.schema([*rows.schema, *(encoder.declared[name] for name in missing)]).empty_table()]
        )
    return Result(rows, fingerprint)


def from_rows(rows: Iterable[Mapping[str, Any]], features: Any) -> Result:
    if type(rows) is list and set(map(type, rows)) == {dict}:
        return from_batches([columns_of(rows)], features)
    return from_batches(batches_of(rows), features)


def arrow_batches(data: Any) -> Iterable[Any]:
    """Return the batches of anything Arrow. Even one with no rows gives a batch, so that its schema is kept."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return [data]
    if not hasattr(data, "__arrow_c_stream__"):
        raise ArgumentTypeError(f"Expected an object with __arrow_c_stream__, not {type(data).__name__}.")

    def batches() -> Iterator[Any]:
        reader = data if isinstance(data, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(data)
        yield pa.Table.from_batches([], reader.schema)
        yield from reader

    return batches()


def _rows_from(generator: Callable[..., Any], arguments: Mapping[str, Any]) -> Iterable[Any]:
    if not isinstance(rows := generator(**arguments), Iterable):
        raise ArgumentTypeError(f"The generator must yield rows, but it returned {type(rows).__name__}.")
    return rows


class GeneratorJob(Job):
    """Calls a generator once for each share of the lists among its arguments."""

    unit = "calls"

    def __init__(self, generator: Callable[..., Any], shares: list[dict[str, Any]], encoder: Encoder) -> None:
        self.generator, self.shares, self.encoder, self.units = generator, shares, encoder, len(shares)

    def user_code(self) -> Any:
        return self.generator

    def cuts(self) -> range:
        return range(self.units + 1)

    def describe(self, start: int, stop: int) -> str:
        return f"share {start + 1} of {self.units} of gen_kwargs"

    def outputs(self, start: int, stop: int, rank: int) -> Iterator[Output]:
        yield from map(Output, encoded(batches_of(_rows_from(self.generator, self.shares[start])), self.encoder))
        yield Output(None, stop)


def from_generator(
    generator: Callable[..., Any], arguments: Mapping[str, Any], features: Any, num_proc: int | None, cache_dir: Any
) -> Result:
    if not callable(generator):
        raise ArgumentTypeError("from_generator needs a function that yields rows, not the generator that it returns.")
    lengths = {name: len(value) for name, value in arguments.items() if isinstance(value, list)}
    count = min(num_proc or 1, max(lengths.values(), default=1))
    if count > 1:
        if len(set(lengths.values())) > 1:
            raise ArgumentError(f"The lists in gen_kwargs are shared out together, so they need one length: {lengths}.")
        bounds = even_parts(max(lengths.values()), count)
        shares = [{**arguments, **{name: arguments[name][start:stop] for name in lengths}} for start, stop in bounds]
        job = GeneratorJob(generator, shares, Encoder(declared_fields(features)))
        return run_jobs({"": job}, Execution("Generating", num_proc, cache_dir=cache_dir))[""]

    def counted(progress: Progress) -> Iterator[Any]:
        for batch in batches_of(_rows_from(generator, arguments)):
            progress.advance(len(next(iter(batch.values()), ())))
            yield batch

    with Progress("Generating", None) as progress:
        return from_batches(counted(progress), features, cache_dir)


def frame_columns(frame: Any, preserve_index: bool | None) -> Any:
    """Return a DataFrame with its index as columns, unless that only counts the rows."""
    counts_rows = type(frame.index).__name__ == "RangeIndex" and frame.index.name is None
    if preserve_index is False or (preserve_index is None and counts_rows):
        return frame
    names = [name or f"__index_level_{level}__" for level, name in enumerate(frame.index.names)]
    types.require_distinct([*frame.columns, *names])
    return frame.reset_index(names=names)[[*frame.columns, *names]]
