"""Shard tables: Arrow files that say everything about shards but their values."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from arrowset.store.files import File, corrupt
from arrowset.store.folder import Folder
from arrowset.store.manifest import Table
from arrowset.values import arrays, types
from arrowset.values.arrays import NDArray
from arrowset.values.lazy import lazy

_SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "bytes": pa.int64(),
        "xxh3": pa.uint64(),
        "schema": pa.dictionary(pa.int32(), pa.binary()),
        "batches": pa.list_(pa.struct({"offset": pa.int64(), "rows": pa.int64(), "header_xxh3": pa.uint64()})),
    }
)


class Layout:
    """The physical schema of a shard, the column id of each field, and which fields widening could change."""

    def __init__(self, encoded: bytes) -> None:
        recorded = pa.ipc.read_schema(pa.py_buffer(encoded))
        self.encoded, self.schema = encoded, recorded.remove_metadata()
        self.ids: list[int] = json.loads(recorded.metadata[b"arrowset:ids"])
        self.extremes: list[int] = json.loads(recorded.metadata[b"arrowset:extremes"])
        self.position = dict(zip(self.ids, range(len(self.schema)), strict=True))
        if any(types.plain_type(field.type) != field.type for field in self.schema):
            raise ValueError("a shard has a dictionary, view or run-end type")

    @staticmethod
    def of(schema: pa.Schema, ids: Sequence[int], extremes: Sequence[int]) -> Layout:
        notes = {"arrowset:ids": json.dumps(list(ids)), "arrowset:extremes": json.dumps(sorted(extremes))}
        return _layout(schema.with_metadata(notes).serialize().to_pybytes())

    def relabelled(self, ids: Sequence[int]) -> Layout:
        return self if list(ids) == self.ids else Layout.of(self.schema, ids, self.extremes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _layout, (self.encoded,)

    @lazy
    def has_maps(self) -> bool:
        return any(pa.types.is_map(part.type) for field in self.schema for part in types.descendants(field))


@lru_cache(maxsize=1024)
def _layout(encoded: bytes) -> Layout:
    return Layout(encoded)


class Batch(NamedTuple):
    """A record batch: where its message starts, its rows, and the checksum of the message's header."""

    offset: int
    rows: int
    header_xxh3: int


class Shard(NamedTuple):
    file: File
    layout: Layout
    batches: tuple[Batch, ...]

    @property
    def rows(self) -> int:
        return sum(batch.rows for batch in self.batches)


def encode_shards(shards: Sequence[Shard]) -> pa.Buffer:
    def column(values: Any, dtype: Any) -> pa.Array:
        return arrays.from_numpy(np.fromiter(values, dtype))

    numbered: dict[bytes, int] = {}
    which = column((numbered.setdefault(shard.layout.encoded, len(numbered)) for shard in shards), np.int32)
    batches = [batch for shard in shards for batch in shard.batches]
    fields = [column((batch[at] for batch in batches), dtype) for at, dtype in enumerate(("i8", "i8", "u8"))]
    listed = _SCHEMA.field("batches").type
    offsets = arrays.offsets_from(np.array([len(shard.batches) for shard in shards]))
    columns = [
        arrays.from_strings([shard.file.path for shard in shards], pa.string()),
        column((shard.file.bytes for shard in shards), np.int64),
        column((shard.file.xxh3 for shard in shards), np.uint64),
        pa.DictionaryArray.from_arrays(which, arrays.from_strings(list(numbered), pa.binary())),
        arrays.make_list(listed, offsets, arrays.make_struct(listed.value_type, len(batches), fields)),
    ]
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, _SCHEMA) as writer:
        writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=_SCHEMA))
    return sink.getvalue()


class ShardTable:
    """A shard table that has been read and checked. It makes a `Shard` only when asked for one."""

    def __init__(self, folder: Folder, table: Table) -> None:
        self._name = folder.name(table.file.path)
        data = folder.load(table.file)
        try:
            # The stream inside the file has the same content, and reading it starts no thread.
            reader = pa.ipc.open_stream(data[8:])
            if reader.schema != _SCHEMA:
                raise ValueError("its columns are not those of a shard table")
            batch = reader.read_next_batch()
            batch.validate(full=True)
            self._paths, self._bytes, self._xxh3, self._schemas, batches = batch.columns
            self.first_batch = arrays.offsets_of(batches)
            self._batches = [arrays.numbers(field) for field in batches.values.flatten()]
            self.batch_rows = self._batches[1]
            counts = (len(batch), self.first_batch[0], self.first_batch[-1], self.batch_rows.sum(dtype=np.float64))
            if counts != (table.shards, 0, len(self.batch_rows), table.rows) or self.batch_rows.min() < 0:
                raise ValueError("its counts differ from the manifest's")
        except (ValueError, OSError, StopIteration, pa.ArrowException) as error:
            raise corrupt(self._name, f"is not a valid shard table ({error})") from None

    def __len__(self) -> int:
        return len(self._paths)

    def __iter__(self) -> Iterator[Shard]:
        return map(self._shard, range(len(self)))

    @lazy
    def layouts(self) -> list[Layout]:
        try:
            return [_layout(encoded) for encoded in self._schemas.dictionary.to_pylist()]
        except (ValueError, TypeError, KeyError, OSError, RecursionError, pa.ArrowException) as error:
            raise corrupt(self._name, f"holds an invalid schema ({error})") from None

    @lazy
    def _columns(self) -> tuple[Any, ...]:
        return tuple(map(arrays.numbers, (self._bytes, self._xxh3, self._schemas.indices)))

    @property
    def shard_bytes(self) -> NDArray:
        return arrays.numbers(self._bytes)

    @property
    def widest_row(self) -> float:
        """The mean size of a row, in the record batch where that is largest."""
        starts = self._batches[0]
        stops = np.append(starts[1:], 0)
        stops[self.first_batch[1:] - 1] = self.shard_bytes
        return float(((stops - starts) / np.maximum(self.batch_rows, 1)).max())

    def paths(self) -> list[str]:
        return self._paths.to_pylist()  # type: ignore[no-any-return]

    def file(self, row: int) -> File:
        return File(self._paths[row].as_py() or "", self._columns[0].item(row), self._columns[1].item(row))

    def layout(self, row: int) -> Layout:
        return self.layouts[self._columns[2].item(row)]  # type: ignore[no-any-return]

    def batch(self, number: int) -> Batch:
        """Return a record batch, counted through all shards."""
        offsets, rows, checksums = self._batches
        return Batch(offsets.item(number), rows.item(number), checksums.item(number))

    def _shard(self, row: int) -> Shard:
        start, stop = self.first_batch[row : row + 2].tolist()
        batches = tuple(map(Batch, *[field[start:stop].tolist() for field in self._batches]))
        return Shard(self.file(row), self.layout(row), batches)
