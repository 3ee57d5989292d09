from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from arrowset.views.permutation import Permutation, key_for
from tests.support import ids, numbers


def order(size, seed):
    return Permutation(size, key_for("shuffle", seed)).take(np.arange(size))


def is_uniform(counts):
    """Whether a chi-squared statistic lies within five standard deviations of its mean."""
    counts = np.asarray(counts, float).ravel()
    statistic, freedom = ((counts - counts.mean()) ** 2 / counts.mean()).sum(), len(counts) - 1
    return statistic < freedom + 5 * (2 * freedom) ** 0.5


@pytest.mark.parametrize("size", [1, 2, 3, 4096, 4097, 8191, 8193, 2**16 + 1, 2**17 + 1, 2**20 + 1])
def test_every_row_comes_once(size):
    assert np.array_equal(np.sort(order(size, 1)), np.arange(size))


@pytest.mark.parametrize(
    ("size", "seed", "start"),
    [
        (10, 0, [2, 9, 6, 8, 1]),
        (4097, 1, [815, 1310, 3509, 1327, 1158]),
        (1000000, 42, [99374, 160131, 974219, 266626, 909666]),
        (1000000000000, -1, [19451369011, 559821709973, 803454024330, 432788563808, 46088316931]),
    ],
)
def test_stored_orders_never_change(size, seed, start):
    assert Permutation(size, key_for("shuffle", seed)).take(np.arange(5)).tolist() == start


def test_all_orders_of_four_rows_are_equally_likely():
    counts = Counter(tuple(order(4, seed)) for seed in range(4800))
    assert len(counts) == 24
    assert is_uniform(list(counts.values()))


@pytest.mark.parametrize("size", [4097, 2**13 + 1, 50_000])
def test_positions_and_pairs_are_uniform_over_seeds(size):
    picks = np.array(
        [Permutation(size, key_for("shuffle", seed)).take(np.array([0, 1, 64, size - 1])) for seed in range(4000)]
    )
    bins = picks * 8 // size
    assert all(is_uniform(np.bincount(column)) for column in bins.T)
    assert all(is_uniform(np.bincount(bins[:, 0] * 8 + other)) for other in bins.T[1:])
    assert is_uniform(np.bincount((picks[:, 0] ^ picks[:, 1]) % 32))


def test_neighbours_in_one_order_are_unrelated():
    rows = order(1_000_003, 0)
    for lag in (1, 2, 1024):
        assert is_uniform(np.bincount(rows[lag:] * 30 // len(rows) * 30 + rows[:-lag] * 30 // len(rows)))
        assert is_uniform(np.bincount(rows[lag:] % 32 * 32 + rows[:-lag] % 32))


def test_the_index_table_is_a_narrow_arrow_file_that_later_runs_reuse():
    shuffled = numbers(60_000).shuffle(7)
    path = Path(shuffled.cache_files[-1]["filename"])
    inode, column = path.stat().st_ino, pa.ipc.open_file(path).read_all()["row"]
    assert (column.type, column.to_pylist()) == (pa.uint16(), ids(shuffled))
    assert ids(numbers(60_000).shuffle(7)) == ids(shuffled) != ids(numbers(60_000).shuffle(8))
    assert path.stat().st_ino == inode


def test_the_order_is_the_same_computed_on_demand_or_after_the_table_is_damaged(monkeypatch):
    shuffled = numbers(60_000).shuffle(7)
    path, expected = Path(shuffled.cache_files[-1]["filename"]), ids(shuffled)
    content = path.read_bytes()
    path.unlink()
    path.write_bytes(content[:4096] + bytes(4096) + content[8192:])
    assert ids(numbers(60_000).shuffle(7)) == expected
    monkeypatch.setattr("arrowset.views.shuffled.LARGEST_TABLE", 10)
    on_demand = numbers(60_000).shuffle(7)
    assert (ids(on_demand), on_demand[5]["id"]) == (expected, expected[5])


def test_a_trillion_rows_shuffle_without_a_table():
    shuffled = numbers(1000).repeat(10**9).shuffle(0)
    assert len(set(shuffled[:1000]["id"])) > 500


def test_the_cache_of_index_tables_is_capped(cache, monkeypatch):
    monkeypatch.setattr("arrowset.views.shuffled.CACHE_BYTES", 5_000_000)
    views = [numbers(300).repeat(1000).shuffle(seed) for seed in range(8)]
    assert sum(path.stat().st_size for path in (cache / "shuffles").iterdir()) <= 5_010_000
    assert views[0][:9]["id"] == (order(300_000, 0)[:9] % 300).tolist()


def test_no_seed_means_zero_and_a_second_time_warns():
    dataset = numbers(50)
    assert ids(dataset.shuffle()) == ids(dataset.shuffle(0))
    with pytest.warns(UserWarning, match="same order"):
        dataset.shuffle()
