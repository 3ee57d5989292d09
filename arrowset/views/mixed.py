"""Weighted mixing of several sources, with exact counts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from arrowset.errors import ArgumentError, one_of
from arrowset.values import arrays
from arrowset.values.arrays import Ints, NDArray
from arrowset.views.concatenated import concatenated
from arrowset.views.indexed import indexed
from arrowset.views.indexes import listed
from arrowset.views.permutation import hashed, key_for
from arrowset.views.rows import Rows

STRATEGIES = ("first_exhausted", "all_exhausted", "all_exhausted_without_replacement")
_WINDOW = 2**16


def mixed(parts: Sequence[Rows], probabilities: Sequence[float] | None, seed: int, strategy: str) -> Rows:
    """Merge the sources by time: a source's row `j` is due at a moment between `j` and `j + 1`, over its weight.

    So each source keeps its order, and any stretch of the result holds each source's share to within a row or two.
    """
    one_of("stopping_strategy", strategy, STRATEGIES)
    sizes = np.array([part.num_rows for part in parts])
    weights = np.ones(len(parts)) if probabilities is None else np.array(probabilities, np.float64)
    if probabilities is not None and not (
        weights.shape == sizes.shape and weights.min() >= 0 and abs(weights.sum() - 1) < 1e-6
    ):
        raise ArgumentError(f"probabilities must be {len(parts)} numbers, none negative, that add up to 1.")
    counts = _counts(sizes, weights, strategy)
    base = concatenated(parts)
    blocks = _order(sizes, counts, weights, None if probabilities is None else seed)
    return indexed(base, listed(blocks, int(counts.sum()), base.num_rows, bool((counts >= sizes).all())))


def _counts(sizes: Ints, weights: NDArray, strategy: str) -> Ints:
    drawn = weights > 0
    if strategy == "all_exhausted_without_replacement":
        return sizes * drawn
    if not sizes[drawn].all():
        raise ArgumentError(
            f"Dataset {np.flatnonzero(drawn & (sizes == 0))[0]} is empty, so it has no rows to mix in. Leave it out, "
            "or pass stopping_strategy='all_exhausted_without_replacement'."
        )
    ends = sizes[drawn] / weights[drawn]
    return np.rint(weights * (ends.min() if strategy == "first_exhausted" else ends.max())).astype(np.int64)  # type: ignore[no-any-return]


def _order(sizes: Ints, counts: Ints, weights: NDArray, seed: int | None) -> Iterator[Ints]:
    first_rows, done, time = arrays.offsets_from(sizes), np.zeros_like(counts), 0.0
    while (active := done < counts).any():
        time += np.ceil(_WINDOW / weights[active].sum())
        due = np.minimum(counts, np.floor(time * weights)).astype(np.int64)
        sources, draws = np.repeat(np.arange(len(sizes)), due - done), arrays.expand(done, due - done)
        within = 0 if seed is None else hashed(key_for("interleave", seed), draws * len(sizes) + sources) / 2.0**63
        order = np.argsort((draws + within) / weights[sources], kind="stable")
        yield (first_rows[sources] + draws % sizes[sources])[order]
        done = due
