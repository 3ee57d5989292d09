"""Find and read a dataset's versions, by number or by tag."""

from __future__ import annotations

import re
from contextlib import suppress

from arrowset.errors import ArgumentError, CorruptDatasetError, DatasetNotFoundError, whole_number
from arrowset.store import files
from arrowset.store.folder import VersionedFolder
from arrowset.store.manifest import Manifest, decode_manifest

LATEST = f"{files.METADATA}/latest.json"


def manifest_path(version: int) -> str:
    return f"{files.VERSIONS}/{version:08}.json"


def vacuumed_path(version: int) -> str:
    return f"{files.VERSIONS}/{version:08}.vacuumed"


def tag_path(name: str) -> str:
    if not re.fullmatch(r"(?!\d+$)[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
        raise ArgumentError(f"{name!r} cannot be a tag. Use letters, digits, '.', '_' and '-', and not digits alone.")
    return f"{files.TAGS}/{name}.json"


def read_manifest(folder: VersionedFolder, path: str) -> Manifest:
    return decode_manifest(folder.read(path), folder.name(path))


def read_version(folder: VersionedFolder, version: int) -> Manifest:
    """Read a version that is known to have been committed."""
    path = manifest_path(version)
    try:
        manifest = read_manifest(folder, path)
    except FileNotFoundError:
        raise files.corrupt(folder.name(path), "is missing") from None
    if manifest.version != version:
        raise files.corrupt(folder.name(path), f"says that it is version {manifest.version}")
    return manifest


def listed_versions(folder: VersionedFolder, suffix: str = "json") -> list[int]:
    names = (name.partition(".") for name in folder.list(files.VERSIONS))
    return sorted(int(number) for number, _, ending in names if ending == suffix and number.isdecimal())


def latest_number(folder: VersionedFolder, known: int = 0) -> int:
    """Return the newest version, or 0. The hint spares a listing; it may lag, so later numbers are tried too."""
    version = known
    if not version:
        try:
            version = int(files.unseal(folder.read(LATEST), LATEST)["version"])
        except (FileNotFoundError, CorruptDatasetError):
            version = max(listed_versions(folder), default=0)
    while folder.exists(manifest_path(version + 1)):
        version += 1
    return version


def latest(folder: VersionedFolder, known: int = 0) -> Manifest | None:
    version = latest_number(folder, known)
    return read_version(folder, version) if version else None


def note_latest(folder: VersionedFolder, version: int) -> None:
    with suppress(OSError):
        folder.replace(LATEST, files.seal({"version": version}), durable=False)


def tagged_version(folder: VersionedFolder, name: str) -> int:
    path = tag_path(name)
    return int(files.unseal(folder.read(path), folder.name(path))["version"])


def tags(folder: VersionedFolder) -> dict[str, int]:
    found = {}
    for name in sorted(folder.list(files.TAGS)):
        if name.endswith(".json") and not name.startswith("."):
            with suppress(FileNotFoundError):
                found[name.removesuffix(".json")] = tagged_version(folder, name.removesuffix(".json"))
    return found


def not_found(folder: VersionedFolder) -> DatasetNotFoundError:
    if folder.list(files.PARTS):
        return DatasetNotFoundError(f"{folder.location} holds parts that are not committed. Run `arrowset commit`.")
    if folder.list(files.METADATA):
        return DatasetNotFoundError(f"{folder.location} has no version yet: its first write has not finished.")
    if folder.exists("state.json") or folder.exists("dataset_dict.json"):
        return DatasetNotFoundError(f"{folder.location} was saved by `datasets`, so it has no versions or checksums.")
    return DatasetNotFoundError(f"There is no dataset at {folder.location}.")


def resolve(folder: VersionedFolder, version: int | str | None = None) -> Manifest:
    """Return the newest version, or the one with this number or tag."""
    newest = latest_number(folder)
    if not newest:
        raise not_found(folder)
    if version is None:
        return read_version(folder, newest)
    if isinstance(version, str) and not version.isdecimal():
        try:
            version = tagged_version(folder, version)
        except FileNotFoundError:
            raise DatasetNotFoundError(f"{folder.location} has no tag {version!r}, only {[*tags(folder)]}.") from None
    number = whole_number("version", int(version) if isinstance(version, str) else version, None)
    if not 1 <= number <= newest:
        raise DatasetNotFoundError(f"{folder.location} has versions 1 to {newest}, not {number}.")
    if folder.exists(vacuumed_path(number)):
        raise DatasetNotFoundError(f"Version {number} of {folder.location} was removed by vacuum.")
    return read_version(folder, number)
