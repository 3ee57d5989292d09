"""Write an export so that it appears whole or not at all."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import pyarrow as pa

from arrowset.errors import ArgumentError, ArgumentTypeError, ArrowsetError
from arrowset.pipeline.progress import Progress
from arrowset.store import cache
from arrowset.store.local import replacing
from arrowset.store.locations import is_url, location_text
from arrowset.store.staging import writing_to
from arrowset.views.rows import Rows, scan

_COMPRESSORS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".xz": "lzma"}


def export(kind: str, rows: Rows, target: Any, storage_options: Mapping[str, Any] | None, **options: Any) -> int:
    """Write rows in a format to a path, a URL or a binary file, and return how many bytes that took."""
    write = importlib.import_module(f"arrowset.exports.{kind}_file").write
    for tuning in ("num_proc", *(("batch_size",) if kind != "parquet" else ())):
        options.pop(tuning, None)
    opened = _opened(target, storage_options, compress=kind != "parquet")  # Parquet compresses inside the file.
    with opened as stream, Progress("Exporting", rows.num_rows) as progress:

        def tables() -> Iterator[Any]:
            for _, table in scan(rows):
                yield table
                progress.advance(len(table))

        counter = _Counter(stream)
        try:
            write(rows.schema, tables(), counter, **options)
        except (TypeError, ValueError, pa.ArrowNotImplementedError) as error:
            if isinstance(error, ArrowsetError):
                raise
            raise ArgumentError(f"These columns or options cannot be written as {kind}: {error}") from error
    return counter.size


class _Counter:
    closed = False

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.size = stream, 0

    def write(self, data: Any) -> None:
        self._stream.write(data)
        self.size += len(data)


@contextmanager
def _opened(target: Any, storage_options: Mapping[str, Any] | None, compress: bool) -> Iterator[IO[bytes]]:
    if hasattr(target, "write"):
        if hasattr(target, "encoding"):
            raise ArgumentTypeError("Open the file in binary mode, with 'wb'.")
        yield target
        return
    location = location_text(target)
    ending = os.path.splitext(location)[1].lower()
    if ending == ".zip" or (compress and ending in (".zst", ".zstd", ".lz4")):
        raise ArgumentError(f"Exports cannot be compressed as {ending}. Use one of {', '.join(_COMPRESSORS)}.")
    path = cache.temporary_folder().name("export") if is_url(location) else os.path.realpath(location)
    with writing_to(os.path.dirname(path)), ExitStack() as stack:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        is_device = os.path.exists(location) and not os.path.isfile(location)
        stream = stack.enter_context(open(location, "wb") if is_device else replacing(path))  # noqa: SIM115
        if compress and (compressor := _COMPRESSORS.get(ending)):
            stream = stack.enter_context(importlib.import_module(compressor).open(stream, "wb"))
        yield stream
    if is_url(location):
        from arrowset.store.remote import upload

        try:
            upload(path, location, storage_options)
        finally:
            os.unlink(path)
