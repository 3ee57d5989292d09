"""Tell the kernel which pages a gather is about to touch, while reads are reaching the disk.

Left alone, each page fault reads hundreds of kilobytes for one row, one fault at a time. Announcing all of a batch's
ranges first reads only their pages, in parallel. That costs a system call a range, so it is on only while the last
gather made this process read from the disk.
"""

from __future__ import annotations

import mmap
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import numpy as np

from arrowset.values import arrays
from arrowset.values.arrays import Ints

_LONGEST_REQUEST = 2**17  # The kernel cuts a request short at the device's read-ahead size, which is at least this.
_MOST_REQUESTS = 1024
_PROCESS_MADVISE = 440
_MEMORY_FILES = (
    ("/proc/meminfo", r"MemAvailable: *(\d+)", 1024),
    ("/sys/fs/cgroup/memory.max", r"\d+", 1),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", r"\d+", 1),
)

hinting = True  # Until the first gather shows that the data is in memory.
_blocks_read = 0

if sys.platform == "linux":
    import ctypes
    import resource

    def observe() -> int:
        """Switch the hints on or off. Return the bytes that this process read from disk since the last call."""
        global hinting, _blocks_read
        blocks = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        read, _blocks_read = blocks - _blocks_read, blocks
        hinting = read > 0
        return read * 512

    def free_memory() -> int:
        """How much memory could hold cached pages: what the machine has available, within this container's limit."""
        sizes = []
        for path, pattern, unit in _MEMORY_FILES:
            with suppress(OSError), open(path) as file:
                sizes += [int(size) * unit for size in re.findall(pattern, file.read())]
        return min(sizes, default=0)

    @cache
    def _advisers(pid: int) -> tuple[Callable[[int, int], int], Callable[[int, int, int], int]]:
        """`process_madvise` takes many ranges in one call, but older kernels and some containers refuse it."""
        each, syscall, descriptor = ctypes.PyDLL(None).madvise, ctypes.CDLL(None).syscall, -1
        each.argtypes, syscall.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int), (ctypes.c_long,) * 6
        with suppress(OSError, AttributeError):
            descriptor = os.pidfd_open(pid)
        return lambda table, count: syscall(_PROCESS_MADVISE, descriptor, table, count, mmap.MADV_WILLNEED, 0), each

    def will_need(starts: Ints, stops: Ints) -> None:
        """Start reading these address ranges, and return without waiting."""
        table, (many, each) = _requests(starts, stops), _advisers(os.getpid())
        for first in range(0, len(table), _MOST_REQUESTS):
            some = table[first : first + _MOST_REQUESTS]
            if many(some.ctypes.data, len(some)) < 0:
                for start, size in some.tolist():
                    each(start, size, mmap.MADV_WILLNEED)

    @contextmanager
    def page_by_page(mappings: Sequence[Any]) -> Iterator[None]:
        """Meanwhile, a page fault in these buffers reads that page alone."""
        each = _advisers(os.getpid())[1]
        for data in mappings:
            each(data.address, data.size, mmap.MADV_RANDOM)
        try:
            yield
        finally:
            for data in mappings:
                each(data.address, data.size, mmap.MADV_NORMAL)

else:
    hinting = False

    def observe() -> int:
        return 0

    def page_by_page(mappings: Sequence[Any]) -> AbstractContextManager[None]:
        return nullcontext()

    def free_memory() -> int:
        return 0

    def will_need(starts: Ints, stops: Ints) -> None:
        """Other systems keep their own read-ahead."""


def _requests(starts: Ints, stops: Ints) -> Ints:
    """Return (address, size) rows that cover the ranges' pages: neighbours merged, and long ones cut up."""
    filled = np.flatnonzero(stops > starts)
    order = filled[np.argsort(starts[filled])]
    starts, stops = starts[order] & -mmap.PAGESIZE, np.maximum.accumulate(stops[order])
    apart = np.flatnonzero(starts[1:] >= stops[:-1] + mmap.PAGESIZE)
    starts, stops = np.append(starts[:1], starts[apart + 1]), np.append(stops[apart], stops[-1:])
    counts = -(-(stops - starts) // _LONGEST_REQUEST)
    addresses = np.repeat(starts, counts) + arrays.expand(np.zeros_like(counts), counts) * _LONGEST_REQUEST
    return np.column_stack([addresses, np.minimum(np.repeat(stops, counts) - addresses, _LONGEST_REQUEST)])
