"""Look after a saved dataset: its versions, its files and its space."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from typing import Any, NamedTuple

from arrowset.errors import (
    ArgumentError,
    ArgumentTypeError,
    CommitConflictError,
    DatasetExistsError,
    DatasetNotFoundError,
    whole_number,
)
from arrowset.pipeline.progress import Progress
from arrowset.store import files, versions
from arrowset.store import vacuum as vacuuming
from arrowset.store.commit import Transaction
from arrowset.store.locations import open_folder
from arrowset.store.manifest import Manifest
from arrowset.store.shard_writer import DEFAULT_SHARD_BYTES
from arrowset.store.staging import writing_to
from arrowset.views.compacting import compacted, rebased

Options = Mapping[str, Any] | None


class Version(NamedTuple):
    """One line of a dataset's history."""

    version: int
    created: datetime.datetime
    operation: str
    num_rows: dict[str, int]
    tags: list[str]
    vacuumed: bool
    commit_id: str


def history(path: Any, *, storage_options: Options = None) -> list[Version]:
    """Return every version, the oldest first."""
    folder = open_folder(path, storage_options)
    numbers = range(1, versions.resolve(folder).version + 1)
    tags, vacuumed = versions.tags(folder), set(versions.listed_versions(folder, "vacuumed"))
    return [
        Version(
            manifest.version,
            datetime.datetime.fromtimestamp(manifest.created, datetime.UTC),
            manifest.operation,
            {name: split.rows for name, split in manifest.splits.items()},
            [name for name, number in tags.items() if number == manifest.version],
            manifest.version in vacuumed,
            manifest.commit_id,
        )
        for manifest in folder.in_parallel(lambda number: versions.read_version(folder, number), numbers)
    ]


def tag(
    path: Any, name: str, version: int | str | None = None, *, delete: bool = False, storage_options: Options = None
) -> int:
    """Name a version, the newest by default, and return its number. Vacuum keeps it until the tag is deleted."""
    folder, file = open_folder(path, storage_options), versions.tag_path(name)
    number = versions.resolve(folder, name if delete else version).version
    with writing_to(folder.location):
        if delete:
            folder.delete(file)
            folder.sync(files.TAGS)
            return number
        try:
            folder.publish(file, files.seal({"version": number}))
        except OSError:
            if not folder.exists(file):
                raise
            if (other := versions.tagged_version(folder, name)) != number:
                raise DatasetExistsError(
                    f"The tag {name!r} names version {other}. Delete it first to move it."
                ) from None
            folder.sync(files.TAGS)
        if folder.exists(versions.vacuumed_path(number)):
            folder.delete(file)
            raise DatasetNotFoundError(f"Version {number} of {folder.location} was removed by vacuum.")
    return number


def verify(path: Any, version: int | str | None = None, *, num_proc: int = 8, storage_options: Options = None) -> int:
    """Check every file of one version, or of all that are kept, and return how many shards and index tables those are.

    Raises `CorruptDatasetError`, naming each bad file.
    """
    from arrowset.store.verify import Verification

    check = Verification(open_folder(path, storage_options), version)
    with Progress("Verifying", sum(file.bytes for file in check.files), "B") as progress:
        check.run(whole_number("num_proc", num_proc, 1), progress.advance)
    return len(check.files)


def vacuum(
    path: Any,
    older_than: datetime.timedelta | float = datetime.timedelta(days=30),
    *,
    dry_run: bool = False,
    storage_options: Options = None,
) -> vacuuming.Vacuumed:
    """Remove versions that were superseded longer ago than `older_than`, and files that crashed writers left.

    A number counts days. It spares the newest version, tags, parts, resumable work and running writers. It cannot see
    readers, so choose an age above your longest job.
    """
    if not isinstance(older_than, datetime.timedelta | int | float):
        raise ArgumentTypeError(f"older_than must be a number of days or a timedelta, not {older_than!r}.")
    age = older_than if isinstance(older_than, datetime.timedelta) else datetime.timedelta(days=older_than)
    if age < datetime.timedelta(0):
        raise ArgumentError(f"older_than must not be negative, but is {older_than}.")
    folder = open_folder(path, storage_options)
    with writing_to(folder.location):
        return vacuuming.vacuum(folder, age.total_seconds(), dry_run)


def compact(path: Any, max_shard_size: int | str | None = None, *, storage_options: Options = None) -> int:
    """Commit the same rows, with the same fingerprint, in fewer shards. Return the newest version's number.

    Shards that are large already stay. Rows that others append meanwhile are kept.
    """
    folder = open_folder(path, storage_options)
    size = DEFAULT_SHARD_BYTES if max_shard_size is None else files.parse_size(max_shard_size)
    versions.resolve(folder)
    with Transaction(folder) as transaction:
        base = transaction.base
        assert base is not None
        with Progress("Compacting", sum(split.rows for split in base.splits.values())) as progress:
            splits = {
                name: compacted(transaction.staging, split, size, progress.advance)
                for name, split in base.splits.items()
            }
        if splits == base.splits:
            return base.version

        def change(newest: Manifest | None) -> Manifest:
            assert newest is not None
            changed = dict(newest.splits)
            for name, split in splits.items():
                now = changed.get(name)
                if now is None or (on_top := rebased(transaction.staging, base.splits[name], split, now)) is None:
                    raise CommitConflictError(f"{folder.location} was rewritten during this compaction. Run it again.")
                changed[name] = on_top
            provenance = {name: value for name, value in newest.provenance.items() if name != "parts"}
            return newest._replace(splits=changed, operation="compact", provenance=provenance)

        return transaction.commit(change).version
