"""Parts: what independent jobs leave in a folder for one later commit to gather."""

from __future__ import annotations

import re
from numbers import Integral
from typing import Any

from arrowset.errors import ArgumentTypeError
from arrowset.store import files
from arrowset.store.folder import VersionedFolder
from arrowset.store.manifest import Manifest
from arrowset.store.versions import read_manifest


def part_path(key: Any, split: str | None = None) -> str:
    """The key is hashed, so any text will do, on any filesystem. The key 7 and the key "7" are one part."""
    if isinstance(key, bool) or not isinstance(key, str | Integral):
        raise ArgumentTypeError(f"A part's key must be a string or an integer, not {key!r}.")
    return f"{files.PARTS}/{files.digest(str(key), split)}.json"


def natural_order(key: object) -> list[Any]:
    """Sort by this to put "part-2" before "part-10"."""
    pieces = re.split(r"([0-9]+)", str(key))
    return [[int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], str(key)]


def read_manifests(folder: VersionedFolder, directory: str) -> dict[str, Manifest]:
    """Read the parts or the receipts in a directory, by path."""

    def read(path: str) -> Manifest | None:
        try:
            return read_manifest(folder, path)
        except FileNotFoundError:
            return None

    paths = [f"{directory}/{name}" for name in folder.list(directory) if not name.startswith(".")]
    return {path: manifest for path, manifest in zip(paths, folder.in_parallel(read, paths)) if manifest is not None}


def read_parts(folder: VersionedFolder) -> dict[str | int, Manifest]:
    """Return the finished parts, in the order of their keys."""
    found: dict[str, Manifest] = {}
    for new in sorted(read_manifests(folder, files.PARTS).values(), key=lambda manifest: manifest.created):
        old = found.get(key := str(new.provenance["part"]), new)  # A part may be written a split at a time.
        found[key] = new._replace(splits={**old.splits, **new.splits}, is_dict=old.is_dict or new.is_dict)
    return {found[key].provenance["part"]: found[key] for key in sorted(found, key=natural_order)}
