"""A keyed permutation of `range(size)` that can be evaluated at any position.

Users store its orders, in shuffled datasets and in loader states, so ALGORITHM must never give other numbers.
docs/format.md specifies it. It uses no NumPy generator, since those may change.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from arrowset.store.files import digest
from arrowset.values.arrays import Ints
from arrowset.values.lazy import lazy

ALGORITHM = "feistel-1"
BLOCK = 2**14  # Rows at a time, so that the temporaries stay in the processor's cache.

_SORTED_UP_TO = 4096  # A Feistel network over halves of a few bits is not uniform; sorting random keys is.
_ROUNDS = 6
_LARGEST_MEMO = 2**19
_GOLDEN = 0x9E3779B97F4A7C15


def key_for(*purpose: Any) -> int:
    """Hash what a permutation is for, its seed, its epoch and so on. Adding them would repeat orders."""
    return int(digest(ALGORITHM, *purpose)[:16], 16)


def hashed(key: int, values: Ints) -> Ints:
    """Return output number `value` of the SplitMix64 generator that starts at `key`, without its lowest bit."""
    mixed = (values.view(np.uint64) + np.uint64(1)) * np.uint64(_GOLDEN) + np.uint64(key)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(1)).view(np.int64)


class Permutation:
    """A number is a pair (high, low), with `low` below a power of two and `high` below just enough to cover `size`.

    Rounds add a hash of each half to the other. A result past the end goes through again, which is rare.
    """

    def __init__(self, size: int, key: int) -> None:
        self.size, self.key = size, key
        self._bits = (size - 1).bit_length() // 2
        self._highs = -(-size >> self._bits)

    def __reduce__(self) -> tuple[Any, ...]:
        return Permutation, (self.size, self.key)

    @lazy
    def _order(self) -> Ints:
        return np.argsort(hashed(self.key, np.arange(self.size)), kind="stable")

    @lazy
    def _rounds(self) -> list[Callable[[Ints], Ints]]:
        def round_function(number: int, inputs: int, outputs: int) -> Callable[[Ints], Ints]:
            def function(half: Ints) -> Ints:
                return hashed(self.key, half * _ROUNDS + number) % outputs

            return function(np.arange(inputs)).take if inputs <= _LARGEST_MEMO else function

        sides = [(1 << self._bits, self._highs), (self._highs, 1 << self._bits)]
        return [round_function(number, *sides[number % 2]) for number in range(_ROUNDS)]

    def take(self, positions: Ints) -> Ints:
        if self.size <= _SORTED_UP_TO:
            return self._order[positions]
        if len(positions) > BLOCK:
            return np.concatenate([self.take(positions[at : at + BLOCK]) for at in range(0, len(positions), BLOCK)])
        result = self._once(positions)
        while len(beyond := (result >= self.size).nonzero()[0]):
            result[beyond] = self._once(result[beyond])
        return result

    def _once(self, values: Ints) -> Ints:
        high, low = values >> self._bits, values & ((1 << self._bits) - 1)
        unsigned, modulus, rounds = high.view(np.uint64), np.uint64(self._highs), self._rounds
        for to_high, to_low in zip(rounds[::2], rounds[1::2]):
            high += to_high(low)
            np.minimum(unsigned, unsigned - modulus, out=unsigned)  # A modulo, since what wraps below zero is huge.
            low ^= to_low(high)
        high <<= self._bits
        high |= low
        return high
