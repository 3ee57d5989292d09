"""Turn a path or a URL into a folder."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from arrowset.errors import ArgumentError, ArgumentTypeError, ArrowsetError
from arrowset.store import files, versions
from arrowset.store.folder import VersionedFolder
from arrowset.store.local import LocalFolder


def location_text(path: Any) -> str:
    """Return a URL as it is, and a local path, `file://` ones too, with `~` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"Expected a path or a URL, not {type(path).__name__}.")
    text = os.fsdecode(path).removeprefix("file://")
    if not text:
        raise ArgumentError("The path is empty.")
    return text if is_url(text) else os.path.expanduser(text)


def is_url(location: str) -> bool:
    return "://" in location


def open_folder(
    path: Any, storage_options: Mapping[str, Any] | None = None, cache_dir: Any = None, stage: bool = False
) -> VersionedFolder:
    """Return the folder at a path or URL. With `stage`, a local folder's shards are read through the cache too."""
    location, options = location_text(path), dict(storage_options or {})
    single_writer = bool(options.pop("single_writer", False))
    if is_url(location):
        from arrowset.store.remote import RemoteFolder

        return RemoteFolder(location, options, cache_dir, single_writer)
    if stage:
        from arrowset.store.shard_cache import StagedFolder

        return StagedFolder(location, cache_dir)
    return LocalFolder(location, single_writer=single_writer)


def split_at(path: Any, storage_options: Mapping[str, Any] | None) -> tuple[str, str] | None:
    """Return a dataset's location and a split, if `path` is that split's name under it, where `datasets` keeps one."""
    parent, name = os.path.split(location_text(path).rstrip("/" + os.sep))
    if not parent.endswith(":"):  # Above a bucket.
        with suppress(OSError, ArrowsetError):
            manifest = versions.latest(open_folder(parent or os.curdir, storage_options))
            if manifest is not None and manifest.is_dict and name in manifest.splits:
                is_own_dataset = open_folder(path, storage_options).list(files.METADATA)
                return None if is_own_dataset else (parent or os.curdir, name)
    return None


def without_credentials(location: str) -> str:
    """Return a location that is fit to show: a URL loses its user, its password and, over HTTP, its query."""
    if not is_url(location):
        return location
    location = re.sub(r"(?<=://)[^/@]*@", "", location)
    return location.partition("?")[0] if re.search(r"\bhttps?://", location) else location
