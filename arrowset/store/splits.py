"""Build splits from shards, and put splits end to end without opening a shard."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

from arrowset.store.files import File, digest
from arrowset.store.manifest import Group, Segment, Split, Table
from arrowset.store.shard_table import Shard, ShardTable
from arrowset.store.shard_writer import Written
from arrowset.store.staging import Staging
from arrowset.values.features import Features

_SETTLED_SHARDS = 8192  # A table this long is never rewritten.


def content_fingerprint(written: Written) -> str:
    return digest("shards", schema_digest(written.schema), [shard.file.xxh3 for shard in written.shards])


def schema_digest(schema: pa.Schema) -> str:

    return digest(repr(Features.from_arrow_schema(schema)))


def labelled(shards: Iterable[Shard], schema: pa.Schema) -> list[Shard]:
    """Give the fields of newly written shards the ids that their names have in `schema`."""
    layouts = {}
    result = []
    for shard in shards:
        if shard.layout not in layouts:
            layouts[shard.layout] = shard.layout.relabelled(
                list(map(schema.get_field_index, shard.layout.schema.names))
            )
        result.append(shard._replace(layout=layouts[shard.layout]))
    return result


def split_of(staging: Staging, written: Written, fingerprint: str | None = None) -> Split:
    """Return a split of one segment and one column group."""
    segments: tuple[Segment, ...] = ()
    if written.shards:
        table = staging.write_table(labelled(written.shards, written.schema))
        segments = (Segment(table.rows, (Group(tuple(range(len(written.schema))), (table,)),)),)
    return Split(written.schema, segments, fingerprint or content_fingerprint(written))


class _Draft(NamedTuple):
    """A column group being extended: tables that stay as they are, then shards that still need a table."""

    columns: set[int]
    tables: list[Table]
    shards: list[Shard]
    order: File | None


def joined(staging: Staging, first: Split, others: Sequence[Split], schema: pa.Schema) -> Split:
    """Return the rows of `first` and then of `others`. `schema` is `first`'s, widened, with new columns at its end."""
    segments = [
        (segment.rows, [_Draft(set(group.columns), list(group.tables), [], group.order) for group in segment.groups])
        for segment in first.segments
    ]
    for split in others:
        ids = list(map(schema.get_field_index, split.schema.names))
        for segment in split.segments:
            drafts = [_draft(staging, group, ids) for group in segment.groups]
            if segments and _continues(segments[-1][1], drafts):
                for earlier, later in zip(segments[-1][1], drafts):
                    earlier.columns.update(later.columns)
                    earlier.shards.extend(later.shards)
                segments[-1] = (segments[-1][0] + segment.rows, segments[-1][1])
            else:
                segments.append((segment.rows, drafts))
    finished = tuple(Segment(rows, tuple(_group(staging, draft) for draft in drafts)) for rows, drafts in segments)
    fingerprint = digest("concatenate", [split.fingerprint for split in (first, *others)])
    return Split(schema, finished, fingerprint, first.lineage)


def _draft(staging: Staging, group: Group, ids: list[int]) -> _Draft:
    shards = [
        shard._replace(layout=shard.layout.relabelled([ids[column] for column in shard.layout.ids]))
        for table in group.tables
        for shard in ShardTable(staging.folder, table)
    ]
    return _Draft({ids[column] for column in group.columns}, [], shards, group.order)


def _continues(earlier: list[_Draft], later: list[_Draft]) -> bool:
    """Whether one segment can hold both: neither has an index, and they group their columns alike."""
    if len(earlier) != len(later) or any(draft.order for draft in earlier + later):
        return False
    unions = [a.columns | b.columns for a, b in zip(earlier, later)]
    return sum(map(len, unions)) == len(set().union(*unions))


def _group(staging: Staging, draft: _Draft) -> Group:
    """Write the new table. It absorbs the short ones before it, so that a manifest lists only a few."""
    tables, shards = draft.tables, draft.shards
    while shards and tables and tables[-1].shards < min(3 * len(shards), _SETTLED_SHARDS):
        shards = [*ShardTable(staging.folder, tables.pop()), *shards]
    if shards:
        tables.append(staging.write_table(shards))
    return Group(tuple(sorted(draft.columns)), tuple(tables), draft.order)
