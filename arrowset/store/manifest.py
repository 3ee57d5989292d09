"""A version of a dataset as a frozen value, and its JSON form. docs/format.md is the specification."""

from __future__ import annotations

import binascii
import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from arrowset.errors import ArrowsetError, UnsupportedFormatError
from arrowset.store.files import File, corrupt, is_sealed, leaves_folder, seal

FORMAT = 1
KNOWN_FEATURES: frozenset[str] = frozenset()
DEFAULT_SPLIT = "train"


class Table(NamedTuple):
    """A shard table, and the totals of what it lists."""

    file: File
    shards: int
    rows: int


class Group(NamedTuple):
    """Shards that hold some of a segment's columns. A column's id is its position in the split's schema."""

    columns: tuple[int, ...]
    tables: tuple[Table, ...]
    order: File | None = None  # An index table: for each row of the segment, its row in these shards.


class Segment(NamedTuple):
    rows: int
    groups: tuple[Group, ...]


class Split(NamedTuple):
    schema: pa.Schema
    segments: tuple[Segment, ...]
    fingerprint: str  # Equal fingerprints mean equal rows.
    lineage: str = ""  # Kept by an append, and new after an overwrite.

    @property
    def rows(self) -> int:
        return sum(segment.rows for segment in self.segments)

    def groups(self) -> Iterator[Group]:
        return (group for segment in self.segments for group in segment.groups)


class Manifest(NamedTuple):
    splits: Mapping[str, Split]
    is_dict: bool = False  # Whether it opens as a DatasetDict.
    operation: str = ""
    provenance: Mapping[str, Any] = {}
    version: int = 0  # Zero for a part or a receipt, which are not versions.
    dataset_id: str = ""
    commit_id: str = ""
    parent: str | None = None
    created: float = 0.0


@lru_cache(maxsize=256)
def _parse_schema(text: str) -> pa.Schema:
    schema = pa.ipc.read_schema(pa.py_buffer(binascii.a2b_base64(text)))
    if len(set(schema.names)) < len(schema):
        raise ValueError("two columns have one name")
    return schema


def _file_json(file: File) -> dict[str, Any]:
    return {"path": file.path, "bytes": file.bytes, "xxh3": f"{file.xxh3:016x}"}


def _split_json(split: Split) -> dict[str, Any]:
    def group_json(group: Group) -> dict[str, Any]:
        tables = [{**_file_json(table.file), "shards": table.shards, "rows": table.rows} for table in group.tables]
        return {"columns": group.columns, "tables": tables, "index": group.order and _file_json(group.order)}

    return {
        "schema": binascii.b2a_base64(split.schema.serialize(), newline=False).decode(),
        "fingerprint": split.fingerprint,
        "lineage": split.lineage,
        "segments": [{"rows": part.rows, "groups": list(map(group_json, part.groups))} for part in split.segments],
    }


def encode_manifest(manifest: Manifest) -> bytes:
    fields = manifest._asdict()
    splits = {name: _split_json(split) for name, split in fields.pop("splits").items()}
    return seal({"format": FORMAT, "requires": [], **fields, "splits": splits})


def _count(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**62:
        raise ValueError(f"{value!r} is not a count")
    return value


def _file(value: dict[str, Any]) -> File:
    if leaves_folder(value["path"]):
        raise ValueError(f"the path {value['path']!r} leaves the folder")
    return File(value["path"], _count(value["bytes"]), int(value["xxh3"], 16))


def _segment(value: dict[str, Any], width: int) -> Segment:
    rows, groups = _count(value["rows"]), []
    for group in value["groups"]:
        tables = tuple(Table(_file(table), _count(table["shards"]), _count(table["rows"])) for table in group["tables"])
        if group["index"] is None and sum(table.rows for table in tables) != rows:
            raise ValueError("the row counts of a segment disagree")
        order = None if group["index"] is None else _file(group["index"])
        groups.append(Group(tuple(map(_count, group["columns"])), tables, order))
    columns = [column for group in groups for column in group.columns]
    if len(set(columns)) < len(columns) or max(columns) >= width:
        raise ValueError("the columns of a segment do not match the schema")
    return Segment(rows, tuple(groups))


def _split(value: dict[str, Any]) -> Split:
    schema = _parse_schema(value["schema"])
    segments = tuple(_segment(segment, len(schema)) for segment in value["segments"])
    return Split(schema, segments, str(value["fingerprint"]), str(value["lineage"]))


def decode_manifest(data: bytes, name: str) -> Manifest:
    """Parse and check a manifest. `name` is its file, for errors."""
    try:
        value = json.loads(data.decode())
        if value["format"] > FORMAT or not KNOWN_FEATURES.issuperset(value["requires"]):
            raise UnsupportedFormatError(
                f"{name} is in format {value['format']} and requires {value['requires']}; this arrowset reads format "
                f"{FORMAT}. Upgrade arrowset."
            )
        manifest = Manifest(
            {split: _split(entry) for split, entry in value["splits"].items()},
            bool(value["is_dict"]),
            str(value["operation"]),
            dict(value["provenance"]),
            _count(value["version"]),
            value["dataset_id"],
            value["commit_id"],
            value["parent"],
            float(value["created"]),
        )
        if not manifest.is_dict and len(manifest.splits) != 1:
            raise ValueError("a single dataset must have one split")
    except ArrowsetError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OSError, pa.ArrowException) as error:
        raise corrupt(name, f"is not a valid manifest ({error})") from None
    if not is_sealed(data):
        raise corrupt(name, "does not match its checksum")
    return manifest
