"""The loader: a sampler's batches, read ahead of the training loop."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from itertools import chain, islice, repeat
from typing import TYPE_CHECKING, Any

from arrowset.dataset import Dataset
from arrowset.errors import ArgumentTypeError, RowIndexError, one_of, whole_number
from arrowset.training.collating import Collator, Padding
from arrowset.training.lookahead import Lookahead
from arrowset.training.sampler import BatchSampler, Epoch
from arrowset.training.sharding import unwrapped
from arrowset.values.arrays import Ints
from arrowset.values.formats import Format
from arrowset.views.permutation import key_for

if TYPE_CHECKING:
    from arrowset.training.workers import Workers

_HANDOVER_BYTES = 2**22  # Passing work between threads costs as much as a small gather, so several batches go at once.


class Loader:
    """Yields dicts of arrays, in "numpy" or "torch" `format`. It takes all the options of `BatchSampler`.

    `pad={"input_ids": 0, "labels": -100}` makes ragged columns dense, and adds an `attention_mask`. `transform` gets
    each batch last, in `num_workers` processes if there are any, with random generators seeded for that batch.
    `prefetch` is how many batches are read ahead, for each worker.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        *,
        format: str = "numpy",
        dtypes: Mapping[str, Any] | None = None,
        pad: Mapping[str, Any] | None = None,
        padding_side: str = "right",
        pad_to_multiple_of: int = 1,
        transform: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        prefetch: int = 2,
        **sampling: Any,
    ) -> None:
        one_of("format", format, ("numpy", "torch"))
        if unknown := sampling.keys() - (BatchSampler.__init__.__kwdefaults__ or {}).keys():
            raise ArgumentTypeError(
                f"Loader has no argument {min(unknown)!r}. To shape batches, use pad= and transform=."
            )
        self.sampler, self.dataset, self.batch_size = BatchSampler(dataset, batch_size, **sampling), dataset, batch_size
        if not isinstance(rows := unwrapped(dataset), Dataset):
            raise ArgumentTypeError(f"A Loader needs an arrowset Dataset, not {type(dataset).__name__}.")
        padding = Padding({} if pad is None else pad, padding_side, pad_to_multiple_of)
        self._collator = Collator(
            Dataset(rows._view, rows._format), Format(format, dtypes=dtypes or {}), padding, transform
        )
        self._rows = rows._reader.rows
        self._num_workers, self._prefetch = whole_number("num_workers", num_workers), whole_number("prefetch", prefetch)
        self._workers: Workers | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_workers": None}

    def __len__(self) -> int:
        """The number of steps in a whole epoch."""
        return len(self.sampler)

    def __getitem__(self, step: int) -> Any:
        """Return a batch of the current epoch, without moving on."""
        if not -len(self) <= whole_number("step", step, None) < len(self):
            raise RowIndexError(f"Step {step} is out of range for an epoch of {len(self)} steps.")
        epoch, step = self.sampler.planned(self.sampler.epoch), step % len(self)
        return self._collator.finished(self._collator.gathered(next(epoch.batches(step, 1))), self._seed(epoch, step))

    def __iter__(self) -> Iterator[Any]:
        epoch, read = self.sampler.begin(), self._from_workers if self._num_workers else self._from_thread
        with closing(Lookahead(self._rows, epoch, self._prefetch > 0)) as ahead, closing(read(epoch, ahead)) as batches:
            for batch in batches:
                epoch.taken += 1
                yield batch
        epoch.is_over = True

    def _seed(self, epoch: Epoch, step: int) -> int:
        if self._collator.transform is None and self._collator.dataset._format.transform is None:
            return 0
        return key_for("transform", self.sampler.seed, epoch.number, int(epoch.steps.positions(step, 1)[0, 0]))

    def _from_thread(self, epoch: Epoch, ahead: Lookahead) -> Any:
        from concurrent.futures import ThreadPoolExecutor

        def gathered(group: list[tuple[int, Ints]]) -> list[Any]:
            batches = []
            for step, rows in group:
                try:
                    ahead.reach(step)
                    batches.append(self._collator.gathered(rows))
                except Exception as error:  # Raised when its step comes, after the batches before it.
                    return [*batches, error]
            return batches

        fitting = int(_HANDOVER_BYTES / max(self._rows.row_bytes * self.batch_size, 1))
        size, indices = min(max(fitting, 1), 16) if self._prefetch else 1, enumerate(epoch.batches())
        sizes = chain([1], repeat(size))  # The first batch waits for no other.
        groups = iter(lambda: list(islice(indices, next(sizes))), [])
        with ThreadPoolExecutor(1, "arrowset-loader") as thread:
            results = _in_order((thread.submit(gathered, group) for group in groups), self._prefetch)
            ready = (future.result() for future in results) if self._prefetch else map(gathered, groups)
            with closing(results):
                for step, batch in enumerate(batch for group in ready for batch in group):
                    if isinstance(batch, Exception):
                        raise batch
                    yield self._collator.finished(batch, self._seed(epoch, step))

    def _from_workers(self, epoch: Epoch, ahead: Lookahead) -> Any:
        from arrowset.training.workers import Workers

        workers = self._workers = self._workers or Workers(self._collator, self._num_workers)
        depth = max(1, self._prefetch) * self._num_workers
        submitted = (workers.submit(rows, self._seed(epoch, step)) for step, rows in enumerate(epoch.batches()))
        try:
            for step, future in enumerate(_in_order(submitted, depth, cancels=False)):
                ahead.reach(step)
                yield workers.result(future, step)
        except Exception:
            self.close()
            raise

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next `iter()`. A loaded state's place in that epoch is kept."""
        self.sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last batch delivered, as a small JSON value that is the same on every rank."""
        return self.sampler.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a state, on any number of ranks and workers. No earlier row is read."""
        self.sampler.load_state_dict(state)

    def close(self) -> None:
        """End the worker processes. They also end when the loader is freed."""
        if self._workers is not None:
            self._workers.close()
            self._workers = None


def _in_order(futures: Iterator[Any], depth: int, cancels: bool = True) -> Any:
    """Yield futures while keeping `depth` more of them under way."""
    pending: deque[Any] = deque()
    try:
        for future in futures:
            pending.append(future)
            if len(pending) > depth:
                yield pending.popleft()
        while pending:
            yield pending.popleft()
    finally:
        for future in pending if cancels else ():
            future.cancel()
