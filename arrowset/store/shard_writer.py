"""Cut a stream of tables into record batches and shards, sized in bytes."""

from __future__ import annotations

from typing import Any, NamedTuple

import pyarrow as pa

from arrowset.errors import SchemaError
from arrowset.store import files
from arrowset.store.shard_file import header_checksum
from arrowset.store.shard_table import Batch, Layout, Shard
from arrowset.store.staging import Staging
from arrowset.values import arrays, types
from arrowset.values.arrays import Column
from arrowset.values.cast import conform
from arrowset.values.widen import has_extremes, widen_schemas

BATCH_BYTES = 32 * 2**20
DEFAULT_SHARD_BYTES = 256 * 10**6
_MOST_SMALL_TABLES = 128  # A table of a few rows takes far more memory than its values do.
IPC_OPTIONS = pa.ipc.IpcWriteOptions(metadata_version=pa.ipc.MetadataVersion.V5, allow_64bit=True, use_threads=False)


class Written(NamedTuple):
    """Shards in row order, and a schema wide enough for all of them."""

    schema: pa.Schema
    shards: list[Shard]

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)


class Pieces:
    """A sink that collects what Arrow's IPC writer emits. The large pieces are the arrays' own buffers."""

    closed = False

    def __init__(self) -> None:
        self._pieces: list[Any] = []

    def write(self, piece: Any) -> None:
        self._pieces.append(piece)

    def drain(self) -> list[Any]:
        pieces, self._pieces = self._pieces, []
        return pieces


class _OpenShard:
    def __init__(self, staging: Staging, schema: pa.Schema) -> None:
        self._staging, self._schema, self._sink = staging, schema, Pieces()
        self._writer = pa.ipc.new_file(self._sink, schema, options=IPC_OPTIONS)
        self._batches: list[Batch] = []
        self._extremes: set[int] = set()
        self.file = staging.start(files.SHARDS)

    def write(self, columns: list[pa.Array]) -> None:
        self._extremes.update(at for at, column in enumerate(columns) if has_extremes(column))
        self._writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=self._schema))
        pieces = self._sink.drain()
        start = 0 if self._batches else 8 + self._schema.serialize().size  # The magic and the schema come first.
        head = b""
        for piece in pieces:
            head += piece
            if len(head) >= start + 8 + int.from_bytes(head[start + 4 : start + 8], "little"):
                break
        self._batches.append(Batch(self.file.size + start, len(columns[0]), header_checksum(head, start)))
        self.file.write_behind(pieces)

    def close(self) -> Shard:
        self._writer.close()
        self.file.write(self._sink.drain())
        layout = Layout.of(self._schema, range(len(self._schema)), list(self._extremes))
        return Shard(self._staging.finish(self.file), layout, tuple(self._batches))


class ShardWriter:
    """Writes tables whose types may widen along the way. A shard that is already written keeps its narrower types."""

    def __init__(self, staging: Staging, max_shard_bytes: int | None = None, schema: pa.Schema | None = None) -> None:
        self._staging, self._max_shard_bytes, self.schema = staging, max_shard_bytes or DEFAULT_SHARD_BYTES, schema
        self._shards: list[Shard] = []
        self._shard: _OpenShard | None = None
        self._pending: list[pa.Table] = []
        self._pending_bytes = self._merged = self.rows = 0
        self._borrowed = False

    def write(self, table: pa.Table, borrowed: bool = False) -> None:
        """Add rows. If their memory is `borrowed`, its owner may change it after this call."""
        table, self._borrowed = self._widened(table), borrowed
        self.rows += len(table)
        while len(table):
            shard_room = self._max_shard_bytes - (self._shard.file.size if self._shard else 0)
            count, size = _fitting(table, min(BATCH_BYTES, shard_room) - self._pending_bytes)
            if not count and not self._pending and not (self._shard and size > shard_room):
                count = 1  # A row larger than a batch, or than a shard, goes alone.
            if count:
                self._pending.append(table.slice(0, count))
                self._pending_bytes += size
            table = table.slice(count)
            if not len(table):
                self._settle(borrowed)
            elif shard_room <= BATCH_BYTES or not self._pending:
                self.end_shard()
            else:
                self._flush()

    def end_shard(self) -> None:
        self._flush()
        self._close()

    def finish(self) -> Written:
        """Return the shards written since the last call. They are durable once the staging is flushed."""
        self.end_shard()
        shards, self._shards = self._shards, []
        return Written(self.schema or pa.schema([]), shards)

    def _widened(self, table: pa.Table) -> pa.Table:
        if self.schema is not None and table.schema.equals(self.schema, check_metadata=True):
            return table
        first_row = self.rows
        try:
            wider = widen_schemas([table.schema] if self.schema is None else [self.schema, table.schema])
        except SchemaError as error:
            raise error.shifted(first_row + (arrays.first_value(table[error.column]) or 0)) from None
        try:
            table = conform(table, wider)
            if self.schema is None or not wider.equals(self.schema, check_metadata=True):
                first_row -= sum(map(len, self._pending))
                if self._pending:
                    self._pending, self._merged = [conform(pa.concat_tables(self._pending), wider)], 0
                    self._pending_bytes = self._pending[0].nbytes
                self._close()
                self.schema = wider
        except SchemaError as error:
            raise error.shifted(first_row) from None
        return table

    def _settle(self, borrowed: bool) -> None:
        if self._pending_bytes > BATCH_BYTES // 3:
            self._flush()
        elif len(self._pending) - self._merged >= _MOST_SMALL_TABLES:
            self._pending[self._merged :] = [self._copied(self._pending[self._merged :])]
            self._merged += 1
        elif borrowed:
            self._pending[-1] = self._copied(self._pending[-1:])

    def _copied(self, tables: list[pa.Table]) -> pa.Table:
        return arrays.table_of([arrays.copied(column) for column in pa.concat_tables(tables).columns], self.schema)

    def _flush(self) -> None:
        if self._pending:
            table = pa.concat_tables(self._pending)
            self._pending, self._pending_bytes, self._merged = [], 0, 0
            self._shard = self._shard or _OpenShard(self._staging, self.schema)
            columns = [column.chunk(0) if _is_alone(column) else None for column in table.columns]
            self._shard.write(
                [
                    _scrubbed(arrays.copied(column)) if kept is None else kept
                    for kept, column in zip(columns, table.columns)
                ]
            )
            if self._borrowed and any(kept is not None for kept in columns):
                self._shard.file.wait()

    def _close(self) -> None:
        if self._shard is not None:
            self._shards.append(self._shard.close())
            self._shard = None


def _fitting(table: pa.Table, room: int) -> tuple[int, int]:
    """Return how many leading rows fit `room`, and their bytes. If none does, the bytes are those of the first."""
    count, size = len(table), table.nbytes
    while size > room and count > 1:
        count = max(1, min(count * max(room, 0) // size, count - 1 - count // 1000))
        size = table.slice(0, count).nbytes
    return (count if size <= room else 0), size


def _is_alone(column: Column) -> bool:
    """Whether the column is one array whose buffers hold nothing else. Arrow writes past a slice's end."""
    has_bits = any(pa.types.is_boolean(part.type) for part in types.descendants(pa.field("", column.type)))
    is_plain = column.num_chunks == 1 and not has_bits and not _has_nulls(column.chunk(0))
    return bool(is_plain and column.nbytes == column.get_total_buffer_size())


def _parts(array: pa.Array) -> list[pa.Array]:
    if pa.types.is_struct(array.type):
        return [array.field(position) for position in range(array.type.num_fields)]
    return [array.values] if types.is_list(array.type) or pa.types.is_map(array.type) else []


def _has_nulls(array: pa.Array) -> bool:
    return bool(array.null_count and array.type != pa.null()) or any(map(_has_nulls, _parts(arrays.storage(array))))


def _scrubbed(array: pa.Array) -> pa.Array:
    """Return a fresh array without what lies under its nulls. Arrow nulls a value by flipping a bit and no more."""
    if not _has_nulls(array):
        return array
    if types.is_extension(array.type):
        return pa.ExtensionArray.from_storage(array.type, _scrubbed(array.storage))
    if (valid := arrays.validity(array)) is not None:
        return arrays.spread(_scrubbed(array.filter(arrays.from_numpy(valid))), valid)
    buffers = [None, *array.buffers()[1 : array.type.num_buffers]]
    return pa.Array.from_buffers(array.type, len(array), buffers, 0, 0, list(map(_scrubbed, _parts(array))))
