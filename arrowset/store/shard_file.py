"""Open a record batch of a mapped shard, trusting nothing in it."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from arrowset.store.files import checksum
from arrowset.store.shard_table import Batch, Layout
from arrowset.values import arrays, types


class Damage(Exception):
    """A shard's content is wrong. Whoever knows which file it is turns this into an error that names it."""

    def __init__(self, problem: object, batch: int = -1) -> None:
        super().__init__(problem, batch)
        self.problem, self.batch = str(problem), batch


def header_checksum(data: Any, offset: int) -> int:
    """Hash the header of the IPC message at `offset`: a marker, a length, and that many bytes."""
    view = memoryview(data)
    return checksum(view[offset : offset + 8 + int.from_bytes(view[offset + 4 : offset + 8], "little")])


def open_batch(data: pa.Buffer, layout: Layout, batch: Batch) -> pa.RecordBatch:
    """Parse a record batch's header. Get its columns with `checked_column`."""
    if not 0 <= batch.offset < data.size or header_checksum(data, batch.offset) != batch.header_xxh3:
        raise Damage("the header of a record batch does not match its checksum")
    schema = pa.schema(map(_maps_as_lists, layout.schema)) if layout.has_maps else layout.schema
    try:
        opened = pa.ipc.read_record_batch(data.slice(batch.offset), schema)
    except (OSError, EOFError, pa.ArrowException) as error:
        raise Damage(error) from None
    if opened.num_rows != batch.rows:
        raise Damage(f"a record batch has {opened.num_rows} rows but the manifest says {batch.rows}")
    return opened


def checked_column(data: pa.Buffer, layout: Layout, batch: pa.RecordBatch, position: int) -> pa.Array:
    """Return a column whose buffers are large enough for its rows and lie inside the mapping `data`."""
    try:
        array = batch.column(position)
        array.validate()
        if layout.has_maps:
            array = _lists_as_maps(array, layout.schema.field(position).type)
    except (OSError, pa.ArrowException) as error:
        raise Damage(error) from None
    if len(array) != batch.num_rows:
        raise Damage("a column is not as long as its record batch")
    start = data.address
    stop = start + data.size
    for buffer in array.buffers():  # Compressed buffers lie elsewhere, and empty ones may point anywhere.
        if buffer is not None and buffer.size:
            if not start <= (address := buffer.address) <= stop - buffer.size:
                raise Damage("a buffer lies outside the file")
            if address % 8:
                raise Damage("a buffer is not aligned")
    return array


def require_sound(array: pa.Array) -> None:
    """Check the offsets and the text of just these rows. Arrow's kernels crash on bad offsets that pass `validate`."""
    array = arrays.storage(array)
    kind = array.type
    if types.is_list(kind) or pa.types.is_map(kind):
        if types.list_size(kind) is None:
            offsets = arrays.offsets_of(array)
            if offsets[0] < 0 or offsets[-1] > len(array.values) or (offsets[1:] < offsets[:-1]).any():
                raise Damage("an offset points outside its buffer")
        if not types.is_number(getattr(kind, "value_type", kind)):
            require_sound(arrays.list_parts(array)[1])
    elif pa.types.is_struct(kind):
        for position in range(kind.num_fields):
            require_sound(array.field(position))
    elif not types.is_number(kind):
        try:
            array.validate(full=True)
        except pa.ArrowException as error:
            raise Damage(error) from None


def _maps_as_lists(field: pa.Field) -> pa.Field:
    """Arrow aborts the process when it opens a map with a null key, so maps are opened as the lists that they are."""
    kind = field.type
    parts = [_maps_as_lists(child) for child in types.children(kind)]
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(parts))
    if pa.types.is_map(kind) or types.is_list(kind):
        return field.with_type(types.list_type(parts[0], types.list_size(kind), types.is_large(kind)))
    return field


def _lists_as_maps(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if pa.types.is_map(kind) and any(
        part.null_count or part.buffers()[0] for part in (array.values, array.values.field(0))
    ):
        raise Damage("a map has a null key")
    parts = [array.field(at) for at in range(kind.num_fields)] if pa.types.is_struct(kind) else [array.values]
    children = [_lists_as_maps(part, child.type) for part, child in zip(parts, types.children(kind))]
    return pa.Array.from_buffers(kind, len(array), array.buffers()[: kind.num_buffers], array.null_count, 0, children)
