"""A view as a stored split: self-contained, and with no byte of any row or column that the view dropped."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import pyarrow as pa

from arrowset.errors import ArgumentError
from arrowset.read.catalog import Source
from arrowset.store import files
from arrowset.store.files import File
from arrowset.store.folder import WritableFolder
from arrowset.store.index_file import encode_index
from arrowset.store.manifest import Group, Segment, Split
from arrowset.store.shard_table import Layout, Shard
from arrowset.store.shard_writer import ShardWriter
from arrowset.store.splits import labelled
from arrowset.store.staging import Staging
from arrowset.values import types
from arrowset.views.indexed import Indexed, even_parts
from arrowset.views.indexes import Index, OnDisk
from arrowset.views.rows import Rows, only, scan
from arrowset.views.stored import Stored
from arrowset.views.zipped import column_groups


@dataclass(frozen=True)
class Sharding:
    """How to cut rows into shards. Asking for a size or a number rewrites every shard."""

    max_bytes: int | None = None
    count: int | None = None
    in_place: Container[str] = ()  # Shards that are in the folder already, and need no link.
    merged: Container[str] = ()  # Shards too small to keep.

    @property
    def rewrites(self) -> bool:
        return self.max_bytes is not None or self.count is not None


class Saver:
    """Writes one view. `progress` is told of each run of rows that is done, as a share of the whole."""

    def __init__(self, staging: Staging, rows: Rows, sharding: Sharding, progress: Callable[[float], object]) -> None:
        self._staging, self._rows, self._sharding, self._progress = staging, rows, sharding, progress
        self._indexes: dict[int, File] = {}

    def split(self, fingerprint: str) -> Split:
        rows = self._rows
        if not rows.num_rows:
            return Split(rows.schema, (), fingerprint)
        if not len(rows.schema):
            raise ArgumentError(f"A dataset of {rows.num_rows} rows but no column cannot be saved.")
        groups = [] if self._sharding.rewrites else [self._reusing(group) for group in column_groups(rows)]
        kept = [group for group in groups if group is not None]
        covered = {column for group in kept for column in group.columns}
        if rest := [name for column, name in enumerate(rows.schema.names) if column not in covered]:
            kept.append(self._group(rest, self._rewritten(only(rows, rest), range(rows.num_rows)), None))
        return Split(rows.schema, (Segment(rows.num_rows, tuple(kept)),), fingerprint)

    def _reusing(self, group: Rows) -> Group | None:
        """Save a column group by linking the shards that it keeps whole. None if it keeps none."""
        whole = [
            entry for entry in whole_shards(group, self._rows.schema) if entry[2].file.path not in self._sharding.merged
        ]
        if not whole:
            return None
        base, index, run = _unwrapped(group)
        shards, done = [], run.start
        for start, source, shard in whole:
            shards += self._rewritten(base, range(done, start))
            if shard.file.path not in self._sharding.in_place:
                shard = shard._replace(file=self._staging.adopt(source.folder, shard.file, files.SHARDS))
            shards.append(shard)
            self._advance(shard.rows, base)
            done = start + shard.rows
        shards += self._rewritten(base, range(done, run.stop))
        return self._group(base.schema.names, shards, None if index is None else self._index_file(index, base.num_rows))

    def _rewritten(self, rows: Rows, run: range) -> list[Shard]:
        if not run:
            return []
        count = self._sharding.count
        writer = ShardWriter(self._staging, 2**62 if count else self._sharding.max_bytes)
        for start, stop in even_parts(len(run), count or 1):
            for _, table in scan(rows, run.start + start, run.start + stop):
                writer.write(table)
                self._advance(len(table), rows)
            writer.end_shard()
        return labelled(writer.finish().shards, self._rows.schema)

    def _advance(self, count: int, rows: Rows) -> None:
        self._progress(count * len(rows.schema) / len(self._rows.schema))

    def _index_file(self, index: Index, base_rows: int) -> File:
        if id(index) not in self._indexes:
            if isinstance(index, OnDisk):
                file = self._staging.adopt(index.folder, index.file, files.INDEXES)
            else:
                file = self._staging.write(files.INDEXES, encode_index(index.blocks(), index.length, base_rows))
            self._indexes[id(index)] = file
        return self._indexes[id(index)]

    def _group(self, names: Sequence[str], shards: list[Shard], order: File | None) -> Group:
        schema: pa.Schema = self._rows.schema
        return Group(tuple(map(schema.get_field_index, names)), (self._staging.write_table(shards),), order)


def _unwrapped(group: Rows) -> tuple[Rows, Index | None, range]:
    """Split a column group into its base, and either an index or the run of base rows that it shows."""
    if not isinstance(group, Indexed):
        return group, None, range(group.num_rows)
    return group.base, None if group.run else group.index, group.run or range(group.base.num_rows)


def whole_shards(group: Rows, schema: pa.Schema) -> list[tuple[int, Source, Shard]]:
    """Return the shards of which a column group keeps every row and column, each with its first row.

    Their fields get the ids that their columns have in `schema`.
    """
    base, index, run = _unwrapped(group)
    if not isinstance(base, Stored) or (index is not None and not index.is_complete):
        return []
    new_ids = list(map(schema.get_field_index, base.schema.names))
    class_names = [types.all_label_names(field) for field in schema]
    relabelled: dict[tuple[Layout, int], Layout | None] = {}
    whole, start = [], 0
    for source, shard in base.shards.shards():
        if (key := (shard.layout, id(source))) not in relabelled:
            renumbered = {source.ids[column]: new for column, new in zip(base.columns, new_ids)}
            ids = [renumbered[column] for column in shard.layout.ids if column in renumbered]
            # Class names are data too. What `datasets` saved is not in the IPC file format.
            is_kept = len(ids) == len(shard.layout.ids) and isinstance(source.folder, WritableFolder)
            is_kept &= all(
                types.all_label_names(field) in ([], class_names[new]) for field, new in zip(shard.layout.schema, ids)
            )
            relabelled[key] = shard.layout.relabelled(ids) if is_kept else None
        if (layout := relabelled[key]) and run.start <= start and start + shard.rows <= run.stop:
            whole.append((start, source, shard._replace(layout=layout)))
        start += shard.rows
    return whole
