"""Local copies of shards, shared by a node's processes, checked against their checksums, and capped in size."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import xxhash

from arrowset.store import cache, files
from arrowset.store.files import File
from arrowset.store.folder import Folder
from arrowset.store.local import LocalFolder, map_file, replacing, taking_turns
from arrowset.store.staging import writing_to

if TYPE_CHECKING:
    from concurrent.futures import Future

_DOWNLOADS_AT_ONCE = 8
_LOCKS = 4096


def capacity(directory: str, used: int = 0) -> int:
    """`ARROWSET_CACHE_SIZE`, or else half of the disk space that the shards could have."""
    if size := os.environ.get("ARROWSET_CACHE_SIZE"):
        return files.parse_size(size)
    import shutil

    return (shutil.disk_usage(directory).free + used) // 2


class _Cache:
    """One process's view of a cache directory."""

    def __init__(self, cache_dir: Any) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self.directory, self._locks = (
            cache.writable_cache("shards", cache_dir),
            cache.writable_cache("locks", cache_dir),
        )
        self._threads = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE, "arrowset-download")
        self._queued: dict[str, Future[Any]] = {}
        self._guard, self._credit, self._under_way = threading.Lock(), 0, 0
        self.capacity = capacity(self.directory, cache.trim(self.directory, lambda used: used))

    def path(self, folder: Folder, file: File) -> str:
        return os.path.join(self.directory, f"{files.digest(folder.location, file)}.arrow")

    def map(self, folder: Folder, file: File) -> pa.Buffer:
        path = self.path(folder, file)
        if (queued := self._queued.get(path)) is not None and not queued.cancel():
            return queued.result() or self._fetch(folder, file, path)
        return self._fetch(folder, file, path)

    def prefetch(self, folder: Folder, file: File) -> None:
        path = self.path(folder, file)
        if os.path.exists(path):
            cache.touch(path)
        elif path not in self._queued and not files.leaves_folder(file.path):
            future = self._queued[path] = self._threads.submit(self._fetch, folder, file, path)
            future.add_done_callback(lambda _: self._queued.pop(path, None))

    def _present(self, file: File, path: str) -> pa.Buffer | None:
        with suppress(FileNotFoundError):
            if (data := map_file(path)).size == file.bytes:
                cache.touch(path)
                return data
        return None

    def _fetch(self, folder: Folder, file: File, path: str) -> pa.Buffer:
        if (data := self._present(file, path)) is not None:
            return data
        with taking_turns(os.path.join(self._locks, f"shard-{files.checksum(path.encode()) % _LOCKS}")):
            while (data := self._present(file, path)) is None:  # A neighbour may evict it even before it is mapped.
                with self._room_for(file.bytes), suppress(_Evicted):
                    self._download(folder, file, path)
        return data

    def _download(self, folder: Folder, file: File, path: str) -> None:
        hashed, size = xxhash.xxh3_64(), 0
        try:
            with replacing(path) as stream:
                for block in folder.stream(file):
                    with writing_to(self.directory):
                        size += stream.write(block)
                    hashed.update(block)
                files.require_size(folder.name(file.path), size, file)
                files.require_checksum(folder.name(file.path), hashed.intdigest(), file)
        except FileNotFoundError:
            if size != file.bytes:
                raise
            raise _Evicted from None

    @contextmanager
    def _room_for(self, size: int) -> Iterator[None]:
        """Listing the directory for every shard would be quadratic, so each trim buys a little credit."""
        with self._guard:
            self._under_way += size
            self._credit -= size
            if self._credit < 0:
                self._credit = self.capacity // 32
                cache.trim(self.directory, lambda used: max(0, self.capacity - 4 * self._credit - self._under_way))
        try:
            yield
        finally:
            with self._guard:
                self._under_way -= size


class _Evicted(Exception):
    """A download was removed by a trim before it had its name."""


_caches: dict[tuple[int, str, str | None], _Cache] = {}


class CachedShards(Folder):
    """A folder whose shards are mapped from the cache."""

    cache_dir: Any

    @property
    def _cache(self) -> _Cache:
        key = os.getpid(), cache.cache_root(self.cache_dir), os.environ.get("ARROWSET_CACHE_SIZE")
        return _caches.get(key) or _caches.setdefault(key, _Cache(self.cache_dir))

    def _map(self, file: File) -> pa.Buffer:
        return self._cache.map(self, file)

    @property
    def room(self) -> int:
        return self._cache.capacity // 2

    def prefetch(self, files: Sequence[File]) -> None:
        for file in files:
            self._cache.prefetch(self, file)

    def holds(self, file: File) -> bool:
        return os.path.exists(self._cache.path(self, file))


class StagedFolder(CachedShards, LocalFolder):
    """A folder on a filesystem where memory-mapping is slow."""

    def __init__(self, path: str, cache_dir: Any) -> None:
        super().__init__(path)
        self.cache_dir = cache_dir
