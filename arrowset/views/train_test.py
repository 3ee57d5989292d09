"""Divide rows into a training set and a test set."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from arrowset.errors import ArgumentError, whole_number
from arrowset.values import arrays
from arrowset.values.arrays import Ints
from arrowset.views.by_value import first_of_equals
from arrowset.views.indexed import indexed, sliced
from arrowset.views.indexes import from_array
from arrowset.views.rows import Rows, only
from arrowset.views.shuffled import Shuffled


def split_sizes(total: int, train_size: float | None, test_size: float | None) -> tuple[int, int]:
    """Return the row counts for sizes that are counts, shares of the whole, or None for the rest."""

    def count(name: str, size: float, round_up: bool) -> int:
        if not isinstance(size, float):
            return whole_number(name, size, 1)
        if not 0 < size < 1:
            raise ArgumentError(f"{name} must be a number of rows, or a share between 0 and 1, not {size}.")
        return (math.ceil if round_up else math.floor)(Fraction(str(size)) * total)

    train = None if train_size is None else count("train_size", train_size, False)
    test = (
        total - train
        if train is not None and test_size is None
        else count("test_size", 0.25 if test_size is None else test_size, True)
    )
    train = total - test if train is None else train
    if min(train, test) < 1 or train + test > total:
        raise ArgumentError(f"{total} rows cannot be split into {train} for training and {test} for testing.")
    return train, test


def train_and_test(rows: Rows, sizes: tuple[int, int], seed: int | None, stratify: str | None) -> tuple[Rows, Rows]:
    """Split in order if `seed` is None, and otherwise at random."""
    (train, test), total = sizes, rows.num_rows
    if seed is None:
        if stratify is not None:
            raise ArgumentError("stratify_by_column needs shuffle=True.")
        return sliced(rows, range(train)), sliced(rows, range(train, train + test))
    shuffle = Shuffled(total, seed)
    if stratify is None:
        mixed = indexed(rows, shuffle)
        return sliced(mixed, range(test, test + train)), sliced(mixed, range(test))
    order, first = shuffle.slice(0, total), first_of_equals(only(rows, stratify))
    classes = (np.cumsum(first == np.arange(total)) - 1)[first][order]
    counts = np.bincount(classes)
    by_class = np.argsort(classes.astype(np.min_scalar_type(len(counts))), kind="stable")
    rank = np.empty(total, np.int64)
    rank[by_class] = np.arange(total) - np.repeat(arrays.offsets_from(counts)[:-1], counts)
    in_test = _apportioned(counts, test)
    in_train = _apportioned(counts - in_test, train)
    rank -= in_test[classes]
    chosen = order[(rank >= 0) & (rank < in_train[classes])], order[rank < 0]
    return indexed(rows, from_array(chosen[0], total)), indexed(rows, from_array(chosen[1], total))


def _apportioned(counts: Ints, wanted: int) -> Ints:
    """Share `wanted` rows among classes in proportion to their sizes, by largest remainder."""
    exact = counts * (wanted / counts.sum())
    shares: Ints = np.minimum(np.floor(exact).astype(np.int64), counts)
    shares[np.argsort(shares - exact, kind="stable")[: wanted - shares.sum()]] += 1
    return shares
