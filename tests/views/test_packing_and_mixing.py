import pickle
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arrowset
from arrowset import Dataset, interleave_datasets
from tests.support import ids, numbers


def documents(lengths):
    tokens = [[100 * row + at for at in range(length)] for row, length in enumerate(lengths)]
    return Dataset.from_dict({"t": pa.array(tokens, pa.list_(pa.int32()))}), tokens


def test_concat_keeps_every_token_unless_told_otherwise():
    dataset, _ = documents([5, 2, 1])
    assert dataset.pack("t", 4)["t"] == [[0, 1, 2, 3], [4, 100, 101, 200]]
    assert dataset.pack("t", 3)["t"][-1] == [101, 200]
    assert dataset.pack("t", 3, pad=-1)["t"][-1] == [101, 200, -1]
    dropped = dataset.pack("t", 3, drop_last=True)
    assert (len(dropped), dropped.dropped_tokens, dataset.pack("t", 3).dropped_tokens) == (2, 2, 0)


def test_best_fit_makes_the_caller_choose_for_an_overlong_row():
    dataset, _ = documents([5, 2, 1])
    with pytest.raises(arrowset.ArgumentError, match="Row 0 needs 5 tokens"):
        dataset.pack("t", 4, "best_fit")
    for overlong, lost in [("split", 0), ("truncate", 1), ("drop", 5)]:
        packed = dataset.pack("t", 4, "best_fit", overlong=overlong)
        assert (sum(map(len, packed["t"])), packed.dropped_tokens) == (8 - lost, lost)


@pytest.mark.parametrize("length", [8, 9])
def test_best_fit_pairs_100_rows_of_4_into_50_packs(length):
    assert len(documents([4] * 100)[0].pack("t", length, "best_fit")) == 50


@given(st.lists(st.integers(0, 20), max_size=30), st.integers(1, 12), st.sampled_from([None, -1]), st.booleans())
def test_concat_equals_cutting_a_plain_list(lengths, length, separator, drop_last):
    dataset, tokens = documents(lengths)
    stream = [token for row in tokens if row for token in row + [separator] * bool(separator)]
    packs = [stream[at : at + length] for at in range(0, len(stream) - (length - 1) * drop_last, length)]
    packed = dataset.pack("t", length, separator=separator, drop_last=drop_last)
    assert packed["t"] == packs
    assert packed[::-1]["t"] == packs[::-1]
    assert packed.dropped_tokens == sum(lengths) - sum(token >= 0 for pack in packs for token in pack)


@given(st.lists(st.integers(0, 11), max_size=40), st.sampled_from([None, -1]))
def test_best_fit_keeps_rows_whole_in_as_few_packs_as_the_plain_algorithm(lengths, separator):
    dataset, tokens = documents(lengths)
    rows, rooms = [row + [separator] * bool(separator) for row in tokens if row], []
    for size in sorted(map(len, rows), reverse=True):
        room = min((room for room in rooms if room >= size), default=None)
        rooms = (
            [*rooms, 12 - size]
            if room is None
            else [*(rooms[: rooms.index(room)] + rooms[rooms.index(room) + 1 :]), room - size]
        )
    packed, found = dataset.pack("t", 12, "best_fit", separator=separator, position_ids=True), []
    for pack in packed:
        starts = [at for at, position in enumerate(pack["position_ids"]) if position == 0]
        found += [pack["t"][start:stop] for start, stop in zip(starts, [*starts[1:], None])]
    assert sorted(found) == rows
    assert sorted(12 - len(pack) for pack in packed["t"]) == sorted(rooms)


def test_columns_are_packed_in_step():
    dataset = Dataset.from_dict({"ids": [[1, 2], [3]], "mask": [[True, False], [True]], "other": ["a", "b"]})
    fills = {"separator": {"ids": 9, "mask": True}, "pad": {"ids": 0, "mask": False}}
    assert dataset.pack(["ids", "mask"], 6, position_ids=True, **fills)[0] == {
        "ids": [1, 2, 9, 3, 9, 0],
        "mask": [True, False, True, True, True, False],
        "position_ids": [0, 1, 2, 0, 1, 0],
    }
    with pytest.raises(arrowset.ArgumentError, match="for each column"):
        dataset.pack(["ids", "mask"], 6, separator=9)
    with pytest.raises(arrowset.SchemaError, match="'b', row 1"):
        Dataset.from_dict({"a": [[1], [2]], "b": [[1], []]}).pack(["a", "b"], 2)
    with pytest.raises(arrowset.ArgumentError, match="does not fit"):
        Dataset.from_dict({"a": pa.array([[1]], pa.list_(pa.uint16()))}).pack("a", 2, pad=-100)


@pytest.mark.parametrize("strategy", ["concat", "best_fit"])
def test_packed_rows_are_an_ordinary_dataset(tmp_path, strategy):
    packed = documents([3, 5, 0, 7] * 5000)[0].shuffle(0).pack("t", 16, strategy)
    view = arrowset.concatenate_datasets([packed.shuffle(1), packed.take(3), documents([2])[0]]).rename_column("t", "u")
    view.save_to_disk(tmp_path)
    assert arrowset.load_from_disk(tmp_path)[:] == pickle.loads(pickle.dumps(view))[:] == view[:]
    assert len(pickle.dumps(packed)) < 6000
    assert sum(map(len, packed["t"])) == 15 * 5000


def test_mixing_without_replacement_gives_each_row_once():
    parts = [numbers(0), numbers(2, 1), numbers(1, 9)]
    for probabilities in (None, [0.2, 0.3, 0.5]):
        mixed = interleave_datasets(parts, probabilities, stopping_strategy="all_exhausted_without_replacement")
        assert sorted(ids(mixed)) == [1, 2, 9]
    with pytest.raises(arrowset.ArgumentError, match="Dataset 0 is empty"):
        interleave_datasets(parts)


def test_mixing_in_turn():
    parts = [numbers(2), numbers(3, 10)]
    assert ids(interleave_datasets(parts)) == [0, 10, 1, 11]
    assert ids(interleave_datasets(parts, stopping_strategy="all_exhausted")) == [0, 10, 1, 11, 0, 12]


@pytest.mark.parametrize(
    ("strategy", "counts"), [("first_exhausted", [70_000, 30_000]), ("all_exhausted", [140_000, 60_000])]
)
def test_weighted_mixing_has_exact_counts_in_every_stretch(tmp_path, strategy, counts):
    parts = [numbers(140_000), numbers(30_000, 10**6)]
    mixed = interleave_datasets(parts, [0.7, 0.3], seed=1, stopping_strategy=strategy)
    rows = ids(mixed)
    assert [Counter(row >= 10**6 for row in rows)[source] for source in (False, True)] == counts
    assert [row for row in rows if row < 10**6] == list(range(counts[0]))
    assert all(abs(sum(row >= 10**6 for row in rows[at : at + 100]) - 30) <= 2 for at in range(0, 99_000, 977))
    assert rows != ids(interleave_datasets(parts, [0.7, 0.3], seed=2, stopping_strategy=strategy))
    mixed.save_to_disk(tmp_path)
    assert ids(arrowset.load_from_disk(tmp_path)) == rows
