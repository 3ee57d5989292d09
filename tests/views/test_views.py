import os
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import arrowset
from arrowset import Dataset, concatenate_datasets
from arrowset.read.shard_set import ShardSet
from tests.support import ids, numbers, saved


def step(draw, dataset, rows):
    """Apply one random verb to a dataset, and the same to a plain list of its rows."""
    count, small = len(rows), st.integers(0, 8)
    verb = draw(
        st.sampled_from(["shuffle", "select", "slice", "repeat", "shard", "sort", "concat", "zip", "swap", "map"])
    )
    if verb == "shuffle":
        seed = draw(small)
        return dataset.shuffle(seed), [rows[at] for at in ids(numbers(count).shuffle(seed))]
    if verb == "select":
        picks = draw(st.lists(st.integers(-count, count - 1), max_size=12)) if count else []
        return dataset.select(picks), [rows[at] for at in picks]
    if verb == "slice":
        a, b = draw(small), draw(small)
        return dataset.skip(a).take(3 * b), rows[a:][: 3 * b]
    if verb == "repeat":
        return dataset.repeat(2), rows * 2
    if verb == "shard":
        return dataset.shard(3, 1, contiguous=False), rows[1::3]
    if verb == "sort":
        return dataset.sort("id", reverse=True), sorted(rows, key=lambda row: -row["id"])
    if verb == "concat":
        other, more = step(draw, dataset, rows) if draw(st.booleans()) else (dataset, rows)
        names = dict.fromkeys([*dataset.column_names, *other.column_names])
        return concatenate_datasets([dataset, other]), [names | row for row in rows + more]
    name = f"c{len(dataset.column_names)}"
    if verb == "zip":
        column = numbers(count).rename_column("id", name).select(range(count - 1, -1, -1))
        return concatenate_datasets([dataset, column], axis=1), [
            {**row, name: count - 1 - at} for at, row in enumerate(rows)
        ]
    if verb == "map" and count:
        return dataset.map(lambda row: {name: row["id"] * 2}), [{**row, name: row["id"] * 2} for row in rows]
    return dataset.select_columns(dataset.column_names[::-1]), rows


def depth(rows):
    return 1 + max(map(depth, rows.children), default=0)


@given(st.data())
def test_chains_of_views_equal_a_plain_list(tmp_path_factory, data):
    dataset = concatenate_datasets([numbers(4), numbers(0), numbers(7, 4)])
    rows = [{"id": row} for row in range(11)]
    for _ in range(data.draw(st.integers(1, 7))):
        dataset, rows = step(data.draw, dataset, rows)
    assert depth(dataset._rows) <= 3
    dataset.save_to_disk(folder := tmp_path_factory.mktemp("saved"))
    for each in (dataset, pickle.loads(pickle.dumps(dataset)), arrowset.load_from_disk(folder)):
        assert list(each) == [each[at] for at in range(len(each))] == rows
        assert each.__getitems__(list(range(len(rows)))[::-1]) == rows[::-1]
        for start, stop in [sorted(data.draw(st.tuples(*[st.integers(0, len(rows))] * 2))) for _ in range(3)]:
            assert each.with_format("arrow")[start:stop].to_pylist() == rows[start:stop]
            assert each[start:stop] == {name: [row[name] for row in rows[start:stop]] for name in each.column_names}
        assert (each.fingerprint, each.column_names) == (dataset.fingerprint, dataset.column_names)


def test_slices_of_joined_and_repeated_runs_need_no_gather(monkeypatch):
    base = numbers(2000)
    view = concatenate_datasets([base.skip(1000), base.take(700)]).repeat(3).skip(5)
    monkeypatch.delattr(ShardSet, "take")
    assert view[900:4000]["id"] == ([*range(1000, 2000), *range(700)] * 3)[905:4005]


def test_a_long_chain_of_shuffles_stays_shallow_and_right():
    dataset, order = numbers(10_000), np.arange(10_000)
    for seed in range(12):
        dataset, order = dataset.shuffle(seed), order[ids(numbers(10_000).shuffle(seed))]
    assert ids(dataset) == order.tolist()
    assert len(getattr(dataset._rows.index, "steps", [0])) <= 4


@pytest.mark.parametrize(
    "key", [[3, -1], (3, 4), range(3, 5), np.int8([3, 4]), np.uint64([3, 4]), torch.tensor([3, 4])]
)
def test_any_kind_of_index_list_works(key):
    assert numbers(5)[key] == {"id": [3, 4]}


def test_scalars_of_other_libraries_give_a_row():
    assert numbers(5)[np.int32(-2)] == numbers(5)[torch.tensor(3)] == numbers(5)[-2] == {"id": 3}


@pytest.mark.parametrize("key", [5, -6, [0, 5], [-6], range(4, 6), 2**70, [2**70], np.uint64([2**64 - 1]), [-(2**63)]])
def test_out_of_range_raises_index_error(key):
    with pytest.raises(IndexError, match="out of range"):
        numbers(5)[key]


@pytest.mark.parametrize("key", [1.0, [1.5], [True, False], True, None, [[1]], ["id"]])
def test_other_keys_raise_type_error(key):
    with pytest.raises(arrowset.ArgumentTypeError):
        numbers(5)[key]


def test_a_column_is_lazy_and_acts_like_a_list():
    dataset = Dataset.from_dict({"id": range(8), "s": [{"a": row, "b": "x"} for row in range(8)]})
    column = dataset["id"]
    assert (len(column), column[-1], column[2:4], column[[5, 1]], sum(column)) == (8, 7, [2, 3], [5, 1], 28)
    assert column == list(range(8)) == dataset["s"]["a"]
    assert np.asarray(column).dtype == np.int64
    assert repr(column) == "Column([0, 1, 2, 3, 4, ...])"
    with pytest.raises(KeyError, match="no column 'di'"):
        dataset["di"]


def test_iter_gives_consecutive_batches():
    assert [batch["id"] for batch in numbers(5).iter(2)] == [[0, 1], [2, 3], [4]]
    assert [batch["id"] for batch in numbers(5).iter(2, drop_last_batch=True)] == [[0, 1], [2, 3]]


def test_zero_rows_save_load_shuffle_and_concatenate(tmp_path):
    empty = Dataset.from_dict({"id": [1], "text": ["a"]}).take(0)
    empty.save_to_disk(tmp_path)
    loaded = arrowset.load_from_disk(tmp_path)
    assert (loaded.schema, loaded.shuffle(0)[:], list(loaded)) == (empty.schema, {"id": [], "text": []}, [])
    assert concatenate_datasets([loaded, numbers(1)]).to_list() == [{"id": 0, "text": None}]
    assert len(loaded.sort("id").drop_duplicates().filter(bool).map(lambda row: row).repeat(2)) == 0
    assert loaded.with_format("numpy")[:]["id"].dtype == np.int64


def test_datasets_sorted_apart_pair_in_their_sorted_orders():
    a, b = Dataset.from_dict({"a": [3, 1, 2]}).sort("a"), Dataset.from_dict({"b": ["y", "z", "x"]}).sort("b")
    assert concatenate_datasets([a, b], axis=1)[:] == {"a": [1, 2, 3], "b": ["x", "y", "z"]}
    with pytest.raises(arrowset.SchemaError, match="two columns named 'a'"):
        concatenate_datasets([a, a], axis=1)
    with pytest.raises(arrowset.ArgumentError, match="equal row counts"):
        concatenate_datasets([a, b.take(2)], axis=1)


def test_large_views_pickle_in_a_few_kilobytes():
    dataset = Dataset.from_dict({"id": np.arange(10_000_000, dtype=np.int32)})
    for view in (dataset.shuffle(1), dataset.select(np.arange(0, 10**7, 7))):
        assert len(pickled := pickle.dumps(view)) < 4000
        assert pickle.loads(pickled)[12345] == view[12345]


def test_a_read_only_folder_and_an_unwritable_cache_still_shuffle_and_split(tmp_path, monkeypatch):
    dataset = saved(tmp_path / "data", {"id": range(20_000), "label": [0, 1] * 10_000})
    expected, before = ids(dataset.shuffle(3)), sorted(tmp_path.rglob("*"))
    monkeypatch.setenv("ARROWSET_CACHE", os.path.join(os.devnull, "cache"))  # Even root cannot write there.
    dataset = arrowset.load_from_disk(tmp_path / "data")
    assert ids(dataset.shuffle(3)) == expected
    halves = dataset.train_test_split(0.5, stratify_by_column="label")
    assert sorted(ids(halves["train"]) + ids(halves["test"])) == list(range(20_000))
    assert sorted(tmp_path.rglob("*")) == before


def test_only_tuning_arguments_of_datasets_are_accepted():
    assert len(numbers(3).shuffle(0, keep_in_memory=True).select([0], writer_batch_size=5)) == 1
    with pytest.raises(TypeError, match="generator"):
        numbers(3).shuffle(generator=np.random.default_rng())
    with pytest.raises(TypeError, match="cache_file_name"):
        numbers(3).map(dict, cache_file_name="x")


def test_a_dataset_dict_has_the_same_verbs_and_is_saved_in_one_commit(tmp_path):
    splits = (
        arrowset.DatasetDict(train=numbers(3), test=numbers(2, 10)).rename_column("id", "n").sort("n", reverse=True)
    )
    splits.save_to_disk(tmp_path)
    loaded = arrowset.load_from_disk(tmp_path)
    assert (loaded.num_rows, loaded.unique("n")) == ({"train": 3, "test": 2}, {"train": [2, 1, 0], "test": [11, 10]})
    assert len(arrowset.history(tmp_path)) == 1
    with pytest.raises(KeyError, match="Choose one of"):
        loaded[0]


def test_a_subclass_is_refused_and_not_bypassed():
    with pytest.raises(arrowset.ArgumentTypeError, match="with_transform"):
        type("Augmented", (Dataset,), {})
