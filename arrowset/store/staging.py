"""Add files to a folder. They belong to no version until a manifest names them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import xxhash

from arrowset.errors import ArrowsetError, StorageError
from arrowset.store import files
from arrowset.store.files import File
from arrowset.store.folder import Folder, WritableFolder
from arrowset.store.manifest import Table
from arrowset.store.shard_table import Shard, encode_shards

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

_FINISHING_AT_ONCE = 8
_WORTH_A_THREAD = 2**22


@contextmanager
def writing_to(location: str) -> Iterator[None]:
    """Turn the system's errors into one that names the place."""
    try:
        yield
    except OSError as error:
        if isinstance(error, ArrowsetError):
            raise
        message = f"Cannot write to {location}: {error.strerror or error}"
        raise (StorageError(error.errno, message) if error.errno else StorageError(message)) from error


class NewFile:
    """A file that is being written, and hashed on the way."""

    def __init__(self, folder: WritableFolder, path: str) -> None:
        self.path, self.size, self.hash, self._location = path, 0, xxhash.xxh3_64(), folder.location
        self._behind: Future[int] | None = None
        self._held: list[Any] = []
        with writing_to(self._location):
            self.stream = folder.start(path)

    def write(self, pieces: Iterable[Any]) -> None:
        self.wait()
        self.size += self._write(pieces)

    def write_behind(self, pieces: Sequence[Any]) -> None:
        """Write large pieces while the caller prepares the next. Their memory must not change until `wait`."""
        size = sum(map(len, pieces))
        if size < _WORTH_A_THREAD:
            return self.write(pieces)
        from concurrent.futures import ThreadPoolExecutor

        self.wait()
        thread = ThreadPoolExecutor(1, "arrowset-write")
        self._held = list(pieces)
        self.size, self._behind = self.size + size, thread.submit(self._write, self._held)
        return thread.shutdown(wait=False)

    def _write(self, pieces: Iterable[Any]) -> int:
        size = 0
        with writing_to(self._location):
            for piece in pieces:
                size += self.stream.write(piece)
                self.hash.update(piece)
        return size

    def wait(self) -> None:
        behind, self._behind = self._behind, None
        if behind is not None:
            behind.result()
            self._held.clear()  # Here: the allocator of pyarrow 21 does not reuse what another thread frees.


class Staging:
    """The new files of one writer. A pickled copy lets a worker add files under the same writer's name."""

    def __init__(self, folder: WritableFolder, writer: str | None = None) -> None:
        self.folder, self.writer = folder, writer or files.random_id()
        self.paths: list[str] = []
        self._open: list[NewFile] = []
        self._unsynced: set[str] = set()
        self._finishing: deque[Future[None]] = deque()
        self._threads: ThreadPoolExecutor | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Staging, (self.folder, self.writer)

    def _new_path(self, directory: str) -> str:
        self._unsynced.add(directory)
        self.paths.append(files.new_path(directory, self.writer))
        return self.paths[-1]

    def start(self, directory: str) -> NewFile:
        self._open.append(NewFile(self.folder, self._new_path(directory)))
        return self._open[-1]

    def finish(self, new: NewFile) -> File:
        """Close a file. The flush or upload runs beside the writing of the next; `flush` waits for it."""
        new.wait()
        self._open.remove(new)
        if not self.folder.durable:
            with writing_to(self.folder.location):
                self.folder.finish(new.path, new.stream)
        else:
            if self._threads is None:
                from concurrent.futures import ThreadPoolExecutor

                self._threads = ThreadPoolExecutor(_FINISHING_AT_ONCE, "arrowset-finish")
            self._finishing.append(self._threads.submit(self.folder.finish, new.path, new.stream))
            self._wait(_FINISHING_AT_ONCE)
        return File(new.path, new.size, new.hash.intdigest())

    def write(self, directory: str, pieces: Iterable[Any]) -> File:
        new = self.start(directory)
        new.write(pieces)
        return self.finish(new)

    def write_table(self, shards: Sequence[Shard]) -> Table:
        file = self.write(files.TABLES, [encode_shards(shards)])
        return Table(file, len(shards), sum(shard.rows for shard in shards))

    def adopt(self, source: Folder, file: File, directory: str) -> File:
        """Bring in a file of another folder, or of this one, as a hard link or else as a checked copy."""
        path = self._new_path(directory)
        with writing_to(self.folder.location):
            if self.folder.link(path, source, file):
                return file._replace(path=path)
        self.paths.pop()
        copy = self.write(directory, [source.map(file)])
        files.require_checksum(source.name(file.path), copy.xxh3, file)
        return copy

    def _wait(self, in_flight: int) -> None:
        with writing_to(self.folder.location):
            while len(self._finishing) > in_flight:
                self._finishing.popleft().result()

    def flush(self) -> None:
        """Return once every finished file is durable, and so is its name."""
        self._wait(0)
        with writing_to(self.folder.location):
            while self._unsynced:
                self.folder.sync(self._unsynced.pop())

    def close(self) -> None:
        """Release threads and descriptors. The files stay."""
        if self._threads is not None:
            self._threads.shutdown()
            self._threads = None
        while self._open:
            with suppress(OSError), (new := self._open.pop()).stream:
                new.wait()

    def discard(self, paths: Iterable[str]) -> None:
        """Delete files that nothing refers to. What cannot be deleted now is left for vacuum."""
        with suppress(OSError):
            for path in paths:
                self.folder.delete(path)
