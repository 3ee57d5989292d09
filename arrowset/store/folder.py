"""The one contract that all storage meets."""

from __future__ import annotations

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, TypeVar

import pyarrow as pa

from arrowset.store.files import File, checksum, corrupt, leaves_folder, require_checksum, require_size

T = TypeVar("T")

_MISSING = "is missing. If this version was vacuumed after it was opened, open the dataset again. If not, it is lost"
SINGLE_WRITER_ADVICE = (
    "so two writers could overwrite each other's commit. If only one process at a time writes there, say so with "
    'storage_options={"single_writer": True}.'
)


class Folder(ABC):
    """A place that holds one dataset. Paths are relative, with `/` between their parts."""

    location: str  # Fit to show: it holds no credentials.
    is_remote = False  # A request that failed may still take effect later.
    durable = True  # Whether written files have to survive a crash.

    def name(self, path: str) -> str:
        return f"{self.location}/{path}"

    @abstractmethod
    def read(self, path: str) -> bytes:
        """Return a small file, or raise `FileNotFoundError`."""

    def stream(self, file: File) -> Iterator[Any]:
        """Yield a file's bytes in blocks, without checking them."""
        yield self.read(file.path)

    def _map(self, file: File) -> pa.Buffer:
        return pa.py_buffer(self.read(file.path))

    def map(self, file: File) -> pa.Buffer:
        """Return a file as read-only memory, after checking its path and its size."""
        if leaves_folder(file.path):
            raise corrupt(self.location, f"lists the file {file.path!r}, which is outside its folder")
        try:
            data = self._map(file)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise corrupt(self.name(file.path), _MISSING) from None
        if data.size != file.bytes:
            require_size(self.name(file.path), data.size, file)
        return data

    def load(self, file: File) -> pa.Buffer:
        """Return a metadata file, after checking its checksum too."""
        try:
            data = self.map(file) if file.bytes > 2**18 else pa.py_buffer(self.read(file.path))
        except FileNotFoundError:
            raise corrupt(self.name(file.path), _MISSING) from None
        require_size(self.name(file.path), data.size, file)
        require_checksum(self.name(file.path), checksum(data), file)
        return data

    def in_parallel(self, work: Callable[[Any], T], items: Sequence[Any]) -> Sequence[T]:
        """Do something small for each item: side by side where each waits for a server."""
        if not self.is_remote or len(items) < 2:
            return [work(item) for item in items]
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(16) as threads:
            return [*threads.map(work, items)]

    @property
    def room(self) -> int | None:
        """How many bytes may be mapped at once, where files are read through the cache; otherwise None."""
        return None

    def prefetch(self, files: Sequence[File]) -> None:  # noqa: B027
        """Start to bring files into the cache, where files are read through it."""

    def holds(self, file: File) -> bool:
        """Whether the local copy of a mapped file still exists. A mapping pins the disk space of one that is gone."""
        return True

    def is_same(self, other: Folder) -> bool:
        return self.location == other.location

    def require_unchanged(self) -> None:  # noqa: B027
        """Raise if files that another program owns have changed since they were opened."""


class WritableFolder(Folder):
    """A folder that files can be added to."""

    @abstractmethod
    def start(self, path: str) -> IO[bytes]:
        """Open a new file, whose name no other writer uses."""

    @abstractmethod
    def finish(self, path: str, stream: IO[bytes]) -> None:
        """Close a file from `start`, and make its bytes durable."""

    @abstractmethod
    def delete(self, path: str) -> None:
        """Remove a file if it is there."""

    def link(self, path: str, source: Folder, file: File) -> bool:
        """Make `path` the same file as one of `source` without moving its bytes, if this storage can."""
        return False

    def sync(self, directory: str) -> None:
        """Make the names in a directory durable."""


class VersionedFolder(WritableFolder):
    """A folder that commits can be made to."""

    @abstractmethod
    def list(self, directory: str) -> list[str]:
        """Return the names in a directory; none if it is missing."""

    @abstractmethod
    def size(self, path: str) -> int:
        """Return a file's size, or raise `FileNotFoundError`."""

    @abstractmethod
    def publish(self, path: str, data: bytes, durable: bool = True) -> None:
        """Create a file whole or not at all, or raise `FileExistsError`."""

    @abstractmethod
    def replace(self, path: str, data: bytes, durable: bool = True) -> None:
        """Create or replace a file, whole or not at all."""

    def claim(self, path: str, data: bytes) -> None:
        """Publish a writer's first file, and raise if commits would not be safe here."""
        self.publish(path, data, durable=False)

    def exists(self, path: str) -> bool:
        try:
            self.size(path)
        except FileNotFoundError:
            return False
        return True


class MemoryFolder(WritableFolder):
    """The files of a dataset that is small enough to travel inside a pickle."""

    location = "memory"
    durable = False

    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}

    def read(self, path: str) -> bytes:
        return self._files[path]

    def start(self, path: str) -> IO[bytes]:
        return io.BytesIO()

    def finish(self, path: str, stream: IO[bytes]) -> None:
        stream.seek(0)
        self._files[path] = stream.read()

    def delete(self, path: str) -> None:
        self._files.pop(path, None)
