"""The process's one bounded pool of mappings.

Each set of shards has an arena: its mappings, and the address tables that point into them. An arena only grows, so a
reader that holds one needs no lock, and nothing that it reads can be unmapped under it. Evicting gives the set a new,
smaller arena; the mappings go when the last reader lets go of the old one.
"""

from __future__ import annotations

import copy
import os
import threading
import weakref
from collections.abc import Collection
from contextlib import suppress
from itertools import count
from typing import Protocol

import pyarrow as pa

from arrowset.read.mapped_column import MappedColumn
from arrowset.read.opened_batch import OpenedBatch


class Arena:
    def __init__(self) -> None:
        self.token = object()  # Lets a cache recognise this arena without keeping its mappings alive.
        self.mappings: dict[int, pa.Buffer] = {}  # By shard, oldest first.
        self.columns: dict[int, MappedColumn] = {}
        self.opened: dict[int, OpenedBatch] = {}  # By record batch.


class Holder(Protocol):
    arena: Arena

    def batches_of(self, shard: int) -> range: ...


def _system_limit() -> int:
    with suppress(OSError, ValueError), open("/proc/sys/vm/max_map_count", "rb") as file:
        return min(int(file.read()), 2**20)
    return 65530


limit = _system_limit() // 3
lock = threading.Lock()  # Guards every change to an arena.
is_tight = False  # Once true, slices are copied: the caller's arrays would keep evicted shards mapped.

_holders: weakref.WeakKeyDictionary[Holder, int] = weakref.WeakKeyDictionary()  # When each last needed a shard.
_clock = count()
_count = 0  # At least the number of mappings. It overstates them after a set of shards is freed.

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def admit(holder: Holder, mappings: dict[int, pa.Buffer]) -> Arena:
    """Return the holder's arena with these shards in it, after making room. Call with the lock held."""
    global _count, is_tight
    _holders[holder] = next(_clock)
    new = [shard for shard in mappings if shard not in holder.arena.mappings]
    if _count + len(new) > limit:
        _count = sum(len(other.arena.mappings) for other in _holders)
    if _count + len(new) > limit:
        is_tight = True
        for other in sorted(_holders, key=_holders.__getitem__):
            excess = _count + len(new) - (limit - limit // 8)  # Evicting copies tables, so do it in large steps.
            if excess <= 0:
                break
            evict(
                other,
                [shard for shard in other.arena.mappings if other is not holder or shard not in mappings][:excess],
            )
    _count += len(new)
    holder.arena.mappings.update((shard, mappings[shard]) for shard in new)
    return holder.arena


def evict(holder: Holder, shards: Collection[int]) -> None:
    """Give the holder an arena without these shards. Call with the lock held."""
    global _count
    old, new, gone = holder.arena, Arena(), set(shards)
    new.mappings = {shard: data for shard, data in old.mappings.items() if shard not in gone}
    if new.mappings:
        new.columns = copy.deepcopy(old.columns)
        for batches in map(holder.batches_of, gone):
            for column in new.columns.values():
                column.forget(batches.start, batches.stop)
    _count -= len(old.mappings) - len(new.mappings)
    holder.arena = new
