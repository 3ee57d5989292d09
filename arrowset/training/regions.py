"""The coarsest level of the block shuffle, for shards that come through the cache: visit a few shards at a time."""

from __future__ import annotations

import numpy as np

from arrowset.values.arrays import Ints
from arrowset.views.indexed import Indexed
from arrowset.views.rows import Rows
from arrowset.views.stored import Stored, stored_leaves
from arrowset.views.zipped import column_groups

_SHARDS_A_REGION = 4  # Where shard edges are unknown. One shard in each region is then fetched twice.


def regions_at_once(rows: Rows) -> int:
    """How many regions to mix together; zero if the shards are read in place. Every node must get the same number, so
    it does not depend on the size of the cache.
    """
    if all(leaf.shards.room is None for leaf in stored_leaves(rows)):
        return 0
    return min(max((len(region_bounds(rows)) - 1) // 8, 4), 32)


def region_bounds(rows: Rows) -> Ints:
    """Return the rows at which the shards of the largest column group start, and the end."""
    group = max(column_groups(rows), key=lambda group: sum(leaf.shards.total_bytes for leaf in stored_leaves(group)))
    base, run = (group.base, group.run) if isinstance(group, Indexed) else (group, range(group.num_rows))
    if isinstance(base, Stored) and run:
        return np.unique(np.clip(base.shards.catalog.shard_starts(), run.start, run.stop)) - run.start
    shards = max(sum(source.table.shards for source in leaf.shards.sources) for leaf in stored_leaves(group))
    count = max(1, min(shards // _SHARDS_A_REGION, rows.num_rows))
    return np.array([rows.num_rows * number // count for number in range(count + 1)])
