"""Run some of a job's units, in whichever process, and leave receipts for them."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

from arrowset.errors import SchemaError
from arrowset.pipeline.collector import cheap_collections
from arrowset.pipeline.diagnosis import sampling
from arrowset.pipeline.job import Job, Receipt
from arrowset.store.files import random_id
from arrowset.store.folder import VersionedFolder
from arrowset.store.manifest import encode_manifest
from arrowset.store.shard_writer import ShardWriter
from arrowset.store.staging import Staging, writing_to
from arrowset.views.opening import checked_split

RECEIPT_SECONDS = 20.0  # The most finished work that a crash can lose, with room to spare under the promised 30.


@dataclass(frozen=True)
class Work:
    """A job, and where its output goes. `receipts` is a directory of the folder, if the work can be resumed."""

    job: Job
    folder: VersionedFolder
    writer: str
    receipts: str | None
    max_shard_bytes: int | None = None


class Task(NamedTuple):
    start: int
    stop: int
    rank: int = 0


class Report:
    """What a task did, and where its time went."""

    def __init__(self) -> None:
        self.receipts: list[Receipt] = []
        self.samples: Counter[str] = Counter()
        self.seconds = self.cpu_seconds = 0.0


class _Recorder:
    """Writes a task's output, and cuts it into receipts."""

    def __init__(self, work: Work, start: int, report: Report) -> None:
        self._work, self._report, self.staging = work, report, Staging(work.folder, work.writer)
        self._begin(start)

    def _begin(self, start: int) -> None:
        self.start = self.done = start
        self.writer = ShardWriter(self.staging, self._work.max_shard_bytes)
        self.skipped: list[dict[str, Any]] = []
        self.shape: Any = None
        self.began = time.monotonic()
        self.staging.paths.clear()

    def cut(self) -> None:
        if self.done > self.start:
            work, split = self._work, checked_split(self.staging, self.writer.finish())
            receipt = Receipt(self.start, self.done, split, self.skipped, self.shape)
            self.staging.flush()
            self.staging.paths.clear()
            if work.receipts is not None:
                path = f"{work.receipts}/{receipt.start}-{receipt.stop}-{random_id()}.json"
                with writing_to(work.folder.location):
                    work.folder.replace(path, encode_manifest(receipt.manifest()._replace(created=time.time())))
            self._report.receipts.append(receipt)
            self._begin(self.done)


def run_task(work: Work, task: Task, watch: Callable[[int, Report], None] | None = None) -> Report:
    """Run a task. `watch` is told each time that more units are done."""
    job, report = work.job, Report()
    recorder, started, cpu = _Recorder(work, task.start, report), time.monotonic(), time.process_time()
    is_timed = work.receipts is not None and job.cuts() is None
    with ExitStack() as stack:
        stack.callback(recorder.staging.discard, recorder.staging.paths)
        stack.callback(recorder.staging.close)
        if job.runs_user_code:
            stack.enter_context(cheap_collections())
            stack.enter_context(sampling(report.samples))
        outputs, previous = job.outputs(*task), started
        while output := _next_or_save(outputs, recorder, is_timed):
            try:
                if output.table is not None:
                    if output.shape != recorder.shape and recorder.writer.schema is not None:
                        recorder.cut()
                    recorder.shape = output.shape
                    recorder.writer.write(output.table, borrowed=job.runs_user_code)
                recorder.skipped += output.skipped
                if output.done is not None:
                    recorder.done, now = output.done, time.monotonic()
                    report.seconds, report.cpu_seconds = now - started, time.process_time() - cpu
                    allowed = min(RECEIPT_SECONDS, max(2, report.seconds / 5))  # A short job loses little too.
                    due = is_timed and (now - recorder.began) + (now - previous) > allowed
                    if due or output.done == task.stop:
                        recorder.cut()
                    if watch is not None:
                        watch(output.done, report)
                    previous = now
            except SchemaError as error:
                raise job.located(error, recorder.start, recorder.done) from None
    return report


def _next_or_save(outputs: Any, recorder: _Recorder, is_timed: bool) -> Any:
    """Return the next output. If the user's function raises or is interrupted, first keep what it has finished."""
    try:
        return next(outputs, None)
    except BaseException:
        if is_timed:
            recorder.cut()
        raise
