"""Hand out a job's unfinished units as tasks, and gather the receipts."""

from __future__ import annotations

import time
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from arrowset.errors import SchemaError
from arrowset.pipeline.diagnosis import Diagnosis
from arrowset.pipeline.job import Receipt
from arrowset.pipeline.progress import Progress
from arrowset.pipeline.task import Report, Task, Work, run_task
from arrowset.values.widen import widen_schemas
from arrowset.views.concatenated import common_schema
from arrowset.views.opening import open_split
from arrowset.views.stored import Stored

if TYPE_CHECKING:
    from arrowset.pipeline.executors import Runner

_SHORTEST_TASK, _LONGEST_TASK = 0.5, 15.0  # Seconds. Short ones move the bar; long ones make fewer shards.


def usable(receipts: Sequence[Receipt]) -> list[Receipt]:
    """Return receipts that do not overlap, in order. A task that ran twice leaves some that do."""
    kept: list[Receipt] = []
    for receipt in sorted(receipts, key=lambda receipt: (receipt.start, -receipt.stop)):
        if not kept or receipt.start >= kept[-1].stop:
            kept.append(receipt)
    return kept


class Schedule:
    def __init__(self, work: Work, finished: Sequence[Receipt], description: str) -> None:
        self._work, self._job, self._receipts = work, work.job, list(finished)
        edges = [0, *(edge for receipt in finished for edge in (receipt.start, receipt.stop)), self._job.units]
        self._gaps = deque(range(start, stop) for start, stop in zip(edges[::2], edges[1::2]) if start < stop)
        self._left = sum(map(len, self._gaps))
        done = sum(self._job.amount(receipt.start, receipt.stop) for receipt in finished)
        self._progress = Progress(description, self._job.amount(0, self._job.units) or None, self._job.unit, done)
        self._schema: pa.Schema | None = None
        self._size = 1

    def run(self, executor: Any, num_proc: int | None) -> list[Receipt]:
        """Do what is left, and return all receipts in order."""
        cuts, runner = self._job.cuts(), None
        most = -(-self._left // self._job.step) if cuts is None else min(self._left, len(cuts) - 1)
        if most and (executor is not None or (num_proc or 1) > 1 or (most > 1 and not self._job.runs_user_code)):
            from arrowset.pipeline.executors import runner_for

            runner = runner_for(self._work, executor, num_proc, most)
        with self._progress:
            if runner is None:
                self._run_here()
            else:
                self._run_on(runner)
        return usable(self._receipts)

    def _next_task(self, size: int, rank: int) -> Task:
        gap, step, cuts = self._gaps.popleft(), self._job.step, self._job.cuts()
        stop = -(-(gap.start + size) // step) * step if cuts is None else cuts[bisect_right(cuts, gap.start)]
        if stop < gap.stop:
            self._gaps.appendleft(range(stop, gap.stop))
        self._left -= min(stop, gap.stop) - gap.start
        return Task(gap.start, min(stop, gap.stop), rank)

    def _run_here(self) -> None:
        diagnosis, position = Diagnosis(self._progress, 1), 0

        def watch(done: int, report: Report) -> None:
            nonlocal position
            self._progress.advance(self._job.amount(position, done))
            position = done
            diagnosis.consider(report.samples, report.seconds, report.cpu_seconds)

        while self._gaps:
            task = self._next_task(self._left, 0)
            position = task.start
            self._accept(run_task(self._work, task, watch))

    def _run_on(self, runner: Runner) -> None:
        diagnosis, total = Diagnosis(self._progress, runner.local_workers), Report()
        running: dict[Any, Task] = {}
        idle, whole = list(range(runner.slots))[::-1], self._left
        try:
            while self._gaps or running:
                while self._gaps and idle:
                    size = -(-whole // runner.tasks) if runner.tasks else self._task_size(runner.slots, total)
                    task = self._next_task(size, idle.pop())
                    running[runner.submit(task)] = task
                for future in runner.finished(running):
                    report = runner.result(future, running[future])
                    task = running.pop(future)
                    idle.append(task.rank)
                    self._accept(report)
                    self._measure(task, report, total)
                    diagnosis.consider(total.samples, total.seconds, total.cpu_seconds)
        finally:
            runner.close(running)

    def _task_size(self, slots: int, total: Report) -> int:
        """Tasks shrink towards the end, so that the workers finish together, but not to where starting one shows."""
        done = self._progress.done - self._progress.initial
        least = int(0.02 * done / total.seconds) if total.seconds else 1
        return max(1, min(self._size, max(self._left // (2 * slots), least)))

    def _measure(self, task: Task, report: Report, total: Report) -> None:
        self._progress.advance(self._job.amount(task.start, task.stop))
        total.samples += Counter(report.samples)
        total.seconds += report.seconds
        total.cpu_seconds += report.cpu_seconds
        wanted = min(_LONGEST_TASK, max(_SHORTEST_TASK, (time.monotonic() - self._progress.started) / 10))
        self._size = max(1, int((task.stop - task.start) * min(16, wanted / max(report.seconds, 1e-6))))

    def _accept(self, report: Report) -> None:
        """Keep a task's receipts. Types that cannot be reconciled stop the job now, and not at its end."""
        for receipt in report.receipts:
            self._receipts.append(receipt)
            try:
                self._schema = widen_schemas([*([self._schema] if self._schema else []), receipt.split.schema])
            except SchemaError:
                self._raise_conflict()

    def _raise_conflict(self) -> None:
        receipts = usable(self._receipts)
        parts = [open_split(self._work.folder, receipt.split) for receipt in receipts]
        schema = parts[0].schema
        for receipt, part in zip(receipts, parts):
            try:
                schema = common_schema([Stored.of([], schema), part], [0, 0])
            except SchemaError as error:
                raise self._job.located(error, receipt.start, receipt.start) from None
