"""Have the rows that an epoch needs next fetched or paged in, on another thread."""

from __future__ import annotations

from contextlib import suppress
from itertools import islice

import numpy as np

from arrowset.errors import ArrowsetError
from arrowset.training.orders import Order
from arrowset.training.sampler import Epoch
from arrowset.values.arrays import Ints
from arrowset.views.rows import Rows
from arrowset.views.stored import stored_leaves

_STEPS_FETCHED_AHEAD = 32


class Lookahead:
    """Stays one stretch ahead of the reads. Any further, and the cache would evict shards that are still needed."""

    def __init__(self, rows: Rows, epoch: Epoch, is_on: bool) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._rows, self._epoch, self._thread = rows, epoch, ThreadPoolExecutor(1, "arrowset-read-ahead")
        self._through_cache = any(leaf.shards.room is not None for leaf in stored_leaves(rows))
        self._announced, self._due, self._next_step = epoch.steps.start, 0, 0
        self._end = epoch.steps.position_after(epoch.steps.count) if is_on else 0

    def reach(self, step: int) -> None:
        """Learn that this step is about to be read."""
        while self._announced < self._end and self._epoch.steps.position_after(step) >= self._due:
            self._due, stretch = self._announced, self._epoch.order.stretch(self._announced) or self._next_batches()
            if stretch is None:
                self._end = 0
                return
            self._announced, rows = stretch
            self._thread.submit(self._prefetch, rows)

    def _next_batches(self) -> tuple[int, Ints] | None:
        """For an order without windows. If its rows are scattered, only downloads are worth starting early."""
        if not (self._through_cache or type(self._epoch.order) is Order):
            return None
        first, self._next_step = self._next_step, self._next_step + _STEPS_FETCHED_AHEAD
        batches = islice(self._epoch.batches(first, _STEPS_FETCHED_AHEAD), _STEPS_FETCHED_AHEAD)
        return self._epoch.steps.position_after(self._next_step), np.concatenate([np.zeros(0, np.int64), *batches])

    def _prefetch(self, rows: Ints) -> None:
        with suppress(ArrowsetError):  # The read that needs these rows will raise it.
            self._rows.prefetch(rows)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
