"""The sampler: which rows each rank gets at each step, and where training stands."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sized
from typing import Any

from arrowset.dataset import Dataset
from arrowset.errors import ArgumentError, ArgumentTypeError, one_of, whole_number
from arrowset.store.files import checksum
from arrowset.training import orders, regions
from arrowset.training.sharding import unwrapped
from arrowset.training.steps import Dealing, Steps, ranks
from arrowset.values import types
from arrowset.values.arrays import Ints
from arrowset.views.permutation import ALGORITHM, BLOCK
from arrowset.views.rows import Rows, only


class Epoch:
    """One pass from some position on, as one rank sees it."""

    def __init__(
        self, number: int, order: orders.Order, steps: Steps, algorithm: dict[str, Any], batch_size: int
    ) -> None:
        self.number, self.order, self.steps, self.algorithm = number, order, steps, algorithm
        self._at_once = max(1, BLOCK // batch_size)
        self.taken, self.is_over, self.is_drawn_ahead = 0, False, False

    def batches(self, first: int = 0, at_once: int | None = None) -> Iterator[Ints]:
        while first < self.steps.count:
            positions = self.steps.positions(first, at_once or self._at_once)
            yield from self.order.take(positions.reshape(-1)).reshape(positions.shape)
            first += len(positions)


class BatchSampler:
    """Yields arrays of row indices. In an epoch every row comes once, and every rank takes the same number of steps.

    `batch_size` is for one rank. `shuffle` is False, True (exact), or "block", which mixes `window_blocks` runs of
    `block_size` rows at a time and so reads a slow disk almost in order. `group_by_length` names a list or text column
    whose lengths should be alike within a batch. Each `iter()` starts the next epoch.
    """

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        *,
        shuffle: bool | str = False,
        seed: int | None = 0,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        uneven: bool = False,
        group_by_length: str | None = None,
        block_size: int = 256,
        window_blocks: int = 512,
    ) -> None:
        one_of("shuffle", shuffle, (False, True, "block"))
        if isinstance(dataset, Mapping):
            raise ArgumentTypeError(f"Choose one of the splits {list(dataset)} first.")
        dataset = unwrapped(dataset)
        self._rows = dataset._rows if isinstance(dataset, Dataset) else None
        self._identity = {"dataset": getattr(dataset, "fingerprint", None), "num_rows": len(dataset)}
        self._total, self._lengths = (
            len(dataset),
            None if group_by_length is None else _lengths_view(self._rows, group_by_length),
        )
        self.batch_size, self.drop_last, self.seed = (
            whole_number("batch_size", batch_size, 1),
            drop_last,
            whole_number("seed", seed or 0, None),
        )
        self._dealing = Dealing(self.batch_size, *ranks(rank, world_size), drop_last, uneven)
        self._algorithm: dict[str, Any] = {
            "shuffle": shuffle if shuffle == "block" else bool(shuffle),
            "version": ALGORITHM,
        }
        if shuffle == "block":
            at_once = regions.regions_at_once(self._rows) if self._rows is not None and self._total else 0
            sizes = [
                whole_number("block_size", block_size, 1),
                whole_number("window_blocks", window_blocks, 1),
                at_once,
            ]
            self._algorithm |= {"blocks": sizes, "layout": self._layout(at_once)}
        if group_by_length is not None:
            self._algorithm |= {"group_by_length": group_by_length, "unit": self._dealing.global_size}
        self._length = Steps(self._dealing, 0, self._total).count
        self._next = 0, 0, self._algorithm  # The epoch that the next `iter()` runs, from where, and with which sizes.
        self._running: Epoch | None = None

    def __len__(self) -> int:
        """The number of steps in a whole epoch."""
        return self._length

    def __iter__(self) -> Iterator[Ints]:
        # Nothing happens until the first batch is asked for: a DataLoader with workers calls `iter()` twice.
        epoch = self.begin()
        epoch.is_drawn_ahead = type(sys._getframe(1).f_locals.get("self")).__name__ == "_MultiProcessingDataLoaderIter"
        for batch in epoch.batches():
            epoch.taken += 1
            yield batch
        epoch.is_over = True

    @property
    def epoch(self) -> int:
        """The epoch that is running, or else the one that comes next."""
        return self._running.number if self._running and not self._running.is_over else self._next[0]

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next `iter()`. A loaded state's place in that epoch is kept."""
        if whole_number("epoch", epoch) != self._next[0]:
            self._next = int(epoch), 0, self._algorithm
        self._running = None

    def begin(self) -> Epoch:
        self._running = self.planned(*self._next)
        self._next = self._running.number + 1, 0, self._algorithm
        return self._running

    def planned(self, number: int, start: int = 0, algorithm: dict[str, Any] | None = None) -> Epoch:
        algorithm, key, order = algorithm or self._algorithm, (self.seed, number), orders.Order()
        if self._total and algorithm["shuffle"] == "block":
            blocks = orders.Blocks(*algorithm["blocks"])
            bounds = regions.region_bounds(self._rows) if blocks.regions and self._rows is not None else None
            order = orders.BlockShuffled(self._total, key, blocks, bounds)
        elif self._total and algorithm["shuffle"]:
            order = orders.Exact(self._total, key)
        if self._lengths is not None:
            order = orders.GroupedByLength(
                order, self._total, algorithm["unit"], self._lengths.lengths, key if algorithm["shuffle"] else None
            )
        return Epoch(number, order, Steps(self._dealing, start, self._total), algorithm, self.batch_size)

    def _layout(self, regions_at_once: int) -> str | None:
        return (
            f"{checksum(regions.region_bounds(self._rows)):016x}"
            if regions_at_once and self._rows is not None
            else None
        )

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """Return where training stands, as a small JSON value that is the same on every rank.

        A `DataLoader` with workers draws ahead, so pass how many batches of this `iter()` you have `consumed`.
        """
        running, (epoch, offset, algorithm) = self._running, self._next
        if running is not None and consumed is None and running.is_drawn_ahead:
            raise ArgumentError(
                "A DataLoader with workers draws batches ahead of you. Pass state_dict(consumed=<batches used in this "
                "pass>), which is len(sampler) after a whole epoch. Or use "
                "torchdata's StatefulDataLoader or arrowset.Loader."
            )
        if consumed is not None and whole_number("consumed", consumed) > (running.taken if running else 0):
            raise ArgumentError(
                f"consumed={consumed}, but this pass has given only {running.taken if running else 0} batches."
            )
        if running is not None and (consumed is not None or not running.is_over):
            offset = running.steps.position_after(running.taken if consumed is None else int(consumed))
            epoch, algorithm = running.number, running.algorithm
        return {"epoch": epoch, "offset": offset, "seed": self.seed, "algorithm": dict(algorithm), **self._identity}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a state, on any number of ranks, with any batch size. No earlier row is read."""
        if missing := {"epoch", "offset", "seed", "algorithm", *self._identity} - set(state or ()):
            raise ArgumentError(f"This is not the state of a sampler or a loader: it lacks {sorted(missing)}.")
        if (found := {name: state[name] for name in self._identity}) != self._identity:
            raise ArgumentError(f"This state is for other data: it has {found}, and this dataset has {self._identity}.")
        algorithm, offset = dict(state["algorithm"]), whole_number("The state's offset", state["offset"])
        if any(algorithm.get(name) != self._algorithm.get(name) for name in ("shuffle", "version", "group_by_length")):
            raise ArgumentError(f"This state is for the order {algorithm}, but this sampler has {self._algorithm}.")
        if offset > self._total:
            raise ArgumentError(f"This state's offset of {offset} is past the {self._total} rows.")
        if offset and "blocks" in algorithm and algorithm["layout"] != self._layout(algorithm["blocks"][2]):
            raise ArgumentError(
                "This state is part-way through the shards of another version. Open that one, with version=."
            )
        self.seed, self._running = whole_number("The state's seed", state["seed"], None), None
        self._next = whole_number("The state's epoch", state["epoch"]), offset, algorithm if offset else self._algorithm


def _lengths_view(rows: Rows | None, name: str) -> Rows:
    if rows is None:
        raise ArgumentTypeError("group_by_length needs an arrowset Dataset.")
    column = only(rows, name)
    if not (types.is_list(kind := column.schema.field(0).type) or types.is_bytes(kind)):
        raise ArgumentTypeError(f"group_by_length needs a column of lists or text, but {name!r} is {kind}.")
    return column
