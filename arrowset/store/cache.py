"""Where the cache is, its temporary folders, and how its size-capped parts are trimmed."""

from __future__ import annotations

import atexit
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from arrowset.store.files import checksum, random_id
from arrowset.store.local import LocalFolder

_ABANDONED_AFTER = 600  # Seconds without a write, for a file that does not have its name yet.
_temporary_roots: dict[tuple[int, str], str] = {}


def cache_root(cache_dir: Any = None) -> str:
    """Return `cache_dir`, or `ARROWSET_CACHE`, or `arrowset` in the user's cache folder."""
    chosen = cache_dir or os.environ.get("ARROWSET_CACHE")
    if not chosen:
        usual = {"darwin": "~/Library/Caches", "win32": os.environ.get("LOCALAPPDATA")}.get(sys.platform)
        chosen = os.path.join(os.environ.get("XDG_CACHE_HOME") or usual or "~/.cache", "arrowset")
    return os.path.abspath(os.path.expanduser(chosen))


def writable_cache(part: str, cache_dir: Any = None) -> str:
    """Return a directory of the cache or, if that cannot be written, one that lasts as long as this process."""
    directory = os.path.join(cache_root(cache_dir), part)
    with suppress(OSError):
        os.makedirs(directory, exist_ok=True)
        if os.access(directory, os.W_OK):
            return directory
    directory = os.path.join(_temporary_root(cache_dir), part)
    os.makedirs(directory, exist_ok=True)
    return directory


def kept_folder(part: str, name: str, cache_dir: Any = None) -> LocalFolder:
    """Return a folder in the cache. Rivals there write the same rows, so it needs no hard links to be safe."""
    return LocalFolder(os.path.join(writable_cache(part, cache_dir), name), single_writer=True)


def temporary_folder(cache_dir: Any = None, name: str | None = None) -> LocalFolder:
    """Return a folder that is removed when this process ends: a new one, unless it is named."""
    return LocalFolder(os.path.join(_temporary_root(cache_dir), name or random_id()), durable=False, single_writer=True)


def _temporary_root(cache_dir: Any) -> str:
    import tempfile

    key = os.getpid(), cache_root(cache_dir)
    if key not in _temporary_roots or not os.path.isdir(_temporary_roots[key]):
        parent, prefix = os.path.join(key[1], "temporary"), f"arrowset-{_host()}-{os.getpid()}-"
        try:
            os.makedirs(parent, exist_ok=True)
            root = tempfile.mkdtemp(prefix=prefix, dir=parent)
        except OSError:
            root = tempfile.mkdtemp(prefix=prefix)
        for name in filter(is_abandoned, os.listdir(os.path.dirname(root))):
            remove(os.path.join(os.path.dirname(root), name))
        atexit.register(_remove_if_owner, root, os.getpid())
        _temporary_roots[key] = root
    return _temporary_roots[key]


def remove(directory: str) -> None:
    """Delete a directory. It is renamed first, so that an interruption leaves no half of it under its name."""
    import shutil

    with suppress(OSError):
        os.rename(directory, doomed := f"{directory}-removed")
        directory = doomed
    shutil.rmtree(directory, ignore_errors=True)


def _remove_if_owner(root: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child inherits the exit handlers of its parent.
        remove(root)


@cache
def _host() -> str:
    """Name the space in which process ids mean the same: this host and, on Linux, this container."""
    import platform

    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return f"{checksum((platform.node() + namespace).encode()):016x}"


def is_abandoned(name: str) -> bool:
    """Whether this is the name of a temporary folder that a dead process of this host left."""
    prefix = f"arrowset-{_host()}-"
    owner = name.removeprefix(prefix).partition("-")[0]
    return name.startswith(prefix) and owner.isdecimal() and not _is_running(int(owner))


def _is_running(pid: int) -> bool:
    if os.name == "nt":  # There, signal 0 is Ctrl-C.
        return True
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def trim(directory: str, cap: Callable[[int], int]) -> int:
    """Delete the least recently used files until the rest fit `cap(bytes in use)`. Return the bytes that remain.

    A reader that has a deleted file mapped keeps reading it.
    """
    files = []
    for entry in os.scandir(directory):
        with suppress(OSError):
            status = entry.stat()
            if not entry.name.startswith(".") or status.st_mtime < time.time() - _ABANDONED_AFTER:
                files.append((status.st_mtime, status.st_size, entry.path))
    used = sum(size for _, size, _ in files)
    limit = cap(used)
    for _, size, path in sorted(files) if used > limit else ():
        if used <= limit:
            break
        with suppress(OSError):
            os.unlink(path)
            used -= size
    return used


def touch(path: str) -> None:
    """Mark a cached file as just used."""
    with suppress(OSError):
        os.utime(path)
