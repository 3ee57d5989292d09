"""Object stores and other URLs, through fsspec."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any, TypeVar

import fsspec

from arrowset.errors import MissingExtraError, StorageError
from arrowset.store import cache, files
from arrowset.store.files import File
from arrowset.store.folder import SINGLE_WRITER_ADVICE, Folder, VersionedFolder
from arrowset.store.local import BLOCK
from arrowset.store.locations import without_credentials
from arrowset.store.shard_cache import CachedShards

T = TypeVar("T")

RETRY_WAITS = (0.2, 1.0, 4.0)  # Seconds. s3fs and gcsfs retry within each attempt too.
_LISTING_CACHES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss")
_EXTRAS = {"s3": "'arrowset[s3]'", "http": "'arrowset[http]'", "https": "'arrowset[http]'", "hf": "huggingface_hub"}
_NOT_SECRET = ("endpoint_url", "region_name", "profile", "project", "addressing_style", "signature_version", "mode")

# By process, since a filesystem that is inherited through a fork hangs. The inherited ones stay, never finalised.
_filesystems: dict[tuple[int, str, str], Any] = {}
_proven: set[str] = set()


def _secrets(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from (text for name, item in value.items() if name not in _NOT_SECRET for text in _secrets(item))
    elif isinstance(value, str) and len(value) >= 4:
        yield value


def stamp_of(info: Mapping[str, Any]) -> str:
    """Return what a store says about a file that changes with its content."""
    names = (
        "ETag",
        "etag",
        "md5Hash",
        "generation",
        "blob_id",
        "LastModified",
        "Last-Modified",
        "mtime",
        "updated",
        "created",
    )
    return next((str(info[name]) for name in names if info.get(name)), "")


class Remote:
    """A URL and its options. It holds no connection, so it can be pickled and forked."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url, self.options, self.shown = url, dict(options), without_credentials(url)
        self.protocol = url.partition("://")[0]

    @property
    def fs(self) -> Any:
        key = os.getpid(), "/".join(self.url.split("/")[:3]), repr(self.options)
        if key not in _filesystems:
            uncached = {"use_listings_cache": False} if self.protocol in _LISTING_CACHES else {}
            try:
                _filesystems[key] = fsspec.url_to_fs(
                    self.url, **{**uncached, **self.options}, skip_instance_cache=True
                )[0]
            except ImportError as error:
                package = _EXTRAS.get(self.protocol, f"'fsspec[{self.protocol}]'")
                raise MissingExtraError(f"{self.protocol}:// needs another package: pip install {package}") from error
            except (ValueError, TypeError) as error:
                raise self.failure("open", error) from None
        return _filesystems[key]

    @property
    def path(self) -> str:
        return self.fs._strip_protocol(self.url)  # type: ignore[no-any-return]

    def failure(self, action: str, error: BaseException) -> StorageError:
        """Return an error without credentials. Raise it `from None`, since the cause may quote them."""
        text = re.sub(r"\w+://[^\s'\"]+", lambda url: without_credentials(url[0]), f"{type(error).__name__}: {error}")
        for secret in [*_secrets(self.options), *re.findall(r"://[^/:@]*:([^/@]+)@", self.url)]:
            text = text.replace(secret, "***")
        return StorageError(f"Cannot {action} {self.shown}: {text}")

    def attempt(self, action: str, call: Callable[[Any], T], retries: bool = True) -> T:
        """Return `call(filesystem)`, trying again after an error that may pass."""
        fs, waits = self.fs, list(RETRY_WAITS if retries else ())
        while True:
            try:
                return call(fs)
            except FileExistsError:
                failure: OSError = FileExistsError(self.shown)
            except FileNotFoundError as error:
                # Over HTTP, fsspec also says "not found" when it could not connect or was refused.
                cause = error.__cause__
                hidden = (
                    cause is not None
                    and self.protocol.startswith("http")
                    and getattr(cause, "status", None) != 404
                    and not isinstance(cause, FileNotFoundError)
                )
                failure = self.failure(action, cause) if hidden and cause else FileNotFoundError(self.shown)
            except Exception as error:
                failure = self.failure(action, error)
                if (
                    waits
                    and not isinstance(error, PermissionError | NotImplementedError | TypeError)
                    and "Credentials" not in type(error).__name__
                ):
                    time.sleep(waits.pop(0))
                    continue
            raise failure

    @contextmanager
    def reading(self) -> Iterator[IO[bytes]]:
        with self.attempt("read", lambda fs: fs.open(self.path, "rb")) as stream:
            try:
                yield stream
            except Exception as error:
                if type(error).__module__.partition(".")[0] in ("builtins", "arrowset", "pyarrow", "zipfile"):
                    raise
                raise self.failure("read", error) from None

    def _url_of(self, path: str) -> str:
        prefix = self.url[: self.url.rindex(self.path.lstrip("/"))] if self.path.lstrip("/") in self.url else None
        return self.fs.unstrip_protocol(path) if prefix is None else prefix + path.lstrip("/")

    def matches(self) -> tuple[list[tuple[str, Mapping[str, Any]]], bool]:
        """Return the files that this URL names, sorted, and whether it is a folder."""
        is_folder = False
        if not any(mark in self.shown for mark in "*?["):
            try:
                info = self.attempt("find", lambda fs: fs.info(self.path))
            except FileNotFoundError:
                return [], False
            if not (is_folder := info["type"] == "directory"):
                return [(self.url, info)], False
        found = self.attempt("list", lambda fs: (fs.find if is_folder else fs.glob)(self.path, detail=True))
        return [(self._url_of(path), found[path]) for path in sorted(found) if found[path]["type"] == "file"], is_folder

    def folders(self) -> list[str]:
        found = self.attempt("list", lambda fs: fs.glob(self.path, detail=True))
        return [self._url_of(path) for path, info in found.items() if info["type"] == "directory"]


def upload(local_path: str, url: str, options: Mapping[str, Any] | None) -> None:
    remote = Remote(url, options or {})
    remote.attempt("write", lambda fs: fs.put_file(local_path, remote.path))


class RemoteFolder(CachedShards, VersionedFolder):
    """A dataset at a URL. Shards are written through a temporary file, and read through the cache."""

    is_remote = True

    def __init__(self, url: str, options: Mapping[str, Any], cache_dir: Any, single_writer: bool) -> None:
        self._remote, self.cache_dir, self._single_writer = Remote(url.rstrip("/"), options), cache_dir, single_writer
        self.location = self._remote.shown

    def _do(self, action: str, path: str, call: Callable[[Any, str], T], retries: bool = True) -> T:
        root, mark, query = (
            self._remote.path.partition("?")
            if self._remote.protocol.startswith("http")
            else (self._remote.path, "", "")
        )
        return self._remote.attempt(
            f"{action} {path or 'the top'} of", lambda fs: call(fs, f"{root}/{path}{mark}{query}".rstrip("/")), retries
        )

    def read(self, path: str) -> bytes:
        return self._do("read", path, lambda fs, key: fs.cat_file(key))  # type: ignore[no-any-return]

    def stream(self, file: File) -> Iterator[Any]:
        step = 4 * BLOCK
        if file.bytes <= step:
            yield self.read(file.path)
            return
        for start in range(0, file.bytes, step):  # The last range runs to the end, so that extra bytes show.
            end = start + step if start + step < file.bytes else None
            yield self._do("read", file.path, lambda fs, key: fs.cat_file(key, start=start, end=end))  # noqa: B023

    def size(self, path: str) -> int:
        return self._do("find", path, lambda fs, key: fs.info(key)["size"])  # type: ignore[no-any-return]

    def list(self, directory: str) -> list[str]:
        def names(fs: Any, key: str) -> Any:
            fs.invalidate_cache(key)
            return [
                name.rstrip("/").rpartition("/")[2]
                for name in fs.ls(key, detail=False)
                if name.strip("/") != key.strip("/")
            ]

        try:
            return self._do("list", directory, names)  # type: ignore[no-any-return]
        except FileNotFoundError:
            return []

    def start(self, path: str) -> IO[bytes]:
        return cache.temporary_folder(self.cache_dir, "uploads").start(os.path.basename(path))

    def finish(self, path: str, stream: IO[bytes]) -> None:
        try:
            stream.close()
            self._do("write", path, lambda fs, key: self._prepared(fs, key).put_file(stream.name, key))
        finally:
            os.unlink(stream.name)

    def _prepared(self, fs: Any, key: str) -> Any:
        """Object stores have no directories, but SFTP and the like need them made."""
        if self._remote.protocol not in _LISTING_CACHES:
            fs.makedirs(key.rpartition("/")[0], exist_ok=True)
        return fs

    def link(self, path: str, source: Folder, file: File) -> bool:
        """The store copies within itself."""
        if (
            not isinstance(source, RemoteFolder)
            or source._remote.fs is not self._remote.fs
            or files.leaves_folder(file.path)
        ):
            return False
        with suppress(FileNotFoundError):
            files.require_size(source.name(file.path), source.size(file.path), file)
            self._do(
                "copy to",
                path,
                lambda fs, key: self._prepared(fs, key).cp_file(f"{source._remote.path}/{file.path}", key),
            )
            return True
        return False

    def publish(self, path: str, data: bytes, durable: bool = True) -> None:
        if not self._single_writer:
            self._do(
                "write",
                path,
                lambda fs, key: self._prepared(fs, key).pipe_file(key, data, mode="create"),
                retries=False,
            )
        elif self.exists(path):
            raise FileExistsError(self.name(path))
        else:
            self.replace(path, data)

    def claim(self, path: str, data: bytes) -> None:
        self.replace(path, data)
        if not self._single_writer and self.location not in _proven:
            if not self._refuses_to_create_again(path, data):
                self.delete(path)
                raise StorageError(f"{self.location} does not honour conditional writes, {SINGLE_WRITER_ADVICE}")
            _proven.add(self.location)

    def _refuses_to_create_again(self, path: str, data: bytes) -> bool:
        """A store may accept the condition and ignore it, and fsspec's own fallback checks first and writes later."""
        if getattr(self._remote.fs.pipe_file, "__func__", None) is fsspec.AbstractFileSystem.pipe_file:
            return False
        try:
            self._do("write", path, lambda fs, key: fs.pipe_file(key, data, mode="create"), retries=False)
        except FileExistsError:
            return True
        except StorageError as error:  # s3fs knows the refusal only in the words that AWS uses.
            if re.search(r"(?i)pre-?condition|\b412\b", str(error)):
                return True
            if not re.search(r"(?i)not ?implemented|unexpected keyword|\b501\b", str(error)):
                raise
        return False

    def replace(self, path: str, data: bytes, durable: bool = True) -> None:
        self._do("write", path, lambda fs, key: self._prepared(fs, key).pipe_file(key, data))

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._do("delete", path, lambda fs, key: fs.rm_file(key))
