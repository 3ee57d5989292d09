import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import arrowset
from arrowset import ClassLabel, Dataset, Value
from tests.support import ids, numbers
from tests.support.strategies import tables


def test_sort_is_stable_and_places_nulls():
    dataset = Dataset.from_dict({"id": range(5), "a": [2, None, 1, 2, 1], "b": list("xxyzy")})
    assert ids(dataset.sort("a")) == [2, 4, 0, 3, 1]
    assert ids(dataset.sort(["a", "b"], reverse=[False, True], null_placement="at_start")) == [1, 2, 4, 3, 0]


@given(tables(), st.data())
def test_drop_duplicates_keeps_the_first_of_each(table, data):
    picks = data.draw(st.lists(st.integers(0, len(table) - 1), max_size=30))
    dataset = Dataset.from_arrow(table).select(picks)
    assert dataset.drop_duplicates().to_list() == list({repr(row): row for row in dataset}.values())


def test_drop_duplicates_is_exact_even_if_every_hash_collides(monkeypatch):
    monkeypatch.setattr("arrowset.views.by_value.row_hashes", lambda array: 0)
    dataset = Dataset.from_dict({"id": range(7), "x": [1.0, math.nan, 2.0, 1.0, math.nan, 2.0, None]})
    assert ids(dataset.drop_duplicates("x")) == [0, 1, 2, 6]


def test_unique_keeps_the_order_of_first_appearance():
    dataset = Dataset.from_dict({"a": ["b", None, "a", "b"], "lists": [[1], [], [1], [2]]})
    assert (dataset.unique("a"), dataset.unique("lists")) == (["b", None, "a"], [[1], [], [2]])


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({}, (75, 25)),
        ({"test_size": 0.07}, (93, 7)),
        ({"train_size": 10}, (10, 90)),
        ({"test_size": 5, "train_size": 0.5}, (50, 5)),
    ],
)
def test_train_and_test_do_not_overlap(options, sizes):
    train, test = map(ids, numbers(100).train_test_split(**options).values())
    assert (len(train), len(test), len({*train, *test})) == (*sizes, sum(sizes))


def test_stratified_splits_keep_the_shares_of_text_classes():
    dataset = Dataset.from_dict({"id": range(100), "kind": ["a"] * 70 + ["b"] * 20 + ["c"] * 10})
    train, test = dataset.train_test_split(0.2, stratify_by_column="kind", seed=1).values()
    assert sorted(test["kind"]) == ["a"] * 14 + ["b"] * 4 + ["c"] * 2
    assert sorted(ids(train) + ids(test)) == list(range(100))
    assert train["kind"][:] != sorted(train["kind"])


def test_class_encode_column_uses_one_vocabulary_for_all_splits():
    splits = arrowset.DatasetDict(train=Dataset.from_dict({"y": ["dog", None]}), test=Dataset.from_dict({"y": ["cat"]}))
    encoded = splits.class_encode_column("y")
    assert (encoded["train"]["y"], encoded["test"]["y"]) == ([1, None], [0])
    assert encoded["train"].features == encoded["test"].features == {"y": ClassLabel(names=["cat", "dog"])}
    with pytest.raises(arrowset.SchemaError, match="row 0: 'dog'"):
        splits["train"].class_encode_column("y", names=["cat"])


def test_cast_checks_every_value():
    dataset = Dataset.from_dict({"id": [1, 2, 300], "text": ["1", "2", "3"]})
    assert dataset.cast({"id": Value("int16"), "text": Value("float32")})[2] == {"id": 300, "text": 3.0}
    with pytest.raises(arrowset.SchemaError, match="'id', row 2"):
        dataset.cast_column("id", Value("int8"))
    with pytest.raises(arrowset.SchemaError, match="'id', row 2"):
        dataset.cast_column("id", ClassLabel(3))


def test_flatten_indices_keeps_rows_and_identity():
    shuffled = numbers(9000).shuffle(0)
    flat = shuffled.flatten_indices()
    assert (ids(flat), flat.fingerprint, len(flat.cache_files)) == (ids(shuffled), shuffled.fingerprint, 1)


@pytest.mark.parametrize("rare", [[], [7, None]])
def test_unique_of_a_long_shuffle_keeps_the_order_of_first_appearance(rare):
    dataset = Dataset.from_dict({"label": [0, 1, 2, 3] * 10_000 + rare}).shuffle(1)
    assert dataset.unique("label") == list(dict.fromkeys(dataset["label"]))
