"""Find out which of the user's lines makes a map slow, and say so once."""

from __future__ import annotations

import linecache
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from arrowset.pipeline.progress import Progress, announce
from arrowset.pipeline.user_code import is_installed

WATCH_SECONDS = 5.0  # How long a map runs before it is judged.
LONG_SECONDS = 60.0  # How much time has to be left for it to count as slow.
_INTERVAL = 0.02
_MOST_SAMPLES = 500
_ELSEWHERE = ""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def sampling(samples: Counter[str]) -> Iterator[None]:
    """Count, from another thread, the innermost line of user code that this thread is at."""
    target, stop = threading.get_ident(), threading.Event()

    def sample() -> None:
        while not stop.wait(_INTERVAL) and samples.total() < _MOST_SAMPLES:
            samples[_user_line(sys._current_frames().get(target))] += 1

    thread = threading.Thread(target=sample, name="arrowset-sampler", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _user_line(frame: FrameType | None) -> str:
    while frame is not None and frame.f_code.co_name != "run_task":
        filename = frame.f_code.co_filename
        if not is_installed(filename):
            return f"{filename}:{frame.f_lineno or frame.f_code.co_firstlineno}"
        frame = frame.f_back
    return _ELSEWHERE


def duration(seconds: float) -> str:
    unit, size = next((pair for pair in (("hours", 3600), ("minutes", 60)) if seconds >= 2 * pair[1]), ("seconds", 1))
    return f"{seconds / size:.0f} {unit}"


class Diagnosis:
    """Watches one map. `workers` is None where they run on other machines."""

    def __init__(self, progress: Progress, workers: int | None) -> None:
        self._progress, self._workers, self._said = progress, workers, False

    def consider(self, samples: Counter[str], seconds: float, cpu_seconds: float) -> None:
        progress = self._progress
        elapsed, done = time.monotonic() - progress.started, progress.done - progress.initial
        if self._said or elapsed < WATCH_SECONDS or not done or not samples or not seconds:
            return
        left = ((progress.total or 0) - progress.done) * elapsed / done
        if left > LONG_SECONDS:
            self._said = True
            rate = f"{done / elapsed:,.{0 if done > 10 * elapsed else 2}f}"
            pace = f"At {rate} rows a second, about {duration(left)} remain."
            announce(
                " ".join(filter(None, (pace, _hot_line(Counter(dict(samples))), self._cores(cpu_seconds / seconds))))
            )

    def _cores(self, busy_each: float) -> str:
        if self._workers is None:
            return ""
        cores = usable_cores()
        busy = min(cores, busy_each * self._workers)
        if busy > 0.75 * cores:
            return f"All {cores} cores are busy."
        advice = f"Try num_proc={cores}." if self._workers < cores else "The function mostly waits: raise num_proc."
        return f"{cores - busy:.1f} of {cores} cores sit idle. {advice}"


def _hot_line(samples: Counter[str]) -> str:
    (place, count), total = samples.most_common(1)[0], samples.total()
    if place == _ELSEWHERE:
        return f"{count / total:.0%} of the time goes to reading, converting and writing rows. Try batched=True."
    filename, _, line = place.rpartition(":")
    source = linecache.getline(filename, int(line)).strip()
    where = f"{os.path.basename(filename)}, line {line}" + f": `{source}`" * bool(source)
    return f"{count / total:.0%} of the time goes to {where}."
