import io
import pickle

import numpy as np
import pandas as pd
import PIL.Image
import pyarrow as pa
import pytest
import torch

import arrowset
from arrowset import ClassLabel, Dataset, Features, Image, Json, List, Tensor, Value
from tests.support import saved
from tests.support.strategies import plain

AWKWARD = {
    "nested": pa.array([[None, [7]]] * 2),
    "big": pa.array([2**53 + 1, None]),
    "inside": pa.array([[2**53 + 1, None], [1]]),
    "unsigned": pa.array([65535, 0], pa.uint16()),
    "huge": pa.array([2**64 - 1, 0], pa.uint64()),
    "text": pa.array(["trailing\0", " "]),
}


def as_columns(batch):
    if isinstance(batch, pd.DataFrame):
        return {name: [None if value is pd.NA else plain(value) for value in batch[name]] for name in batch}
    return batch.to_pydict() if isinstance(batch, pa.Table) else plain(batch)


@pytest.mark.parametrize("form", [None, "numpy", "torch", "arrow", "pandas"])
def test_awkward_values_read_back_exactly_in_every_format(tmp_path, form):
    dataset, columns = saved(tmp_path / "data", AWKWARD).with_format(form), pa.table(AWKWARD).to_pydict()
    assert repr(as_columns(dataset[:])) == repr(as_columns(dataset[[0, 1]])) == repr(columns)
    first = {name: values[:1] if form in ("arrow", "pandas") else values[0] for name, values in columns.items()}
    assert as_columns(dataset[0]) == as_columns(next(iter(dataset))) == first


def test_dtypes_are_kept_except_that_torch_widens_integers_outside_tensors():
    columns = {"label": np.int32([1, 2]), "ids": pa.array([[1], [2, 3]], pa.list_(pa.uint16()))}
    dataset = Dataset.from_dict({**columns, "pixels": np.zeros((2, 4, 4), "u1"), "x": np.float16([1, 2])})
    batch = dataset.with_format("numpy")[:]
    assert [batch["label"].dtype, batch["ids"][1].dtype, batch["pixels"].dtype, batch["x"].dtype] == [
        "i4",
        "u2",
        "u1",
        "f2",
    ]
    batch = dataset.with_format("torch")[:]
    found = [batch["label"].dtype, batch["ids"][1].dtype, batch["pixels"].dtype, batch["x"].dtype]
    assert found == [torch.int64, torch.int64, torch.uint8, torch.float16]
    assert batch["pixels"].shape == (2, 4, 4)


def test_equal_lists_are_stacked_and_ragged_ones_are_not():
    dataset = Dataset.from_dict({"x": [[1, 2], [3], [4, 5], [6, 7, 8]]}).with_format("numpy")
    assert dataset[[0, 2]]["x"].shape == (2, 2)
    assert [row.tolist() for row in dataset[[0, 1, 3]]["x"]] == [[1, 2], [3], [6, 7, 8]]


def test_dtypes_converts_and_refuses_to_wrap_around():
    dataset = Dataset.from_dict({"x": [1, 300], "y": [0.5, 1.5]})
    assert dataset.with_format("torch", dtypes={"y": torch.bfloat16})[:]["y"].dtype == torch.bfloat16
    assert dataset.with_format("numpy", dtypes={"x": "int16"})[:]["x"].dtype == np.int16
    with pytest.raises(arrowset.SchemaError, match="300"):
        dataset.with_format("numpy", dtypes={"x": "uint8"})[:]


@pytest.mark.parametrize("form", ["numpy", "torch"])
@pytest.mark.parametrize("key", [0, slice(0, 2), [0, 1]])
@pytest.mark.parametrize("on_disk", [False, True])
def test_editing_a_result_never_changes_the_dataset(tmp_path, form, key, on_disk):
    columns = {"x": np.ones((2, 3), "f4")}
    dataset = (saved(tmp_path / "data", columns) if on_disk else Dataset.from_dict(columns)).with_format(form)
    dataset[key]["x"][...] = 0
    columns["x"][...] = 0
    frame = dataset.to_pandas()
    frame["x"][0][...] = 0
    assert plain(dataset[:]) == {"x": [[1, 1, 1]] * 2}


def test_a_format_may_cover_some_columns_and_follows_them():
    dataset = Dataset.from_dict({"a": [1], "b": [2]}).with_format("numpy", columns=["a"])
    assert list(dataset[0]) == ["a"]
    assert list(dataset.rename_column("a", "c").map(lambda row: {"d": 1})[0]) == ["c", "d"]
    row = dataset.with_format("numpy", columns=["a"], output_all_columns=True)[0]
    assert (type(row["a"]), type(row["b"])) == (np.int64, int)
    dataset.reset_format()
    assert dataset[0] == {"a": 1, "b": 2}


def test_a_saved_dataset_remembers_its_format(tmp_path):
    Dataset.from_dict({"a": [1], "b": [2]}).with_format("torch", ["a"], dtypes={"a": torch.int16}).save_to_disk(
        tmp_path
    )
    assert repr(arrowset.load_from_disk(tmp_path)[0]) == repr({"a": torch.tensor(1, dtype=torch.int16)})


def test_a_transform_sees_batches():
    dataset = Dataset.from_dict({"a": [1, 2], "b": [3, 4]}).with_transform(
        lambda batch: {"c": [-a for a in batch["a"]]}
    )
    assert (dataset[1], dataset[:], list(dataset)) == ({"c": -2}, {"c": [-1, -2]}, [{"c": -1}, {"c": -2}])


def test_features_survive_saving_and_pickling(tmp_path):
    features = Features(
        label=ClassLabel(names=["cat", "dog"]),
        tags=List(ClassLabel(names=["O", "PER"])),
        box={"xy": List(Value("float32"), length=2), "when": Value("timestamp[ms, tz=UTC]")},
        pixels=Tensor((None, 3), "uint8"),
        image=Image(mode="L"),
        extra=Json(),
        price=Value("decimal128(9, 2)"),
    )
    Dataset.from_list([], features).save_to_disk(tmp_path)
    assert pickle.loads(pickle.dumps(arrowset.load_from_disk(tmp_path))).features == features
    assert features["label"] != ClassLabel(names=["dog", "cat"])
    assert (features["label"].str2int(["dog"]), features["label"].int2str(0)) == ([1], "cat")


def test_images_are_decoded_on_access_with_every_pixel_kept(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (4, 5, 3), np.uint8)
    PIL.Image.fromarray(pixels).save(tmp_path / "a.png")
    dataset = Dataset.from_dict({"image": [PIL.Image.fromarray(pixels), None]})
    from_paths = Dataset.from_dict({"image": [str(tmp_path / "a.png")]}).cast_column("image", Image())
    assert np.array_equal(dataset[0]["image"], pixels)
    assert dataset[1]["image"] is None
    assert np.array_equal(from_paths.with_format("numpy")[:]["image"], [pixels])
    assert dataset.with_format("torch")[0]["image"].shape == (3, 4, 5)
    assert from_paths.cast_column("image", Image(mode="L"))[0]["image"].mode == "L"
    raw = from_paths.cast_column("image", Image(decode=False))[0]["image"]
    assert (raw["path"], PIL.Image.open(io.BytesIO(raw["bytes"])).size) == ("a.png", (5, 4))


def test_pandas_round_trips():
    frame = pd.DataFrame({"n": pd.array([2**53 + 1, None], "Int64"), "s": ["a", None], "c": pd.Categorical(["x", "y"])})
    dataset = Dataset.from_pandas(frame.set_axis(pd.Index([5, 6], name="key")))
    assert dataset[:] == {"n": [2**53 + 1, None], "s": ["a", None], "c": ["x", "y"], "key": [5, 6]}
    assert dataset.to_pandas()["n"].equals(frame["n"])


def test_a_column_shows_what_the_transform_gives_and_a_wrong_result_is_refused():
    dataset = Dataset.from_dict({"a": [1, 2], "b": [3, 4]})
    summed = dataset.with_transform(lambda batch: {"c": list(map(sum, zip(batch["a"], batch["b"])))})
    assert (summed["c"], summed["c"][1]) == ([4, 6], 6)
    for result in (None, {"n": "h"}, {"n": []}):
        with pytest.raises(arrowset.ArgumentTypeError, match="transform must return"):
            dataset.with_transform(lambda batch, result=result: result)[0]
