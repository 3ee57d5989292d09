"""Tell vacuum which writers are alive, so that it spares the files that they have not committed yet."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress

from arrowset.errors import CorruptDatasetError
from arrowset.store import files
from arrowset.store.folder import VersionedFolder

INTERVAL = 60.0
TIMEOUT = 3600.0  # Far above the interval, to allow for stalls and for clocks that disagree.

_beating: dict[str, VersionedFolder] = {}
_thread_owner = 0


def _path(writer: str) -> str:
    return f"{files.WRITERS}/{writer}.json"


def _now() -> bytes:
    return files.seal({"time": time.time()})


def start(folder: VersionedFolder, writer: str) -> None:
    global _thread_owner
    folder.claim(_path(writer), _now())
    if _thread_owner != os.getpid():
        _thread_owner = os.getpid()
        _beating.clear()  # What a forked child finds here is its parent's.
        threading.Thread(target=_beat, name="arrowset-heartbeat", daemon=True).start()
    _beating[writer] = folder


def forget(writer: str) -> None:
    _beating.pop(writer, None)


def stop(folder: VersionedFolder, writer: str) -> None:
    forget(writer)
    with suppress(OSError):
        folder.delete(_path(writer))


def _beat() -> None:
    while True:
        time.sleep(INTERVAL)
        for writer, folder in list(_beating.items()):
            with suppress(OSError):
                folder.replace(_path(writer), _now(), durable=False)


def writers(folder: VersionedFolder) -> dict[str, bool]:
    """Return whether each writer that has a heartbeat file is alive."""
    alive = {}
    for name in folder.list(files.WRITERS):
        if not name.startswith("."):
            writer = name.removesuffix(".json")
            try:
                alive[writer] = time.time() - files.unseal(folder.read(_path(writer)), name)["time"] < TIMEOUT
            except (FileNotFoundError, CorruptDatasetError):  # It has just ended, or its machine lost power.
                alive[writer] = False
    return alive
