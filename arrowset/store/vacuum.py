"""Delete the files that no kept version, part, receipt or live writer needs."""

from __future__ import annotations

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from arrowset.errors import CorruptDatasetError
from arrowset.store import files, heartbeat, versions
from arrowset.store.folder import VersionedFolder
from arrowset.store.manifest import Manifest, Table
from arrowset.store.parts import read_manifests
from arrowset.store.shard_table import ShardTable

_DIRECTORIES = (files.SHARDS, files.TABLES, files.INDEXES)


class Vacuumed(NamedTuple):
    """What a vacuum removed or, in a dry run, would remove."""

    versions: list[int]
    files: list[str]
    bytes: int


def vacuum(folder: VersionedFolder, older_than: float, dry_run: bool) -> Vacuumed:
    """The order of the reads is what makes this safe.

    A file that is listed first belongs to a writer that either still has its heartbeat when those are read, or has
    recorded the file in a receipt, a part or a version by the time that those are read.
    """
    horizon = time.time() - older_than
    present = [f"{directory}/{name}" for directory in _DIRECTORIES for name in folder.list(directory)]
    alive = heartbeat.writers(folder)
    needed = _Needed(folder)
    for name in folder.list(files.WORK):
        needed.add_unless_replaced(read_manifests(folder, f"{files.WORK}/{name}"))
    parts = read_manifests(folder, files.PARTS)
    newest = max(versions.latest_number(folder), *versions.listed_versions(folder), 0)
    if not newest and not folder.list(files.METADATA):
        raise versions.not_found(folder)
    gone = set(versions.listed_versions(folder, "vacuumed"))
    numbers = range(1, newest + 1)
    manifests = dict(zip(numbers, folder.in_parallel(lambda number: versions.read_version(folder, number), numbers)))
    tagged = set(versions.tags(folder).values())
    # A version's age counts from when it was superseded, since a reader may have opened it up to then.
    expired = [n for n in numbers[:-1] if n not in gone and n not in tagged and manifests[n + 1].created <= horizon]
    if not dry_run:
        expired = _retire(folder, expired)
    gone.update(expired)
    needed.add_unless_replaced(_unspent(folder, parts, manifests, gone, dry_run))
    needed.add(manifests[number] for number in numbers if number not in gone)
    needed.add_harmless((manifests[number] for number in gone if number in manifests), set(present))

    def is_garbage(path: str) -> bool:
        made = files.origin(path.rpartition("/")[2])
        return made is not None and path not in needed.paths and not alive.get(made[1]) and made[0] <= horizon

    garbage, size = sorted(filter(is_garbage, present)), 0
    for freed in folder.in_parallel(lambda path: _remove(folder, path, dry_run), garbage):
        size += freed
    for writer in [writer for writer, is_alive in alive.items() if not is_alive and not dry_run]:
        heartbeat.stop(folder, writer)
    return Vacuumed(expired, garbage, size)


def _unspent(
    folder: VersionedFolder, parts: dict[str, Manifest], manifests: dict[int, Manifest], gone: set[int], dry_run: bool
) -> dict[str, Manifest]:
    """Parts are spent once the last version that was made from them is gone: they cannot be committed again."""
    last = max((number for number, manifest in manifests.items() if "parts" in manifest.provenance), default=0)
    spent = {path for path, part in parts.items() if last in gone and part.created <= manifests[last].created}
    if spent and not dry_run:
        folder.in_parallel(folder.delete, list(spent))
        folder.sync(files.PARTS)
    return {path: part for path, part in parts.items() if path not in spent}


def _retire(folder: VersionedFolder, expired: list[int]) -> list[int]:
    """Mark versions as removed. `tag` writes and then looks for this mark, so one of the two sees the other."""
    for number in expired:
        folder.replace(versions.vacuumed_path(number), b"{}")
    tagged = set(versions.tags(folder).values())
    for number in tagged.intersection(expired):
        folder.delete(versions.vacuumed_path(number))
    return [number for number in expired if number not in tagged]


def _remove(folder: VersionedFolder, path: str, dry_run: bool) -> int:
    with suppress(FileNotFoundError):
        size = folder.size(path)
        if not dry_run:
            folder.delete(path)
        return size
    return 0


class _Needed:
    def __init__(self, folder: VersionedFolder) -> None:
        self._folder, self.paths = folder, set[str]()

    def add(self, manifests: Iterable[Manifest]) -> None:
        for group in (
            group for manifest in manifests for split in manifest.splits.values() for group in split.groups()
        ):
            self.paths.update([group.order.path] if group.order else [])
            for table in group.tables:
                self._add_table(table)

    def _add_table(self, table: Table) -> None:
        if table.file.path not in self.paths:
            self.paths.update(ShardTable(self._folder, table).paths())
            self.paths.add(table.file.path)

    def add_harmless(self, manifests: Iterable[Manifest], present: set[str]) -> None:
        """Keep the small tables whose shards all stay, so that appends never cut a lazy reader off."""
        groups = (group for manifest in manifests for split in manifest.splits.values() for group in split.groups())
        for table in {table for group in groups for table in group.tables}:
            if table.file.path in present and table.file.path not in self.paths:
                with suppress(CorruptDatasetError):
                    if self.paths.issuperset(ShardTable(self._folder, table).paths()):
                        self.paths.add(table.file.path)

    def add_unless_replaced(self, manifests: dict[str, Manifest]) -> None:
        """A job that has just committed deletes its receipts and then their tables. Its version is read later."""
        for path, manifest in manifests.items():
            try:
                self.add([manifest])
            except OSError:
                if self._folder.exists(path):
                    raise
