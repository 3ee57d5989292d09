import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arrowset
from arrowset import BatchSampler, Dataset, Shardable, ShardedDataset
from tests.support import ids, numbers, saved

ORDERS = [{}, {"shuffle": True}, {"shuffle": "block", "block_size": 3, "window_blocks": 4}]


def global_batches(samplers, steps=None):
    """What all ranks get together at each step."""
    passes, batches = [iter(sampler) for sampler in samplers], []
    while len(batches) != steps and (rows := [row for each in passes for row in next(each, np.zeros(0)).tolist()]):
        batches.append(rows)
    return batches


def on_ranks(dataset, batch_size, world_size, state=None, **options):
    samplers = [
        BatchSampler(dataset, batch_size, rank=rank, world_size=world_size, **options) for rank in range(world_size)
    ]
    for sampler in samplers if state else ():
        sampler.load_state_dict(json.loads(json.dumps(state)))
    return samplers


@given(st.integers(0, 90), st.integers(1, 7), st.integers(1, 5), st.sampled_from(ORDERS))
def test_every_row_comes_once_and_every_rank_takes_the_same_steps(rows, batch_size, world_size, order):
    possible = -(-rows // (batch_size * world_size)) * world_size <= rows
    if not possible:
        with pytest.raises(arrowset.ArgumentError, match=r"drop_last.*uneven"):
            on_ranks(range(rows), batch_size, world_size, **order)
    samplers = on_ranks(range(rows), batch_size, world_size, uneven=not possible, **order)
    passes = [list(sampler) for sampler in samplers]
    assert sorted(row for batches in passes for batch in batches for row in batch) == list(range(rows))
    assert all(0 < len(batch) <= batch_size for batches in passes for batch in batches)
    assert list(map(len, passes)) == list(map(len, samplers))
    assert len(set(map(len, passes))) == 2 - possible
    dropping = [list(sampler) for sampler in on_ranks(range(rows), batch_size, world_size, drop_last=True, **order)]
    assert all(
        [len(batch) for batch in batches] == [batch_size] * (rows // (batch_size * world_size)) for batches in dropping
    )


def test_values_0_to_9_on_4_ranks_have_the_mean_4_5():
    rows = [row for batch in global_batches(on_ranks(numbers(10), 2, 4)) for row in batch]
    assert (len(rows), np.mean(rows)) == (10, 4.5)


@pytest.mark.parametrize("order", [*ORDERS, {"shuffle": True, "group_by_length": "text"}])
def test_a_global_batch_of_8_continues_on_other_ranks(order):
    dataset = Dataset.from_dict({"text": ["x" * (row * 7 % 30) for row in range(600)]})
    unbroken, first = global_batches(on_ranks(dataset, 2, 4, **order)), on_ranks(dataset, 2, 4, **order)
    head = global_batches(first, 2)
    (state,) = map(json.loads, {json.dumps(sampler.state_dict()) for sampler in first})
    assert head + global_batches(on_ranks(dataset, 4, 2, state, **order)) == unbroken
    other_size = head + global_batches(on_ranks(dataset, 5, 3, state, **order))
    assert [row for batch in other_size for row in batch] == [row for batch in unbroken for row in batch]


def test_epochs_follow_each_other_and_seeds_do_not_collide_with_epochs():
    sampler, other = BatchSampler(range(99), 99, shuffle=True), BatchSampler(range(99), 99, shuffle=True, seed=1)
    first, second = next(iter(sampler)).tolist(), next(iter(sampler)).tolist()
    sampler.set_epoch(0)
    assert first == next(iter(sampler)).tolist() != second != next(iter(other)).tolist()


def test_a_state_for_other_data_or_another_order_is_refused():
    state = BatchSampler(numbers(9), 3, shuffle=True).state_dict()
    with pytest.raises(arrowset.ArgumentError, match="other data"):
        BatchSampler(numbers(9, 1), 3, shuffle=True).load_state_dict(state)
    with pytest.raises(arrowset.ArgumentError, match="order"):
        BatchSampler(numbers(9), 3, shuffle="block").load_state_dict(state)


def test_inside_a_distributed_job_the_rank_must_be_given(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(arrowset.ArgumentError, match="rank= and world_size="):
        BatchSampler(range(9), 3)
    assert len(BatchSampler(range(9), 3, rank=0, world_size=1)) == 3


@pytest.mark.parametrize("shuffle", [True, "block"])
def test_a_sampler_for_100_billion_rows_resumes_at_once_in_little_memory(shuffle):
    import tracemalloc

    tracemalloc.start()
    sampler = BatchSampler(range(10**11), 1024, shuffle=shuffle)
    sampler.load_state_dict({**sampler.state_dict(), "offset": 9 * 10**10})
    batch, peak = next(iter(sampler)), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(batch // 10**10)) == 10
    assert peak < 50 * 10**6


def test_the_block_shuffle_mixes_one_class_files_whatever_the_shards(tmp_path):
    columns = {"label": np.repeat(np.arange(10, dtype="i1"), 50_000)}
    few, many = (list(BatchSampler(saved(tmp_path / str(n), columns, n), 256, shuffle="block")) for n in (10, 77))
    assert np.array_equal(np.concatenate(few), np.concatenate(many))
    assert np.array_equal(np.sort(np.concatenate(few)), np.arange(500_000))
    assert all(len(set(batch // 50_000)) == 10 for batch in few[:-1])
    assert len(set(np.concatenate(few[:100]) // 256)) < 1100


def test_grouping_by_length_saves_padding_and_decodes_no_row(monkeypatch):
    lengths = np.random.default_rng(0).integers(0, 200, 2000)
    dataset = Dataset.from_dict({"t": [[0] * length for length in lengths]}).shuffle(0)
    lengths = np.array(list(map(len, dataset["t"])))
    monkeypatch.setattr("arrowset.read.shard_set.ShardSet.take", None)
    batches = list(BatchSampler(dataset, 16, shuffle=True, group_by_length="t"))
    longest = [lengths[batch].max() for batch in batches]
    assert sum(longest) * 16 < 1.05 * lengths.sum()
    assert longest[:20] != sorted(longest[:20], reverse=True)


def test_sharded_dataset_boundaries():
    assert ShardedDataset(numbers(10), 3, 0).shard_boundaries() == [(0, 3), (3, 6), (6, 9)]
    kept = ShardedDataset(numbers(10), 3, 1, drop_remainder=False)
    assert kept.shard_boundaries() == [(0, 4), (4, 7), (7, 10)]
    assert (len(kept), kept[-1], kept[:], list(kept)[0]) == (3, {"id": 6}, {"id": [4, 5, 6]}, {"id": 4})  # noqa: RUF015
    assert kept.split_dataset_by_node(world_size=2, rank=1)[:] == {"id": [6]}
    assert [ids(numbers(5).split_dataset_by_node(world_size=2, rank=rank)) for rank in (0, 1)] == [[0, 1, 2], [3, 4]]
    assert [batch["id"].tolist() for batch in arrowset.Loader(kept, 2)] == [[4, 5], [6]]
    with pytest.raises(IndexError):
        kept[3]


def test_sharded_dataset_errors_and_other_shardables():
    class Letters(list):
        def split_dataset_by_node(self, *, world_size, rank):
            return ShardedDataset(self, world_size, rank, drop_remainder=False)

    part = ShardedDataset(Letters("abcdefg"), 2, 1)
    assert (isinstance(part, Shardable), list(part), part[::-1], part[0]) == (True, list("def"), list("fed"), "d")
    assert len(ShardedDataset(numbers(3), 5, 4, drop_remainder=False)) == 0
    for arguments in [(5, 0), (0, 0), (2, 2), (2, -1)]:
        with pytest.raises(ValueError):
            ShardedDataset(numbers(3), *arguments)
    with pytest.raises(TypeError, match="not Shardable"):
        ShardedDataset([1, 2], 1, 0)
