import decimal
import uuid

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arrowset
from arrowset import Dataset
from tests.support import saved
from tests.support.strategies import plain, tables


def in_shards(table, count):
    step = -(-len(table) // count)
    return arrowset.concatenate_datasets(
        [Dataset.from_arrow(table[at : at + step]) for at in range(0, len(table), step)]
    )


@given(tables(), st.integers(1, 5), st.data())
def test_gather_equals_pyarrow_take(table, shards, data):
    indices = data.draw(st.lists(st.integers(0, len(table) - 1), max_size=40))
    got = in_shards(table, shards).with_format("arrow")[indices]
    got.validate(full=True)
    assert got == table.take(pa.array(indices, pa.int64()))


@given(tables(), st.integers(1, 5), st.slices(12))
def test_rows_slices_and_iteration_equal_pyarrow(table, shards, cut):
    dataset, rows = in_shards(table, shards), table.to_pylist()
    assert [dataset[row] for row in range(len(rows))] == rows
    assert list(dataset) == rows
    assert dataset[cut] == {name: values[cut] for name, values in table.to_pydict().items()}


@given(tables(), st.integers(1, 3), st.sampled_from(["numpy", "torch"]))
def test_no_format_changes_a_value(table, shards, form):
    dataset = in_shards(table, shards).with_format(form)
    assert plain(dataset[:]) == table.to_pydict()
    assert plain(dataset[list(range(len(table)))]) == table.to_pydict()
    assert plain([dataset[row] for row in range(len(table))]) == table.to_pylist()


def union(mode):
    kinds, children = pa.array([0, 1, 0], pa.int8()), [pa.array([1, 2, 3]), pa.array(["a", "b", "c"])]
    if mode == "sparse":
        return pa.UnionArray.from_sparse(kinds, children)
    return pa.UnionArray.from_dense(kinds, pa.array([0, 0, 1], pa.int32()), children)


RARE = {
    "float16": pa.array(np.array([1.5, -2, 0], np.float16)),
    "time": pa.array([1, None, 3], pa.time64("us")),
    "zoned": pa.array([1, None, 3], pa.timestamp("ms", "UTC")),
    "interval": pa.array([(1, 2, 3), None, (4, 5, 6)], pa.month_day_nano_interval()),
    "decimal256": pa.array([decimal.Decimal(10**50), None, decimal.Decimal(1)], pa.decimal256(60, 0)),
    "uuid": pa.array([uuid.UUID(int=7).bytes, None, bytes(16)], pa.uuid()),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12).reshape(3, 2, 2)),
    "sparse union": union("sparse"),
    "dense union": union("dense"),
    "list of unions": pa.ListArray.from_arrays([0, 1, 1, 3], union("dense")),
    "empty struct": pa.array([{}, None, {}], pa.struct([])),
    "zero width": pa.array([[], [], []], pa.list_(pa.int32(), 0)),
    "not null": pa.array([[1], [], [2]], pa.list_(pa.field("item", pa.int32(), nullable=False))),
}
DECODED = {
    "dictionary": pa.array(["a", None, "a"]).dictionary_encode(),
    "list of dictionaries": pa.ListArray.from_arrays([0, 1, 1, 3], pa.array(["a", "b", "a"]).dictionary_encode()),
    "string view": pa.array(["a" * 20, None, ""], pa.string_view()),
    "binary view": pa.array([b"a" * 20, None, b""], pa.binary_view()),
    "list view": pa.array([[1], None, [2, 3]], pa.list_view(pa.int32())),
    "large list view": pa.array([["a"], None, []], pa.large_list_view(pa.string_view())),
    "run ends": pa.RunEndEncodedArray.from_arrays([2, 3], ["a", None]),
}


@pytest.mark.parametrize("name", [*RARE, *DECODED])
def test_every_arrow_type_round_trips(tmp_path, name):
    column = {**RARE, **DECODED}[name]
    dataset, values = saved(tmp_path / "data", pa.table({"x": column}), shards=2), column.to_pylist()
    assert [dataset[row]["x"] for row in range(3)] == dataset[:]["x"] == values
    assert dataset.with_format("arrow")[[2, 0, 1, 2]]["x"].to_pylist() == [values[row] for row in (2, 0, 1, 2)]
    assert name in DECODED or dataset.schema.field("x").type == column.type
    assert dataset.map(lambda row: {"same": 1})["x"][:] == values


@pytest.mark.parametrize("width", [1, 4096, 4097, 50_000])
def test_wide_rows_are_gathered_whole(tmp_path, width):
    vectors = np.random.default_rng(0).random((30, width), np.float32)
    picks = np.random.default_rng(1).integers(0, 30, 100)
    assert np.array_equal(saved(tmp_path / "data", {"v": vectors}, 4).with_format("numpy")[picks]["v"], vectors[picks])


def test_rows_are_found_among_shards_of_very_different_sizes():
    sizes = np.random.default_rng(0).choice([1, 1, 2, 3, 500], 200)
    starts = np.cumsum(sizes) - sizes
    dataset = arrowset.concatenate_datasets(
        [Dataset.from_dict({"id": np.arange(a, a + n)}) for a, n in zip(starts, sizes)]
    )
    order = np.random.default_rng(1).permutation(len(dataset))
    assert dataset[order]["id"] == order.tolist()


def test_shards_of_narrower_types_are_cast_on_read():
    parts = [pa.array([1, 2], pa.int8()), pa.nulls(1), pa.array([0.5]), pa.array([7], pa.int32())]
    dataset = arrowset.concatenate_datasets([Dataset.from_dict({"x": part}) for part in parts])
    assert dataset.schema.field("x").type == pa.float64()
    assert repr([dataset[row]["x"] for row in range(5)]) == repr(dataset[:]["x"]) == "[1.0, 2.0, None, 0.5, 7.0]"
    assert dataset[[4, 2, 0, 3]]["x"] == [7.0, None, 1.0, 0.5]


@pytest.mark.parametrize("nested", [False, True])
def test_a_string_column_over_2_gb_is_written_and_gathered(tmp_path, nested):
    def value(row):
        text = f"{row:04}" + "x" * 2**23
        return {"inner": text} if nested else text

    dataset = Dataset.from_generator(lambda: ({"text": value(row)} for row in range(260)))
    assert dataset[[259, 0]]["text"] == [value(259), value(0)]
    everything = dataset.with_format("arrow")[np.arange(260)[::-1].copy()]["text"]
    assert everything.nbytes > 2**31
    assert [everything[row].as_py() for row in (0, 100, 259)] == [value(259), value(159), value(0)]
