"""A stored split as a view."""

from __future__ import annotations

from collections.abc import Iterable

import pyarrow as pa

from arrowset.read.catalog import Source
from arrowset.store import cache
from arrowset.store.folder import Folder, MemoryFolder
from arrowset.store.manifest import Group, Segment, Split
from arrowset.store.shard_writer import ShardWriter, Written
from arrowset.store.splits import split_of
from arrowset.store.staging import Staging
from arrowset.views.concatenated import end_to_end, widened
from arrowset.views.indexed import Indexed
from arrowset.views.indexes import OnDisk
from arrowset.views.rows import Rows
from arrowset.views.stored import Stored
from arrowset.views.zipped import zipped

_IN_MEMORY_BYTES = 2**16


def open_split(folder: Folder, split: Split) -> Rows:
    """Return the rows of a split. No file is read until a row is."""
    return end_to_end([_open_segment(folder, split.schema, segment) for segment in split.segments], split.schema)


def _open_segment(folder: Folder, schema: pa.Schema, segment: Segment) -> Rows:
    first, *others = segment.groups
    if not others:
        return _open_group(folder, schema, tuple(range(len(schema))), first, segment.rows)
    elsewhere = {column for group in others for column in group.columns}
    columns = [tuple(column for column in range(len(schema)) if column not in elsewhere), *(g.columns for g in others)]
    groups = [
        _open_group(folder, pa.schema([schema.field(column) for column in ids]), ids, group, segment.rows)
        for ids, group in zip(columns, segment.groups)
    ]
    return zipped(groups, schema.names)


def _open_group(folder: Folder, schema: pa.Schema, ids: tuple[int, ...], group: Group, rows: int) -> Rows:
    stored = Stored.of([Source(folder, table, ids) for table in group.tables], schema)
    if group.order is None:
        return stored
    return Indexed(stored, OnDisk(folder, group.order, rows, stored.num_rows, is_complete=True))


def checked_split(staging: Staging, written: Written, fingerprint: str | None = None) -> Split:
    """Return newly written shards as a split, after making sure that widening the early ones changes no value."""
    first_row = 0
    for shard in written.shards:
        physical = shard.layout.schema
        if any(
            physical.field(at).type != written.schema.field(physical.field(at).name).type
            for at in shard.layout.extremes
        ):
            alone = split_of(staging, Written(physical, [shard]))
            staging.flush()
            widened(open_split(staging.folder, alone), written.schema, first_row)
        first_row += shard.rows
    return split_of(staging, written, fingerprint)


def temporary(tables: Iterable[pa.Table], cache_dir: object = None, borrowed: bool = False) -> tuple[Rows, str]:
    """Store tables until this process ends, and return their rows and fingerprint. One small table stays in memory."""
    stream = iter(tables)
    first = next(stream, None)
    small = first is None or (isinstance(tables, list) and len(tables) == 1 and first.nbytes <= _IN_MEMORY_BYTES)
    staging = Staging(MemoryFolder() if small else cache.temporary_folder(cache_dir))
    try:
        writer = ShardWriter(staging)
        while first is not None:
            writer.write(first, borrowed)
            first = next(stream, None)
        split = checked_split(staging, writer.finish())
    except BaseException:
        staging.close()
        staging.discard(staging.paths)
        raise
    return open_split(staging.folder, split), split.fingerprint
