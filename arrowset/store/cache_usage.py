"""Measure and prune the cache."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from arrowset.store import cache, heartbeat
from arrowset.store.local import LocalFolder

PARTS = {
    "files": "what load_dataset has read",
    "maps": "results of load_from_cache_file=True",
    "shards": "copies of remote and staged shards",
    "shuffles": "index tables of shuffle",
    "huggingface": "indexes and downloads of folders that `datasets` saved",
    "temporary": "results that end with their process",
}


def _entries(part: str) -> list[str]:
    folder = LocalFolder(cache.cache_root())
    return [folder.name(f"{part}/{name}") for name in folder.list(part)]


def _size(entry: str) -> int:
    paths = (
        [os.path.join(root, name) for root, _, names in os.walk(entry) for name in names]
        if os.path.isdir(entry)
        else [entry]
    )
    total = 0
    for path in paths:
        with suppress(OSError):
            total += os.lstat(path).st_size
    return total


def usage() -> dict[str, tuple[int, int]]:
    """Return the entries and the bytes of each part."""
    return {part: (len(entries := _entries(part)), sum(map(_size, entries))) for part in PARTS}


def prune(older_than: float, dry_run: bool) -> int:
    """Remove the entries that were last used longer ago than that many seconds, and return their bytes.

    Temporary folders go only if their process is dead, and nothing goes that a job is still writing.
    """
    horizon, removed = time.time() - older_than, 0
    for part in PARTS:
        for entry in _entries(part):
            with suppress(FileNotFoundError):
                if part == "temporary":
                    is_stale = cache.is_abandoned(os.path.basename(entry))
                else:
                    is_stale = os.stat(entry).st_mtime <= horizon and not any(
                        heartbeat.writers(LocalFolder(entry)).values()
                    )
                removed += _size(entry) * is_stale
                if is_stale and not dry_run:
                    (cache.remove if os.path.isdir(entry) else os.unlink)(entry)
    return removed
