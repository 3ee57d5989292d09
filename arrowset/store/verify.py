"""Read every file of a dataset, and compare it with its checksum."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import xxhash

from arrowset.errors import CorruptDatasetError, UnsupportedFormatError
from arrowset.store import files, versions
from arrowset.store.files import File
from arrowset.store.folder import VersionedFolder
from arrowset.store.manifest import Manifest, Table
from arrowset.store.shard_table import ShardTable


class Verification:
    """Finds the files of the given versions, or of all that are kept. `problems` names each bad one."""

    def __init__(self, folder: VersionedFolder, version: int | str | None) -> None:
        self._folder, self.problems = folder, dict[str, None]()
        self._tables: set[Table] = set()
        self.files: dict[File, None] = {}
        if version is not None:
            self._collect([versions.resolve(folder, version)])
            return
        newest = max(versions.latest_number(folder), *versions.listed_versions(folder), 0)
        if not newest:
            raise versions.not_found(folder)
        for name in folder.list(files.TAGS):
            if not name.startswith("."):
                with self._noting():
                    versions.tagged_version(folder, name.removesuffix(".json"))
        for number in sorted(set(range(1, newest + 1)) - set(versions.listed_versions(folder, "vacuumed"))):
            with self._noting():
                self._collect([versions.read_version(folder, number)])

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except (CorruptDatasetError, UnsupportedFormatError) as error:
            self.problems[str(error).removesuffix(files.RESTORE_ADVICE)] = None

    def _collect(self, manifests: Iterable[Manifest]) -> None:
        for group in (
            group for manifest in manifests for split in manifest.splits.values() for group in split.groups()
        ):
            self.files |= dict.fromkeys([group.order] if group.order else [])
            for table in set(group.tables) - self._tables:
                self._tables.add(table)
                with self._noting():
                    self.files |= dict.fromkeys(shard.file for shard in ShardTable(self._folder, table))

    def run(self, threads: int, progress: Callable[[float], object]) -> None:
        with ThreadPoolExecutor(threads) as pool:
            for file in pool.map(self._check, self.files):
                progress(file.bytes)
        if self.problems:
            count = len(self.problems)
            raise CorruptDatasetError(
                f"{self._folder.location} has {count} bad file{'s' * (count > 1)}:\n" + "\n".join(sorted(self.problems))
            )

    def _check(self, file: File) -> File:
        name, hashed, size = self._folder.name(file.path), xxhash.xxh3_64(), 0
        with self._noting():
            if files.leaves_folder(file.path):
                raise files.corrupt(name, "is outside the folder")
            try:
                for block in self._folder.stream(file):
                    hashed.update(block)
                    size += len(block)
            except (FileNotFoundError, IsADirectoryError):
                raise files.corrupt(name, "is missing") from None
            except OSError:
                files.require_size(name, self._folder.size(file.path), file)
                raise
            files.require_size(name, size, file)
            files.require_checksum(name, hashed.intdigest(), file)
        return file
