"""How the positions of an epoch's order are dealt to ranks, step by step."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass

import numpy as np

from arrowset.errors import ArgumentError, whole_number
from arrowset.values.arrays import Ints
from arrowset.views.indexed import even_part

_WORLD_SIZE_VARIABLES = ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


@dataclass(frozen=True)
class Dealing:
    batch_size: int
    rank: int
    world_size: int
    drop_last: bool
    uneven: bool

    @property
    def global_size(self) -> int:
        return self.batch_size * self.world_size


def ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Return the rank and the world size. Inside a distributed job they have to be given."""
    if rank is not None and world_size is not None:
        if whole_number("rank", rank) >= whole_number("world_size", world_size, 1):
            raise ArgumentError(f"rank must be below world_size={world_size}, not {rank}.")
        return int(rank), int(world_size)
    if rank is not None or world_size is not None:
        raise ArgumentError("Pass both rank and world_size, or neither.")
    sizes = [int(size) for name in _WORLD_SIZE_VARIABLES if (size := os.environ.get(name, "")).isdecimal()]
    if (
        (distributed := sys.modules.get("torch.distributed"))
        and distributed.is_available()
        and distributed.is_initialized()
    ):
        sizes.append(distributed.get_world_size())
    if max(sizes, default=1) > 1:
        raise ArgumentError(
            f"This process is one of {max(sizes)} in a distributed job, so pass rank= and world_size=. If something "
            "else divides the batches, as Accelerate does, pass rank=0 and world_size=1."
        )
    return 0, 1


class Steps:
    """The steps from position `start` to the end. All are full, but for the last one or two, which are dealt evenly."""

    def __init__(self, dealing: Dealing, start: int, total: int) -> None:
        self._dealing, self.start = dealing, start
        size, world = dealing.global_size, dealing.world_size
        self.full, rest = divmod(total - start, size)
        self._tail = [] if dealing.drop_last or not rest else [rest]
        if self._tail and rest < world:
            if self.full and dealing.batch_size > 1:
                self.full, self._tail = self.full - 1, [(size + rest + 1) // 2, (size + rest) // 2]
            elif not dealing.uneven:
                raise ArgumentError(
                    f"{total - start} rows cannot give each of {world} ranks the same number of batches of at most "
                    f"{dealing.batch_size}. Pass drop_last=True to leave out {rest}, or uneven=True to let some ranks "
                    "take one step fewer."
                )
        self.count = self.full + sum(size > dealing.rank for size in self._tail)

    def position_after(self, steps: int) -> int:
        """How far all ranks have come when this one has taken that many steps."""
        tail = self._tail[: max(0, steps - self.full)]
        return self.start + min(steps, self.full) * self._dealing.global_size + sum(tail)

    def positions(self, first: int, count: int) -> Ints:
        """Return this rank's positions, one row a step: for up to `count` full steps, or for one of the last."""
        dealing, begin = self._dealing, self.position_after(first)
        if first >= self.full:
            return begin + np.arange(*even_part(self._tail[first - self.full], dealing.world_size, dealing.rank))[None]
        starts = (
            begin + dealing.rank * dealing.batch_size + np.arange(min(count, self.full - first)) * dealing.global_size
        )
        return starts[:, None] + np.arange(dealing.batch_size)
