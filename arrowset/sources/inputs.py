"""Input files: find them, and open them whether they are local or remote, plain, compressed or zipped."""

from __future__ import annotations

import glob
import io
import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import IO, Any

import pyarrow as pa

from arrowset.errors import ArgumentTypeError, DatasetNotFoundError, FileFormatError
from arrowset.store.files import random_id
from arrowset.store.locations import is_url, location_text, without_credentials

_ARROW_CODECS = {
    ".gz": "gzip",
    ".gzip": "gzip",
    ".dz": "gzip",
    ".bz2": "bz2",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".lz4": "lz4",
}
_BOOKKEEPING = re.compile(r"\.[^.]|__MACOSX|_(SUCCESS|temporary|metadata|common_metadata|committed|started|delta_log)")
_COMPRESSED = (*_ARROW_CODECS, ".xz")


@dataclass(frozen=True)
class InputFile:
    """A file, or a member of a zip archive. `stamp` changes when its content does."""

    location: str = field(repr=False)
    size: int
    stamp: str
    member: str | None = None
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    root: str = ""  # The folder that the user named, or that their glob starts in.

    @property
    def parts(self) -> list[str]:
        """The folders below the root, and the file's own name."""
        return re.split(r"[/\\]", self.name.removeprefix(self.root).lstrip("/\\"))

    @property
    def name(self) -> str:
        return without_credentials(self.location) + ("" if self.member is None else f"/{self.member}")

    @property
    def compression(self) -> str:
        ending = os.path.splitext(self.name)[1].lower()
        return ending if ending in _COMPRESSED else ""

    @property
    def extension(self) -> str:
        """The ending that tells the format, in lower case."""
        return os.path.splitext(self.name[: len(self.name) - len(self.compression)])[1].lower()

    @property
    def stem(self) -> str:
        return os.path.basename(self.name[: len(self.name) - len(self.compression) - len(self.extension)])

    @property
    def is_plain(self) -> bool:
        """Whether reading can start anywhere in it."""
        return self.member is None and not self.compression

    @contextmanager
    def open(self, decompress: bool = True) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            stream: Any
            if is_url(self.location):
                from arrowset.store.remote import Remote

                stream = stack.enter_context(Remote(self.location, self.storage_options).reading())
            else:
                stream = stack.enter_context(open(self.location, "rb"))
            if self.member is not None:
                stream = stack.enter_context(stack.enter_context(zipfile.ZipFile(stream)).open(self.member))
            if decompress and self.compression == ".xz":
                import lzma

                stream = stack.enter_context(lzma.open(stream))
            elif decompress and self.compression:
                stream = stack.enter_context(
                    io.BufferedReader(pa.CompressedInputStream(stream, _ARROW_CODECS[self.compression]))
                )
            yield stream

    @contextmanager
    def open_seekable(self) -> Iterator[Any]:
        """Open for a reader that jumps about. What is compressed is unpacked into a temporary file first."""
        decompress = bool(self.compression)
        if decompress:
            with self.open(False) as stream:  # A name such as "a.parquet.gzip" often tells of the codec inside.
                decompress = stream.read(4) != b"PAR1"
        with self.open(decompress) as stream:
            if self.member is None and not decompress and stream.seekable():
                yield stream
                return
            import shutil
            import tempfile

            with tempfile.TemporaryFile() as unpacked:
                shutil.copyfileobj(stream, unpacked)
                unpacked.seek(0)
                yield unpacked

    def error(self, problem: object, line: int | None = None) -> FileFormatError:
        return FileFormatError(f"{self.name}{'' if line is None else f', line {line}'}: {problem}")


def find_files(patterns: Any, storage_options: Mapping[str, Any], endings: Sequence[str] = ()) -> list[InputFile]:
    """Return the files that paths, globs, folders and URLs name, each pattern's in sorted order.

    From a folder or an archive that holds files with one of `endings`, only those are taken.
    """
    patterns = [patterns] if isinstance(patterns, str | os.PathLike) else patterns
    if not hasattr(patterns, "__iter__"):
        raise ArgumentTypeError(f"data_files must be a path, a list of paths or a dict of splits, not {patterns!r}.")
    found = []
    for pattern in map(location_text, patterns):
        matches, is_folder = _remote(pattern, storage_options) if is_url(pattern) else _local(pattern)
        shown = without_credentials(pattern) if is_url(pattern) else os.path.abspath(pattern)
        is_one = [file.name for file in matches] == [shown]
        root = shown if is_folder else os.path.dirname(shown if is_one else re.split(r"[*?[]", shown)[0])
        matches = [replace(file, root=root) for file in matches]
        if not any(
            map(_BOOKKEEPING.match, re.split(r"[/\\]", shown[len(root) :]))
        ):  # Unless the pattern asks for them.
            matches = [file for file in matches if not any(map(_BOOKKEEPING.match, file.parts))]
        members = [member for file in matches for member in _members(file, endings)]
        found += _fitting(members, endings) if is_folder else members
        if not matches:
            raise DatasetNotFoundError(f"No file matches {without_credentials(pattern)}.")
    if not found:
        raise DatasetNotFoundError("data_files names no file.")
    return found


def _fitting(files: list[InputFile], endings: Sequence[str]) -> list[InputFile]:
    return [file for file in files if file.extension in endings] or files


def _local(pattern: str) -> tuple[list[InputFile], bool]:
    is_folder = os.path.isdir(pattern)
    if is_folder:
        pattern = os.path.join(glob.escape(pattern), "**")
    files = []
    for path in [pattern] if os.path.isfile(pattern) else sorted(glob.glob(pattern, recursive=True)):
        if os.path.isfile(path):
            status = os.stat(path)
            files.append(InputFile(os.path.abspath(path), status.st_size, f"{status.st_mtime_ns}-{status.st_ino}"))
    return files, is_folder


def _remote(pattern: str, options: Mapping[str, Any]) -> tuple[list[InputFile], bool]:
    from arrowset.store.remote import Remote, stamp_of

    found, is_folder = Remote(pattern, options).matches()
    # A server that gives no sign of change leaves nothing to cache by.
    return [
        InputFile(url, info.get("size") or 0, stamp_of(info) or random_id(), None, options) for url, info in found
    ], is_folder


def _members(file: InputFile, endings: Sequence[str]) -> list[InputFile]:
    if file.extension in (".tar", ".tgz"):
        raise file.error("it is a tar archive. Unpack it first.")
    if file.extension != ".zip":
        return [file]
    try:
        with file.open_seekable() as stream, zipfile.ZipFile(stream) as archive:
            entries = sorted(archive.infolist(), key=lambda entry: entry.filename)
    except zipfile.BadZipFile as error:
        raise file.error(error) from None
    visible = [e for e in entries if not e.is_dir() and not any(map(_BOOKKEEPING.match, e.filename.split("/")))]
    return _fitting([replace(file, member=entry.filename, size=entry.file_size) for entry in visible], endings)
