"""Parquet and Arrow IPC files. Features that `datasets` described in them carry over."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from arrowset.sources.inputs import InputFile
from arrowset.sources.reader import BATCH_BYTES, PIECE_BYTES, Piece, Reader, Reading, even_pieces, missing_columns
from arrowset.values import arrays, huggingface, types
from arrowset.values.cast import cast


def with_features(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, names: Sequence[str] | None
) -> Iterator[pa.Table]:
    """Yield an empty table, so that even a file with no rows has columns, and then each batch, checked."""
    marked = huggingface.with_features(schema, huggingface.described_in(schema))
    marked = pa.schema(
        [field.with_type(types.plain_type(field.type)) for field in map(marked.field, names or marked.names)]
    )
    yield pa.Table.from_batches([], marked)
    for batch in batches:
        batch.validate(full=True)
        yield arrays.table_of([cast(batch.column(field.name), field.type) for field in marked], marked)


@dataclass(frozen=True)
class Parquet(Reader):
    endings = (".parquet", ".pq")

    columns: Sequence[str] | None = None
    filters: Any = None

    def pieces(self, file: InputFile) -> list[Piece]:
        if file.size < 2 * PIECE_BYTES or not file.is_plain:
            return super().pieces(file)
        import pyarrow.parquet as pq

        with file.open_seekable() as stream:
            return even_pieces(file, pq.ParquetFile(stream).num_row_groups)

    def batches(self, reading: Reading) -> Iterator[Any]:
        import pyarrow.parquet as pq

        piece = reading.piece
        with piece.file.open_seekable() as stream:
            parquet = pq.ParquetFile(
                stream, buffer_size=2**20, arrow_extensions_enabled=True, coerce_int96_timestamp_unit="us"
            )
            missing_columns(piece.file, self.columns, parquet.schema_arrow.names)
            groups = range(parquet.num_row_groups)[piece.start : piece.stop]
            yield from with_features(self._filtered(parquet, groups), parquet.schema_arrow, self.columns)

    def _filtered(self, parquet: Any, groups: range) -> Iterator[pa.RecordBatch]:
        import pyarrow.parquet as pq

        condition = None if self.filters is None else pq.filters_to_expression(self.filters)
        for number in groups:
            group = parquet.metadata.row_group(number)
            count = max(1, min(2**17, group.num_rows * BATCH_BYTES // max(group.total_byte_size, 1)))
            for batch in parquet.iter_batches(count, [number], self.columns if condition is None else None):
                yield from (
                    [batch] if condition is None else pa.Table.from_batches([batch]).filter(condition).to_batches()
                )


@dataclass(frozen=True)
class Arrow(Reader):
    endings = (".arrow", ".arrows", ".feather", ".ipc")

    columns: Sequence[str] | None = None

    def batches(self, reading: Reading) -> Iterator[Any]:
        with reading.piece.file.open_seekable() as stream:
            is_file = stream.read(6) == b"ARROW1"
            stream.seek(0)
            reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
            missing_columns(reading.piece.file, self.columns, reader.schema.names)
            batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
            yield from with_features(batches, reader.schema, self.columns)
