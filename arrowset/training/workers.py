"""Worker processes that collate batches."""

from __future__ import annotations

import weakref
from concurrent.futures import Future
from typing import Any

from arrowset.pipeline.executors import Failure, result_of, worker_process
from arrowset.pipeline.shipping import packed, unpacked
from arrowset.training.collating import Collator
from arrowset.values.arrays import Ints

_collator: Any = None


def _collate(payload: bytes | None, indices: Ints, seed: int) -> Any:
    global _collator
    try:
        if payload is not None:
            _collator = unpacked(payload)
        return _collator.finished(_collator.gathered(indices), seed)
    except Exception as error:
        return Failure.of(error)


def _shut_down(processes: list[Any]) -> None:
    while processes:
        processes.pop().shutdown(kill_workers=True)


class Workers:
    """They stay from one epoch to the next, and end with the loader."""

    def __init__(self, collator: Collator, count: int) -> None:
        self._payload, self._count, self._submitted = (
            packed(collator, (collator.transform, collator.dataset._format.transform)),
            count,
            0,
        )
        self._processes: list[Any] = []
        self.close = weakref.finalize(self, _shut_down, self._processes)

    def submit(self, indices: Ints, seed: int) -> Future[Any]:
        is_new = len(self._processes) < self._count
        if is_new:
            self._processes.append(worker_process(self._count))
        process, self._submitted = self._processes[self._submitted % self._count], self._submitted + 1
        return process.submit(_collate, self._payload if is_new else None, indices, seed)  # type: ignore[no-any-return]

    @staticmethod
    def result(future: Future[Any], step: int) -> Any:
        return result_of(future, f"step {step}")
