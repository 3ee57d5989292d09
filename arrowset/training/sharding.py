"""Contiguous parts of a dataset, one for each node."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np

from arrowset.dataset import Dataset
from arrowset.errors import ArgumentError, ArgumentTypeError
from arrowset.views.indexed import even_part, even_parts
from arrowset.views.reader import selection


@runtime_checkable
class Shardable(Protocol):
    """Rows that can be indexed, and divided among nodes."""

    def __len__(self) -> int: ...

    def __getitem__(self, key: Any) -> Any: ...

    def split_dataset_by_node(self, *, world_size: int, rank: int) -> Any:
        """Return this rank's contiguous part. The remainder is kept."""


class ShardedDataset:
    """One of `num_shards` contiguous parts of a `Shardable`. They are equally long unless the remainder is kept."""

    def __init__(self, dataset: Shardable, num_shards: int, shard_id: int, *, drop_remainder: bool = True) -> None:
        if not isinstance(dataset, Shardable):
            raise ArgumentTypeError(
                f"{type(dataset).__name__} is not Shardable: it needs __len__, __getitem__ and split_dataset_by_node."
            )
        even_part(len(dataset), num_shards, shard_id)
        if drop_remainder and len(dataset) < num_shards:
            raise ArgumentError(f"{len(dataset)} rows leave {num_shards} shards empty. Pass drop_remainder=False.")
        self.dataset, self.num_shards, self.shard_id, self.drop_remainder = (
            dataset,
            num_shards,
            shard_id,
            drop_remainder,
        )
        self._total = len(dataset) - len(dataset) % num_shards * drop_remainder
        self._rows = range(*even_part(self._total, num_shards, shard_id))
        whole = unwrapped(dataset)
        self._part = whole.select(self._rows) if isinstance(whole, Dataset) else None

    def shard_boundaries(self) -> list[tuple[int, int]]:
        """Return the start and the stop of every shard."""
        return even_parts(self._total, self.num_shards)

    def split_dataset_by_node(self, *, world_size: int, rank: int) -> ShardedDataset:
        """Return a part of this part. The remainder is kept."""
        return ShardedDataset(self, world_size, rank, drop_remainder=False)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, key: Any) -> Any:
        if self._part is not None:
            return self._part[key]
        chosen = selection(key, len(self))
        if isinstance(chosen, int):
            return self.dataset[self._rows[chosen]]
        if isinstance(key, slice):
            rows = self._rows[key]
            return self.dataset[rows.start : rows.stop if rows.stop >= 0 or not rows else None : rows.step]
        return self.dataset[(np.asarray(chosen) + self._rows.start).tolist()]

    def __getitems__(self, indices: Any) -> list[Any]:
        return [self[index] for index in indices] if self._part is None else self._part.__getitems__(indices)

    def __iter__(self) -> Iterator[Any]:
        return map(self.dataset.__getitem__, self._rows) if self._part is None else iter(self._part)

    def __repr__(self) -> str:
        return (
            f"ShardedDataset(shard {self.shard_id} of {self.num_shards}, rows {self._rows.start} to {self._rows.stop})"
        )


def unwrapped(dataset: Any) -> Any:
    """Return the `Dataset` that a `ShardedDataset` shows, if there is one."""
    return dataset._part if isinstance(dataset, ShardedDataset) and dataset._part is not None else dataset
