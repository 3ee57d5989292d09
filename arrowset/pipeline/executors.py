"""Where tasks run: this process's threads, worker processes, Ray, or any `concurrent.futures.Executor`."""

from __future__ import annotations

import os
import re
import signal
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Collection
from concurrent import futures
from typing import Any, NamedTuple

import cloudpickle

from arrowset.errors import ArgumentError, WorkerError, import_extra
from arrowset.pipeline.diagnosis import usable_cores
from arrowset.pipeline.shipping import packed, unpacked
from arrowset.pipeline.task import Report, Task, Work, run_task

_THREAD_SETTINGS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
)
_DEFAULT_TASKS = 64

_last_work: tuple[bytes, Work] | None = None


class Failure(NamedTuple):
    """An exception on its way out of a worker. Not every exception survives pickling, but its text does."""

    pickled: bytes | None
    frames: list[tuple[str, int | None, str, None]]  # The driver finds the lines: only it has a notebook's cells.
    last_lines: str

    @staticmethod
    def of(error: BaseException) -> Failure:
        frames = [
            (frame.filename, frame.lineno, frame.name, None) for frame in traceback.extract_tb(error.__traceback__)
        ]
        earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        text = "".join(traceback.format_exception_only(error))
        text += "It came after:\n" + "".join(traceback.format_exception(earlier)) if earlier else ""
        try:
            pickled = cloudpickle.dumps(error)
            cloudpickle.loads(pickled)
        except Exception:
            pickled = None
        return Failure(pickled, frames, text)

    def exception(self) -> BaseException:
        error = cloudpickle.loads(self.pickled) if self.pickled else None
        text = "".join(traceback.format_list(self.frames)) + self.last_lines  # type: ignore[arg-type]
        if not isinstance(error, Exception):
            return WorkerError(f"A worker raised:\n{text}")
        error.__cause__ = WorkerError(f"The traceback in the worker:\n{text}")
        return error


def run_pickled(payload: bytes | None, task: Task, keep: bool = True) -> Report | Failure:
    """Run a task in a worker. The work is unpickled once, so a model in it is loaded once."""
    global _last_work
    try:
        if not keep:
            return run_task(unpacked(payload), task)
        if payload is not None and (_last_work is None or _last_work[0] != payload):
            _last_work = payload, unpacked(payload)
        assert _last_work is not None
        return run_task(_last_work[1], task)
    except (Exception, SystemExit) as error:
        return Failure.of(error)


def _prepare_worker(parent: int) -> None:
    """Leave Ctrl-C to the parent, and die with it, however it dies."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, name="arrowset-watchdog", daemon=True).start()


def worker_process(among: int) -> Any:
    """Return an executor of one fresh process, whose libraries use only its share of the cores.

    With one process to an executor, a rank always means the same process, and a death has one suspect.
    """
    import loky

    threads = str(max(1, usable_cores() // among))
    environment = {name: os.environ.get(name, threads) for name in _THREAD_SETTINGS}
    return loky.ProcessPoolExecutor(1, initializer=_prepare_worker, initargs=(os.getpid(),), env=environment)


def result_of(future: futures.Future[Any], doing: str) -> Any:
    """Return what a worker returned, raise what it raised, or say how it died."""
    try:
        result = future.result()
    except futures.BrokenExecutor as error:
        code = re.search(r"\{(\w+)\((-?\d+)\)\}", str(error))
        how = "died" if not code else f"exited with code {code[2]}" if code[1] == "EXIT" else f"was killed by {code[1]}"
        advice = " The system does that when it runs out of memory." * ("SIGKILL" in how)
        raise WorkerError(f"A worker {how} while it was on {doing}.{advice}") from (None if code else error)
    if isinstance(result, Failure):
        raise result.exception()
    return result


class Runner(ABC):
    slots: int  # How many tasks run at once.
    local_workers: int | None = None
    tasks: int | None = None  # If starting a task is dear, how many to cut the work into.

    def __init__(self, work: Work) -> None:
        self.work = work

    @abstractmethod
    def submit(self, task: Task) -> Any: ...

    def finished(self, running: Collection[Any]) -> Collection[Any]:
        """Wait for some of these futures."""
        return futures.wait(running, return_when=futures.FIRST_COMPLETED).done

    def result(self, future: Any, task: Task) -> Report:
        return result_of(future, self.work.job.describe(task.start, task.stop))  # type: ignore[no-any-return]

    def close(self, running: Collection[Any]) -> None:
        for future in running:
            future.cancel()


class Threads(Runner):
    """For work that Arrow does without the interpreter lock."""

    def __init__(self, work: Work, count: int) -> None:
        super().__init__(work)
        self.slots, self._threads, self._closed = count, futures.ThreadPoolExecutor(count, "arrowset-task"), False

    def submit(self, task: Task) -> Any:
        return self._threads.submit(run_task, self.work, task, self._stop_if_closed)

    def _stop_if_closed(self, done: int, report: Report) -> None:
        if self._closed:
            raise futures.CancelledError

    def close(self, running: Collection[Any]) -> None:
        self._closed = True
        self._threads.shutdown(cancel_futures=True)


class Processes(Runner):
    def __init__(self, work: Work, count: int) -> None:
        super().__init__(work)
        self.slots = self.local_workers = count
        self._payload = packed(work, work.job.user_code())
        self._workers: dict[int, Any] = {}

    def submit(self, task: Task) -> Any:
        is_new = task.rank not in self._workers
        if is_new:
            self._workers[task.rank] = worker_process(self.slots)
        return self._workers[task.rank].submit(run_pickled, self._payload if is_new else None, task)

    def close(self, running: Collection[Any]) -> None:
        with futures.ThreadPoolExecutor(self.slots) as threads:
            for worker in self._workers.values():
                threads.submit(worker.shutdown, kill_workers=bool(running))


class Ray(Runner):
    """Ray runs a task again if its worker dies."""

    def __init__(self, work: Work, count: int | None) -> None:
        super().__init__(work)
        self._ray = import_extra("ray", "ray")
        if not self._ray.is_initialized():
            self._ray.init()
        self.slots = count or max(1, int(self._ray.cluster_resources().get("CPU", 1)))
        self._payload, self._remote = (
            self._ray.put(packed(work, work.job.user_code())),
            self._ray.remote(max_retries=3)(run_pickled),
        )

    def submit(self, task: Task) -> Any:
        return self._remote.remote(self._payload, task)

    def finished(self, running: Collection[Any]) -> Collection[Any]:
        return self._ray.wait(list(running))[0]  # type: ignore[no-any-return]

    def result(self, future: Any, task: Task) -> Report:
        try:
            return super().result(future.future(), task)
        except self._ray.exceptions.RayError as error:
            raise WorkerError(f"Ray gave up on {self.work.job.describe(task.start, task.stop)}: {error}") from error

    def close(self, running: Collection[Any]) -> None:
        for reference in running:
            self._ray.cancel(reference, force=True)


class External(Runner):
    """The user's executor. A task may wait in a cluster's queue, so there are few, and all are submitted at once."""

    def __init__(self, work: Work, count: int | None, executor: Any) -> None:
        super().__init__(work)
        self.slots = self.tasks = count or _DEFAULT_TASKS
        self._payload, self._executor = packed(work, work.job.user_code()), executor

    def submit(self, task: Task) -> Any:
        return self._executor.submit(run_pickled, self._payload, task, False)

    def finished(self, running: Collection[Any]) -> Collection[Any]:
        if all(isinstance(future, futures.Future) for future in running):
            return super().finished(running)
        while not (done := [future for future in running if future.done()]):  # As submitit's jobs are.
            time.sleep(0.2)
        return done


def runner_for(work: Work, executor: Any, num_proc: int | None, most: int) -> Runner | None:
    """Return the runner for `most` or fewer tasks, or None to run them here."""
    if executor == "ray":
        return Ray(work, num_proc)
    if executor is not None:
        if not hasattr(executor, "submit"):
            raise ArgumentError(f"executor must be 'ray' or a concurrent.futures.Executor, not {executor!r}.")
        return External(work, num_proc, executor)
    if num_proc is not None and num_proc > 1 and (most > 1 or work.job.runs_user_code):
        return Processes(work, min(num_proc, most))
    threads = 1 if work.job.runs_user_code or num_proc == 1 else min(usable_cores(), most, 8)
    return Threads(work, threads) if threads > 1 else None
