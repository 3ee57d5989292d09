import datetime

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import arrowset
from arrowset import Dataset, Json, List, SchemaError, Tensor, Value


def written_one_by_one(path, values):
    with arrowset.Writer(path, mode="overwrite", max_shard_size=1) as writer:
        for value in values:
            writer.write_batch({"x": [value]})
    return arrowset.load_from_disk(path)


WIDENED = [
    ([None, None, "x"], Value("string"), None),
    ([1, 2, 0.5], Value("float64"), [1.0, 2.0, 0.5]),
    ([[], [None], [1], [0.5]], List(Value("float64")), [[], [None], [1.0], [0.5]]),
    ([2**53 + 1, None], Value("int64"), None),
    ([np.int8(-1), np.uint8(255)], Value("int16"), [-1, 255]),
    ([np.int32(2**24 + 1), np.float32(0.5)], Value("float64"), [2.0**24 + 1, 0.5]),
    ([{"a": None}, {"a": [1]}], {"a": List(Value("int64"))}, None),
    ([{"a": 1}, {"b": None}, {}], Json(), None),
    ([{"a": 1}, {"a": "one"}, {"a": [True]}], {"a": Json()}, None),
    ([[{"a": 1}], [], [{"a": 1, "b": 2}]], List(Json()), None),
    ([np.zeros((1, 2), "u1")] * 2, Tensor((1, 2), "uint8"), [[[0, 0]]] * 2),
    ([np.zeros((1, 2), "u1"), np.ones((2, 2), "u1")], Tensor((None, 2), "uint8"), [[[0, 0]], [[1, 1], [1, 1]]]),
    ([np.zeros(1, "i2"), np.ones(2, "i2"), None], List(Value("int16")), [[0], [1, 1], None]),
    ([torch.ones(2, dtype=torch.bfloat16)], Tensor((2,), "float32"), [[1.0, 1.0]]),
]


@pytest.mark.parametrize(("values", "feature", "expected"), WIDENED)
def test_types_widen_alike_within_a_batch_and_across_shards(tmp_path, values, feature, expected):
    for dataset in (Dataset.from_dict({"x": values}), written_one_by_one(tmp_path / "data", values)):
        assert dataset.features["x"] == feature
        assert repr(dataset[:]["x"]) == repr([row["x"] for row in dataset]) == repr(expected or values)


def test_integers_past_int64_are_unsigned():
    assert Dataset.from_dict({"x": [1, 2**64 - 1]})[:] == {"x": [1, 2**64 - 1]}


@pytest.mark.parametrize(
    ("values", "row"),
    [
        ([1, None, "a"], 2),
        ([1.5, True], 1),
        ([True, 2], 1),
        (["a", b"b"], 1),
        ([[1], [], ["a"]], 2),
        ([datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1, 5)], 1),
        ([datetime.datetime(2020, 1, 1), datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)], 1),
        ([0.5, 2**53 + 1], 1),
        ([2**70], 0),
        ([{1: "a"}], 0),
        ([{"a": b"x"}, {"b": 1}], 1),
        ([{1, 2}], 0),
        (["\ud800"], 0),
        ([1j], 0),
    ],
)
def test_values_that_would_change_name_their_column_and_row(tmp_path, values, row):
    with pytest.raises(SchemaError, match=f"Column 'x', row {row}:"):
        Dataset.from_dict({"x": values})
    with pytest.raises(SchemaError, match=f"Column 'x', row {row}:"):
        written_one_by_one(tmp_path / "data", values)
    assert not list(tmp_path.glob("data/data/*"))


def test_an_earlier_shard_that_would_lose_digits_stops_the_write(tmp_path):
    with pytest.raises(SchemaError, match="Column 'x', row 1:"):
        written_one_by_one(tmp_path / "data", [1, 2**53 + 1, 3, 0.5])
    with pytest.raises(SchemaError, match="Column 'x', row 2:"):
        arrowset.concatenate_datasets([Dataset.from_dict({"x": [0.5]}), Dataset.from_dict({"x": [1, 2**53 + 1]})])


@pytest.mark.parametrize("odd", [True, 1.5, None, 2**40, np.int64(3), "a"])
def test_one_odd_value_in_a_long_list_of_integers_is_noticed(odd):
    values = [*range(300), odd, *range(300)]
    if isinstance(odd, bool | str):
        with pytest.raises(SchemaError, match="row 300"):
            Dataset.from_dict({"x": values})
    else:
        assert Dataset.from_dict({"x": values})[:]["x"] == values


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(st.dictionaries(st.sampled_from("abc"), json_values, max_size=3), min_size=1, max_size=5))
def test_objects_come_back_as_written(objects):
    assert Dataset.from_dict({"x": objects})[:]["x"] == objects


def test_nesting_past_the_limit_is_refused():
    value = [1]
    for _ in range(5000):
        value = [value]
    with pytest.raises(SchemaError, match="nested more than 48"):
        Dataset.from_dict({"x": [value]})


def test_declared_features_are_checked():
    features = {"a": Value("int8"), "b": Tensor((2,), "float32"), "c": arrowset.ClassLabel(names=["no", "yes"])}
    dataset = Dataset.from_dict({"a": [1.0], "b": [[1, 2]], "c": ["yes"], "d": ["free"]}, features)
    assert dataset[0] == {"a": 1, "b": [1.0, 2.0], "c": 1, "d": "free"}
    assert dataset.features == {**features, "d": Value("string")}
    for column, bad in [("a", 1.5), ("a", 300), ("b", [1]), ("b", [1, 1e300]), ("c", "maybe"), ("c", 2)]:
        with pytest.raises(SchemaError, match=f"Column '{column}', row 1"):
            Dataset.from_dict({column: [None, bad]}, {column: features[column]})


def test_arrays_in_any_memory_layout_keep_their_values():
    base = np.arange(24).reshape(2, 3, 4)
    for array in (base.transpose(0, 2, 1), base.astype(">i2"), base[:, ::2], np.ma.masked_equal(base, 5)):
        assert Dataset.from_dict({"x": array})[:]["x"] == array.tolist()
    assert Dataset.from_dict({"x": np.array(["a", "bc"])}).schema.field("x").type == pa.string()


def test_rows_may_lack_columns_and_columns_must_be_lists_of_one_length():
    assert Dataset.from_list([{"a": 1}, {"b": "x"}]).to_list() == [{"a": 1, "b": None}, {"a": None, "b": "x"}]
    with pytest.raises(arrowset.ArgumentError, match="differ in length"):
        Dataset.from_dict({"a": [1], "b": [1, 2]})
    with pytest.raises(arrowset.ArgumentTypeError, match="one value a row"):
        Dataset.from_dict({"a": "text"})


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (2049, "float16"),
        (2, "bool"),
        (1.239, "decimal128(5, 2)"),
        ("1e999", "float32"),
        (datetime.datetime(2020, 1, 1, 5), "date32"),
        (datetime.datetime(2020, 1, 1, 5), "time64[us]"),
        ({"a": 1.5}, pa.map_(pa.string(), pa.int64())),
    ],
)
def test_a_declared_type_never_changes_a_value(value, dtype):
    with pytest.raises(SchemaError, match="'x', row 0"):
        Dataset.from_dict({"x": [value]}, {"x": Value(dtype)})
