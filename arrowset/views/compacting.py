"""The same split in fewer shards. Row order and index tables stay as they are."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby

import pyarrow as pa

from arrowset.read.catalog import Source
from arrowset.store.manifest import Group, Segment, Split
from arrowset.store.shard_table import Shard, ShardTable
from arrowset.store.shard_writer import ShardWriter
from arrowset.store.staging import Staging
from arrowset.views.rows import scan
from arrowset.views.stored import Stored


def _shards(staging: Staging, group: Group) -> list[Shard]:
    return [shard for table in group.tables for shard in ShardTable(staging.folder, table)]


def compacted(staging: Staging, split: Split, shard_bytes: int, progress: Callable[[float], object]) -> Split:
    def merged(group: Group, share: float) -> Group:
        schema = pa.schema([split.schema.field(column) for column in group.columns])
        rows = Stored.of([Source(staging.folder, table, group.columns) for table in group.tables], schema)
        before, after, start = _shards(staging, group), list[Shard](), 0
        for is_small, same in groupby(before, lambda shard: shard.file.bytes < shard_bytes // 2):
            run = list(same)
            stop = start + sum(shard.rows for shard in run)
            if is_small and len(run) > 1:
                writer = ShardWriter(staging, shard_bytes)
                for _, table in scan(rows, start, stop):
                    writer.write(table)
                run = [
                    shard._replace(layout=shard.layout.relabelled(group.columns)) for shard in writer.finish().shards
                ]
            progress((stop - start) * share / rows.num_rows)
            after, start = after + run, stop
        return group if after == before else group._replace(tables=(staging.write_table(after),))

    segments = [
        Segment(rows, tuple(merged(group, rows / len(groups)) for group in groups)) for rows, groups in split.segments
    ]
    return split._replace(segments=tuple(segments))


def rebased(staging: Staging, before: Split, after: Split, now: Split) -> Split | None:
    """Put the compacted shards of `after` into `now`, which is `before` plus appends. None if it is something else."""
    if now == before:
        return after
    if now.lineage != before.lineage:
        return None
    staging.flush()
    segments = list(now.segments)
    for position, (old, new) in enumerate(zip(before.segments, after.segments)):
        groups = []
        for was, became, current in zip(old.groups, new.groups, segments[position].groups):
            known, present = _shards(staging, was), _shards(staging, current)
            if [shard.file for shard in present[: len(known)]] != [shard.file for shard in known]:
                return None
            groups.append(
                current._replace(tables=(staging.write_table(_shards(staging, became) + present[len(known) :]),))
            )
        segments[position] = segments[position]._replace(groups=tuple(groups))
    return now._replace(segments=tuple(segments))
