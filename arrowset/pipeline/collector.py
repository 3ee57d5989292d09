"""Keep the garbage collector cheap while a user's function runs, even one that calls `gc.collect()` for every row."""

from __future__ import annotations

import gc
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SLOW_SECONDS = 0.0005
_THOROUGH_SHARE = 0.02  # Of the running time, how much may go to collections that look at everything.


class _Freezer:
    """Hides long-lived objects from the collector. Now and then it shows them again, so that no garbage stays."""

    def __init__(self) -> None:
        self._began, self._is_thorough = 0.0, False
        self._next_thorough = time.monotonic() + 30

    def __call__(self, phase: str, info: dict[str, Any]) -> None:
        if info["generation"] < 2:
            return
        now = time.monotonic()
        if phase == "start":
            self._began, self._is_thorough = now, now > self._next_thorough
            if self._is_thorough:
                gc.unfreeze()
            return
        if self._is_thorough:
            self._next_thorough = now + (now - self._began) / _THOROUGH_SHARE
        if now - self._began > _SLOW_SECONDS:
            gc.freeze()


_one_at_a_time = threading.Lock()
_frozen_at_import = gc.get_freeze_count()  # Python 3.12 starts with its immortal objects frozen.


@contextmanager
def cheap_collections() -> Iterator[None]:
    if not _one_at_a_time.acquire(blocking=False):
        yield
        return
    freezer, was_frozen = _Freezer(), gc.get_freeze_count() > _frozen_at_import + 1000
    gc.freeze()
    gc.callbacks.append(freezer)
    try:
        yield
    finally:
        gc.callbacks.remove(freezer)
        if not was_frozen:  # A program that froze its objects itself keeps them so.
            gc.unfreeze()
        _one_at_a_time.release()
