"""A dataset's folder on a POSIX or Windows filesystem."""

from __future__ import annotations

import errno
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, TypeVar

import pyarrow as pa

from arrowset.errors import StorageError
from arrowset.store.files import File, corrupt, leaves_folder, random_id, require_size
from arrowset.store.folder import SINGLE_WRITER_ADVICE, Folder, VersionedFolder

T = TypeVar("T")

BLOCK = 8 * 2**20
_UNSUPPORTED = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL)


def map_file(path: str) -> pa.Buffer:
    with pa.memory_map(path) as file:  # The buffer keeps the mapping; the descriptor is closed.
        size, first = file.size(), file.read_buffer(1)  # Reading it all would have megabytes of it paged in.
        return pa.foreign_buffer(first.address, size, first) if size else first


def sync_path(path: str) -> None:
    """Flush a file or a directory, where the filesystem has such a thing."""
    if os.name == "nt":
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: str, durable: bool = True) -> Iterator[IO[bytes]]:
    """Write a file that takes the place of `path` only once it is complete."""
    with _staged(path) as (staged, stream):
        yield stream
        _close(stream, durable)
        os.replace(staged, path)


@contextmanager
def _staged(path: str) -> Iterator[tuple[str, IO[bytes]]]:
    directory, name = os.path.split(path)
    staged = os.path.join(directory, f".{name[:100]}.{random_id()}.tmp")
    try:
        with open(staged, "xb") as stream:
            yield staged, stream
    finally:
        with suppress(OSError):
            os.unlink(staged)


@contextmanager
def taking_turns(lock_path: str, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold a lock where the system has them. It only saves work: nothing is wrong if two hold it at once."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                file = stack.enter_context(open(lock_path, "ab"))
                _held_locks.add(file)
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    on_wait()
                    fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _drop_inherited_locks() -> None:
    """A forked child shares its parent's locks, and would hold them after the parent let go or died."""
    for file in [file for file in _held_locks if not file.closed]:
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), file.fileno())


_held_locks: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_inherited_locks)


def _close(stream: IO[bytes], durable: bool) -> None:
    with stream:
        if durable and not stream.closed:
            stream.flush()
            os.fsync(stream.fileno())


class LocalFolder(VersionedFolder):
    def __init__(self, path: str, *, durable: bool = True, single_writer: bool = False) -> None:
        self.location, self.durable, self._single_writer = os.path.abspath(path), durable, single_writer

    def read(self, path: str) -> bytes:
        try:
            with open(self.name(path), "rb", buffering=0) as file:
                return file.readall()
        except (NotADirectoryError, IsADirectoryError) as error:
            raise FileNotFoundError(errno.ENOENT, error.strerror, error.filename) from None

    def stream(self, file: File) -> Iterator[Any]:
        with open(self.name(file.path), "rb", buffering=0) as source:
            yield from iter(lambda: source.read(BLOCK), b"")

    def _map(self, file: File) -> pa.Buffer:
        return map_file(self.name(file.path))

    def is_same(self, other: Folder) -> bool:
        return isinstance(other, LocalFolder) and os.path.realpath(self.location) == os.path.realpath(other.location)

    def size(self, path: str) -> int:
        return os.stat(self.name(path)).st_size

    def list(self, directory: str) -> list[str]:
        try:
            return os.listdir(self.name(directory))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def start(self, path: str) -> IO[bytes]:
        return self._in_directory(path, lambda name: open(name, "xb"))

    def finish(self, path: str, stream: IO[bytes]) -> None:
        _close(stream, self.durable)

    def link(self, path: str, source: Folder, file: File) -> bool:
        if not isinstance(source, LocalFolder) or leaves_folder(file.path):
            return False
        if not source.exists(file.path):
            raise corrupt(source.name(file.path), "is missing")
        require_size(source.name(file.path), source.size(file.path), file)
        try:
            self._in_directory(path, lambda name: os.link(os.path.realpath(source.name(file.path)), name))
        except OSError:
            return False
        if self.durable and not source.durable:
            sync_path(self.name(path))
        return True

    def publish(self, path: str, data: bytes, durable: bool = True) -> None:
        def write(final: str) -> None:
            with _staged(final) as (staged, stream):
                stream.write(data)
                _close(stream, durable and self.durable)
                self._move_if_absent(staged, final)

        self._in_directory(path, write)
        if durable:
            self.sync(os.path.dirname(path))

    def _move_if_absent(self, staged: str, final: str) -> None:
        if os.name == "nt":
            return os.rename(staged, final)
        try:
            return os.link(staged, final)  # A rename would replace a rival's commit without telling us.
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
        if not self._single_writer:
            raise StorageError(f"The filesystem of {self.location} has no hard links, {SINGLE_WRITER_ADVICE}")
        if os.path.exists(final):
            raise FileExistsError(final)
        return os.rename(staged, final)

    def replace(self, path: str, data: bytes, durable: bool = True) -> None:
        def write(final: str) -> None:
            with replacing(final, durable and self.durable) as stream:
                stream.write(data)

        self._in_directory(path, write)
        if durable:
            self.sync(os.path.dirname(path))

    def delete(self, path: str) -> None:
        name = self.name(path)
        with suppress(FileNotFoundError):
            (os.rmdir if os.path.isdir(name) else os.unlink)(name)

    def sync(self, directory: str) -> None:
        if self.durable:
            sync_path(self.name(directory))

    def _in_directory(self, path: str, create: Callable[[str], T]) -> T:
        name = self.name(path)
        try:
            return create(name)
        except FileNotFoundError:
            self._make_directory(os.path.dirname(name))
            return create(name)

    def _make_directory(self, name: str) -> None:
        parent = os.path.dirname(name)
        if not os.path.isdir(parent):
            self._make_directory(parent)
        with suppress(FileExistsError):
            os.mkdir(name)
        if self.durable:
            sync_path(parent)
