"""References to a dataset's files, and the hashes that seal them."""

from __future__ import annotations

import json
import os
import re
import time
from typing import Any, NamedTuple

import xxhash

from arrowset.errors import ArgumentError, CorruptDatasetError

METADATA = "_arrowset"  # Tools that scan folders of Arrow files skip names that start with an underscore.
SHARDS, TABLES, INDEXES = "data", f"{METADATA}/tables", f"{METADATA}/indexes"
VERSIONS, TAGS, WRITERS = f"{METADATA}/versions", f"{METADATA}/tags", f"{METADATA}/writers"
PARTS, WORK = f"{METADATA}/parts", f"{METADATA}/work"

RESTORE_ADVICE = " Restore it from a copy, then run `arrowset verify`."

_SEAL_END = len('{"xxh3":"0123456789abcdef",')
_UNITS = {"": 1, "K": 1000, "M": 1000**2, "G": 1000**3, "T": 1000**4}
_UNITS |= {"KI": 2**10, "MI": 2**20, "GI": 2**30, "TI": 2**40}


class File(NamedTuple):
    """A file that never changes. The path is relative to the dataset's folder."""

    path: str
    bytes: int
    xxh3: int


def checksum(data: Any) -> int:
    return xxhash.xxh3_64_intdigest(data)


def digest(*parts: Any) -> str:
    """Hash JSON values. Fingerprints rest on this and are stored, so it must never change."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts).encode())


def random_id(length: int = 12) -> str:
    return os.urandom(length // 2).hex()


def new_path(directory: str, writer: str) -> str:
    """Name a new file. The name holds the time because a hard link inherits its source's."""
    return f"{directory}/{int(time.time()):08x}-{writer}-{random_id()}.arrow"


def origin(name: str) -> tuple[int, str] | None:
    """Return the time and the writer in a name from `new_path`; None for any other name."""
    match = re.fullmatch(r"([0-9a-f]{8,})-([0-9a-f]{12})-[0-9a-f]{12}\.arrow", name)
    return (int(match[1], 16), match[2]) if match else None


def leaves_folder(path: str) -> bool:
    return any(part in ("", ".", "..") for part in path.split("/")) or any(mark in path for mark in "\\:\0")


def corrupt(name: str, problem: str) -> CorruptDatasetError:
    return CorruptDatasetError(f"{name} {problem}.{RESTORE_ADVICE}")


def require_size(name: str, found: int, file: File) -> None:
    if found != file.bytes:
        raise corrupt(name, f"has {found} bytes but the manifest says {file.bytes}")


def require_checksum(name: str, found: int, file: File) -> None:
    if found != file.xxh3:
        raise corrupt(name, "does not match its checksum")


def seal(value: dict[str, Any]) -> bytes:
    """Return `value` as JSON whose first key is the checksum of all that follows it."""
    rest = json.dumps(value, separators=(",", ":")).encode()[1:]
    return b'{"xxh3":"%016x",%b' % (checksum(rest), rest)


def is_sealed(data: bytes) -> bool:
    return data[:_SEAL_END] == b'{"xxh3":"%016x",' % checksum(data[_SEAL_END:])


def unseal(data: bytes, name: str) -> Any:
    if not is_sealed(data):
        raise corrupt(name, "does not match its checksum")
    return json.loads(data)


def parse_size(size: int | str) -> int:
    """Read a number of bytes, such as 1000, "500MB" or "2GiB"."""
    match = re.fullmatch(r"(\d+\.?\d*) *([KMGT]I?)?B?", str(size).strip().upper())
    if not match or float(match[1]) <= 0:
        raise ArgumentError(f"{size!r} is not a size. Give a number of bytes, or text such as '500MB'.")
    return max(1, int(float(match[1]) * _UNITS[match[2] or ""]))


def format_size(size: float) -> str:
    unit = next((unit for unit in "TGMK" if size >= _UNITS[unit]), "")
    return f"{size / _UNITS[unit]:.1f} {unit.replace('K', 'k')}B" if unit else f"{size:.0f} B"
