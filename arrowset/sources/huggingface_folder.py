"""Folders that `datasets` saved, opened in place.

Their shards are IPC streams with no index of record batches. The first open walks them and keeps a shard table in the
cache, under a name that changes when the folder does.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from arrowset.errors import ArrowsetError, CorruptDatasetError
from arrowset.pipeline.progress import Progress
from arrowset.pipeline.results import Result
from arrowset.store import cache, files, versions
from arrowset.store.files import File
from arrowset.store.folder import Folder
from arrowset.store.local import BLOCK, LocalFolder, map_file, replacing
from arrowset.store.manifest import Manifest, Split, encode_manifest
from arrowset.store.shard_file import header_checksum
from arrowset.store.shard_table import Batch, Layout, Shard, ShardTable
from arrowset.store.shard_writer import Written
from arrowset.store.splits import split_of
from arrowset.store.staging import Staging
from arrowset.values import huggingface, types
from arrowset.views.opening import open_split, temporary
from arrowset.views.stored import Stored

STATE, INFO, SPLITS = "state.json", "dataset_info.json", "dataset_dict.json"
_CHECKED_AT_OPEN = 64  # Shards. In a larger folder, each is checked when it is first read.
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_SHARDS_A_TASK = 64


def _stamp(path: str) -> int:
    status = os.stat(path)
    return files.checksum(b"%d %d" % (status.st_size, status.st_mtime_ns))


class ForeignFolder(Folder):
    """Shards that another program owns, with their shard table in the cache. A shard's checksum is its stamp."""

    def __init__(self, location: str, index: LocalFolder, entry: str, split: Split) -> None:
        self.location, self._index, self._entry = location, index, entry
        self.tables = [table for group in split.groups() for table in group.tables]

    def read(self, path: str) -> bytes:
        return self._index.read(path)

    def load(self, file: File) -> pa.Buffer:
        try:
            return self._index.load(file)
        except CorruptDatasetError:
            self._index.delete(self._entry)
            raise

    def _map(self, file: File) -> pa.Buffer:
        self._require_same(file)
        return map_file(self.name(file.path))

    def _require_same(self, file: File) -> None:
        with suppress(FileNotFoundError):
            if _stamp(self.name(file.path)) == file.xxh3:
                return
        with suppress(OSError):
            self._index.delete(self._entry)
        raise CorruptDatasetError(
            f"{self.name(file.path)} has changed or gone since it was indexed. Open the folder again."
        )

    def require_unchanged(self) -> None:
        for table in self.tables:
            listed = ShardTable(self, table)
            for row in range(len(listed)):
                self._require_same(listed.file(row))


def _read_json(path: str) -> Any:
    try:
        with open(path, "rb") as file:
            return json.load(file)
    except (ValueError, RecursionError) as error:
        raise CorruptDatasetError(f"{path} is not valid JSON: {error}") from None


def split_folders(location: str) -> dict[str, str] | None:
    """Return the folder of each split, if this is a saved `DatasetDict`."""
    if os.path.isfile(os.path.join(location, STATE)) or not os.path.isfile(path := os.path.join(location, SPLITS)):
        return None
    names = _read_json(path).get("splits")
    if not isinstance(names, list) or any(not isinstance(name, str) or files.leaves_folder(name) for name in names):
        raise CorruptDatasetError(f"{path} does not list splits that are inside its folder.")
    return {name: os.path.join(location, name) for name in names}


def downloaded(url: str, storage_options: Mapping[str, Any] | None, cache_dir: Any) -> str:
    """Copy a remote folder into the cache, whole: its row counts are nowhere but in its shards."""
    import shutil
    from concurrent.futures import ThreadPoolExecutor

    from arrowset.sources.inputs import InputFile, find_files

    def fetch(file: InputFile) -> int:
        relative = file.location.removeprefix(url.rstrip("/") + "/")
        if files.leaves_folder(relative):
            raise CorruptDatasetError(f"{file.name} is outside its folder.")
        if not os.path.exists(path := os.path.join(root, relative)):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with file.open() as source, replacing(path) as copy:
                shutil.copyfileobj(source, copy, BLOCK)
            os.utime(path, (0, files.checksum(file.stamp.encode()) % 2**31))  # So that every node gets one fingerprint.
        return file.size

    found = find_files(url, storage_options or {}, (".arrow", ".json"))
    root = cache.kept_folder(
        "huggingface", files.digest([(file.name, file.stamp) for file in found]), cache_dir
    ).location
    with ThreadPoolExecutor(8) as threads, Progress("Downloading", sum(file.size for file in found), "B") as progress:
        for size in threads.map(fetch, found):
            progress.advance(size)
    return root


def open_folders(locations: Sequence[str], cache_dir: Any) -> list[Result]:
    """Open saved datasets, after indexing those that are new or changed."""
    index = LocalFolder(cache.writable_cache("huggingface", cache_dir), durable=False)
    entries = list(map(_entry_name, locations))
    found = [_indexed(location, index, entry) for location, entry in zip(locations, entries)]
    lacking = [at for at, result in enumerate(found) if result is None]
    states = [_state(locations[at]) for at in lacking]
    walked = iter(_walk_all([(locations[at], name) for at, state in zip(lacking, states) for name in state["files"]]))
    for at, state in zip(lacking, states):
        found[at] = _index(locations[at], state, [next(walked) for _ in state["files"]], index, entries[at])
    return [result for result in found if result is not None]


def _entry_name(location: str) -> str:
    try:
        stamps = [_stamp(os.path.join(location, name)) for name in (STATE, INFO, "")]
    except FileNotFoundError as error:
        raise CorruptDatasetError(f"{error.filename} is missing, so `datasets` did not finish saving there.") from None
    return f"{files.digest(location, stamps)}.json"


def _indexed(location: str, index: LocalFolder, entry: str) -> Result | None:
    with suppress(OSError, ArrowsetError):
        manifest = versions.read_manifest(index, entry)
        split = manifest.splits[""]
        folder = ForeignFolder(location, index, entry, split)
        if sum(table.shards for table in folder.tables) <= _CHECKED_AT_OPEN:
            folder.require_unchanged()
        return Result(open_split(folder, split), split.fingerprint, None, manifest.provenance)
    return None


def _state(location: str) -> dict[str, Any]:
    path = os.path.join(location, STATE)
    try:
        state = _read_json(path)
        state["files"] = [entry["filename"] for entry in state["_data_files"]]
        if any(map(files.leaves_folder, state["files"])):
            raise CorruptDatasetError(f"{path} lists a file outside its folder.")
        state["features"] = dict(_read_json(os.path.join(location, INFO)).get("features") or {})
    except (KeyError, TypeError, AttributeError) as error:
        raise CorruptDatasetError(f"{path} is not as `datasets` writes it: {error!r}") from None
    return state  # type: ignore[no-any-return]


def _walk_all(shards: list[tuple[str, str]]) -> Iterator[tuple[pa.Schema, Shard | None]]:
    from concurrent.futures import ThreadPoolExecutor

    runs = (
        [shards[at : at + _SHARDS_A_TASK] for at in range(0, len(shards), _SHARDS_A_TASK)]
        if len(shards) > 1024
        else [[s] for s in shards]
    )
    with ThreadPoolExecutor(8) as threads, Progress("Indexing", len(shards), "shards") as progress:
        for done in threads.map(lambda run: [_walk(*shard) for shard in run], runs):
            progress.advance(len(done))
            yield from done


def _walk(location: str, name: str) -> tuple[pa.Schema, Shard | None]:
    """Find a stream's record batches by their headers. There is no shard if they cannot be read in place."""
    path = os.path.join(location, name)
    try:
        stamp, data = _stamp(path), map_file(path)
        if data[max(0, data.size - 8) :].to_pybytes() != _END_OF_STREAM:
            raise OSError("it is cut short")
        source = pa.BufferReader(data)
        reader = pa.ipc.open_stream(source)
        schema, batches, offset = reader.schema, list[Batch](), source.tell()
        plain = pa.schema(map(huggingface.stripped, schema))
        if any(types.plain_type(field.type) != field.type for field in plain):
            return schema, None
        for batch in reader:
            if not batches and not _lies_in(batch, data):  # It was compressed.
                return schema, None
            if batch.num_rows:
                batches.append(Batch(offset, batch.num_rows, header_checksum(data, offset)))
            offset = source.tell()
    except (OSError, pa.ArrowException) as error:
        raise CorruptDatasetError(f"{path} cannot be read: {error}") from None
    wide = [
        at
        for at, field in enumerate(plain)
        if any(
            part.type in (pa.int64(), pa.uint64()) or pa.types.is_temporal(part.type)
            for part in types.descendants(field)
        )
    ]
    return schema, Shard(File(name, data.size, stamp), Layout.of(plain, range(len(plain)), wide), tuple(batches))


def _lies_in(batch: pa.RecordBatch, data: pa.Buffer) -> bool:
    buffers = (buffer for column in batch.columns for buffer in column.buffers() if buffer is not None and buffer.size)
    return all(data.address <= buffer.address < data.address + data.size for buffer in buffers)


def _index(
    location: str, state: dict[str, Any], walked: list[tuple[pa.Schema, Shard | None]], index: LocalFolder, entry: str
) -> Result:
    notes = _format_notes(state)
    if not walked:  # `datasets` saves no shard for no rows.
        return Result(Stored.of([], huggingface.schema_of(state["features"])), files.digest("empty"), None, notes)
    first = walked[0][0]
    schema = huggingface.with_features(first, state["features"] or huggingface.described_in(first))
    for name, (other, _) in zip(state["files"], walked):
        if other != first:
            raise CorruptDatasetError(f"{os.path.join(location, name)} has other columns than {state['files'][0]}.")
    shards = [shard for _, shard in walked if shard is not None]
    if len(shards) < len(walked):
        return _copied(location, state, first)._replace(notes=notes)
    # `datasets`' own fingerprint can stay the same when the rows do not, so the stamps count too.
    fingerprint = files.digest(
        "datasets", state.get("_fingerprint"), state["features"], [shard.file for shard in shards]
    )
    split = split_of(Staging(index), Written(schema, [shard for shard in shards if shard.batches]), fingerprint)
    index.replace(entry, encode_manifest(Manifest({"": split}, provenance=notes)))
    return Result(open_split(ForeignFolder(location, index, entry, split), split), fingerprint, None, notes)


def _copied(location: str, state: dict[str, Any], schema: pa.Schema) -> Result:
    """Compressed and dictionary-encoded streams cannot be mapped, so their rows are copied for this process."""
    from arrowset.sources.arrow_files import with_features

    described = schema.with_metadata({"huggingface": json.dumps({"info": {"features": state["features"]}})})
    batches = (batch for name in state["files"] for batch in pa.ipc.open_stream(map_file(os.path.join(location, name))))
    return Result(*temporary(with_features(batches, described, None)))


def _format_notes(state: dict[str, Any]) -> dict[str, Any]:
    kind, columns = state.get("_format_type"), state.get("_format_columns")
    if kind not in (None, "numpy", "torch", "arrow", "pandas") or (kind is None and columns is None):
        return {}
    return {
        "format": {
            "type": kind,
            "columns": columns,
            "output_all_columns": bool(state.get("_output_all_columns")),
            "dtypes": {},
        }
    }
