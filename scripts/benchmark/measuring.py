"""Timing, fresh processes, the page cache, and the rows of the report."""

import importlib.util
import os
import re
import statistics
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

PACKAGES = {"datasets": "datasets", "Lance": "lance", "Grain": "grain", "Granular": "granular", "LitData": "litdata"}


class Row(NamedTuple):
    """One job: the seconds that arrowset and each peer took, and the ratios that arrowset aims at."""

    target: str
    job: str
    ours: float
    peers: dict[str, float | None]  # None for a peer that is not installed.
    goals: dict[str, float]  # By peer, or for the "fastest".

    def ratio(self, peer):
        times = [seconds for name, seconds in self.peers.items() if seconds and name in PACKAGES]
        seconds = min(times, default=None) if peer == "fastest" else self.peers.get(peer)
        return seconds and seconds / self.ours

    def line(self):
        peers = ", ".join(
            f"{name} {duration(seconds) if seconds else 'skipped'}" for name, seconds in self.peers.items()
        )
        ratios = [
            f"{times(ratio)} {name} (goal {goal:g}x{', **missed**' * (ratio < goal)})"
            for name, goal in self.goals.items()
            if (ratio := self.ratio(name))
        ]
        return f"| {self.target} | {self.job} | {duration(self.ours)} | {peers} | {'; '.join(ratios)} |"


def times(ratio):
    return f"{ratio:,.{0 if ratio >= 20 else 1 if ratio >= 2 else 2}f}x"


def duration(seconds):
    unit, size = next((pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= pair[1]), ("ns", 1e-9))
    return f"{seconds / size:.3g} {unit}".replace("1e+03", "1000")


def installed(peer):
    return peer not in PACKAGES or importlib.util.find_spec(PACKAGES[peer]) is not None


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def race(contenders, rounds=5, same=lambda a, b: a == b, per=1):
    """Run each contender in turn, round after round. Each returns its seconds and a result, and all results must agree.

    Returns arrowset's median and the others', divided by `per`.
    """
    seconds = {name: [] for name in contenders if installed(name)}
    for _ in range(rounds):
        results = {}
        for name in seconds:
            took, results[name] = contenders[name]()
            seconds[name].append(took / per)
        for name, result in results.items():
            assert same(results["arrowset"], result), f"{name} gave another result than arrowset"
    medians = {name: statistics.median(seconds[name]) if name in seconds else None for name in contenders}
    return medians.pop("arrowset"), medians


def fresh(function, *arguments):
    """Call a function in a new process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def files_in(folder):
    return [path for path in Path(folder).rglob("*") if path.is_file()]


def warm(*folders):
    buffer = bytearray(2**24)
    for path in (path for folder in folders for path in files_in(folder)):
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def chill(folder):
    """Drop a folder from the page cache. No process may have it mapped."""
    os.sync()
    for path in files_in(folder):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def private_memory():
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def watched(call):
    """Return the seconds that a call takes, this process's peak private memory meanwhile, and the result."""
    peak, done = [private_memory()], threading.Event()

    def watch():
        while not done.wait(0.01):
            peak.append(private_memory())

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        seconds, result = timed(call)
    finally:
        done.set()
        thread.join()
    return seconds, max(*peak, private_memory()), result
