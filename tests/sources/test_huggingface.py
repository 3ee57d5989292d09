"""Folders that `datasets` saved, and the same calls through both libraries."""

import json
import os
import pickle

import datasets
import numpy as np
import PIL.Image
import pyarrow as pa
import pytest

import arrowset
from arrowset import ClassLabel, Image, Json, List, Tensor, Value, load_from_disk
from tests.support import ids, run_script
from tests.support.strategies import plain

COLUMNS = {
    "id": list(range(23)),
    "text": [None if row == 5 else "word " * (row % 4) for row in range(23)],
    "kind": ["b", "a", "c"] * 7 + ["a", "a"],
    "tokens": [list(range(row % 3)) for row in range(23)],
    "meta": [{"x": row / 2, "y": [str(row)]} for row in range(23)],
}


def in_place(row):
    row["tokens"].append(7)
    row["new"] = row.pop("kind")
    return row


CALLS = {
    "row": lambda lib, ds: (ds[3], ds[-1], ds[np.int64(2)]),
    "batches": lambda lib, ds: (ds[2:9:3], ds[::-1], ds[[4, 4, -2]], ds[range(3)], ds[20:99], ds[5:5]),
    "column": lambda lib, ds: (ds["id"][3], ds["text"][:4], list(ds["meta"]["y"])),
    "facts": lambda lib, ds: (ds.shape, ds.num_columns, ds.column_names, ds.unique("kind"), repr(dict(ds.features))),
    "iter": lambda lib, ds: (
        list(ds),
        list(ds.iter(5)),
        list(ds.iter(5, drop_last_batch=True)),
        ds.__getitems__([1, 0]),
    ),
    "numpy": lambda lib, ds: plain(ds.with_format("numpy", ["id", "tokens"], output_all_columns=True)[:6]),
    "torch": lambda lib, ds: plain(ds.with_format("torch")[[1, 4]]),
    "arrow": lambda lib, ds: (ds.with_format("arrow")[2].to_pydict(), ds.with_format("arrow")["id"].to_pylist()),
    "pandas": lambda lib, ds: ds.with_format("pandas", ["id", "kind"])[3:6].to_dict(),
    "transform": lambda lib, ds: ds.with_transform(lambda b: {"n": [-x for x in b["id"]]}, ["id"], True)[1],
    "select": lambda lib, ds: ds.select([9, 2, 9]).skip(1).repeat(3).take(5),
    "shard": lambda lib, ds: [ds.shard(4, at, contiguous=flag)[:] for at in range(4) for flag in (True, False)],
    "sort": lambda lib, ds: ds.sort(["text", "id"], reverse=[False, True], null_placement="at_start"),
    "columns": lambda lib, ds: ds.remove_columns("meta").rename_columns({"id": "n"}).select_columns(["kind", "n"]),
    "add_column": lambda lib, ds: ds.select([3, 1]).add_column("new", ["x", "y"]).flatten_indices(),
    "cast": lambda lib, ds: ds.cast_column("id", lib.Value("float32")).cast_column(
        "kind", lib.ClassLabel(names=list("cab"))
    ),
    "class_encode": lambda lib, ds: ds.class_encode_column("kind").class_encode_column("id"),
    "split": lambda lib, ds: [
        (part.num_rows, ds.train_test_split(size, shuffle=False)["test"][:])
        for size in (0.3, 4)
        for part in ds.train_test_split(size).values()
    ],
    "concatenate": lambda lib, ds: lib.concatenate_datasets([ds.take(2), ds.select_columns(["kind", "id"]).take(1)]),
    "zip": lambda lib, ds: lib.concatenate_datasets(
        [ds.select_columns("id"), ds.sort("kind").select_columns("kind")], axis=1
    ),
    "interleave": lambda lib, ds: [
        lib.interleave_datasets([ds.take(2), ds.skip(18)], stopping_strategy=s)[:]
        for s in ("first_exhausted", "all_exhausted")
    ],
    "map": lambda lib, ds: ds.map(
        lambda row, at: {"id": at * 2, "text": "x"}, with_indices=True, remove_columns=["text"]
    ),
    "map in place": lambda lib, ds: ds.map(in_place),
    "map batched": lambda lib, ds: ds.map(
        lambda b: {"n": [len(b["id"])]}, batched=True, batch_size=10, remove_columns=ds.column_names
    ),
    "map dropping": lambda lib, ds: ds.map(
        lambda ids: {"n": ids}, input_columns="id", batched=True, batch_size=10, drop_last_batch=True
    ),
    "map arrow": lambda lib, ds: (
        ds.with_format("arrow").map(lambda table: table.select(["id"]), batched=True).with_format(None)
    ),
    "map nothing": lambda lib, ds: ds.map(remove_columns=["meta"]),
    "filter": lambda lib, ds: ds.filter(lambda row, limit: row["id"] > limit, fn_kwargs={"limit": 15}).filter(
        lambda b: [k == "a" for k in b["kind"]], batched=True
    ),
    "exports": lambda lib, ds: (ds.to_dict(), ds.to_list(), ds.to_polars().to_dicts(), ds.to_pandas()["kind"].tolist()),
}


def comparable(result):
    return (result.column_names, repr(dict(result.features)), result[:]) if hasattr(result, "features") else result


@pytest.mark.parametrize("name", CALLS)
def test_the_same_call_gives_the_same_result_as_datasets(name):
    ours, theirs = (comparable(CALLS[name](lib, lib.Dataset.from_dict(COLUMNS))) for lib in (arrowset, datasets))
    assert ours == theirs


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("json", {}),
        ("parquet", {"columns": ["id", "meta"]}),
        ("csv", {"sep": ","}),
        ("text", {}),
        ("text", {"sample_by": "document"}),
    ],
)
def test_files_load_as_in_datasets(tmp_path, kind, options):
    rows, path = datasets.Dataset.from_dict(COLUMNS), str(tmp_path / "rows")
    rows = rows.select_columns(["id", "text", "kind"]) if kind == "csv" else rows
    getattr(rows, f"to_{'json' if kind == 'text' else kind}")(path)
    options = {**options, "data_files": path, "split": "train[10%:]+train[:1]", "cache_dir": str(tmp_path / "cache")}
    assert arrowset.load_dataset(kind, **options)[:] == datasets.load_dataset(kind, **options)[:]


@pytest.fixture
def rich(tmp_path):
    features = {
        "label": datasets.ClassLabel(names=["a", "b"]),
        "tags": datasets.List(datasets.ClassLabel(names=["O", "X"])),
        "grid": datasets.Array2D((2, 2), "uint8"),
        "image": datasets.Image(),
        "extra": datasets.Json(),
    }
    columns = {
        "label": [1],
        "tags": [[0, 1]],
        "grid": [[[1, 2], [3, 4]]],
        "image": [PIL.Image.new("L", (3, 2), 9)],
        "extra": [{"k": [1]}],
    }
    datasets.Dataset.from_dict(columns, datasets.Features(features)).save_to_disk(tmp_path / "rich")
    return tmp_path / "rich"


def test_features_carry_over_in_both_directions(rich, tmp_path):
    dataset = load_from_disk(rich)
    assert dataset.features == {
        "label": ClassLabel(names=["a", "b"]),
        "tags": List(ClassLabel(names=["O", "X"])),
        "grid": Tensor((None, None), "uint8"),
        "image": Image(),
        "extra": Json(),
    }
    assert dataset.with_format("torch")[:]["grid"].shape == (1, 2, 2)
    dataset.save_to_disk(tmp_path / "ours")
    back = load_from_disk(tmp_path / "ours").to_huggingface()
    assert isinstance(back, datasets.Dataset)
    assert (back[0], back.features["label"].names) == (datasets.load_from_disk(rich)[0], ["a", "b"])


def test_a_folder_opens_in_place_without_the_datasets_package(rich, tmp_path):
    load_from_disk(rich)  # Indexed here, where that package has registered its extension types.
    script = """
        import sys
        sys.modules["datasets"] = None
        import arrowset

        dataset = arrowset.load_from_disk("rich")
        print(dataset[0]["grid"], dataset[:]["extra"], dataset.cache_files[0]["filename"])
    """
    expected = f"[[1, 2], [3, 4]] [{{'k': [1]}}] {rich}/data-00000-of-00001.arrow\n"
    assert (
        run_script(tmp_path, script)[0] == run_script(tmp_path, script, env={"ARROWSET_CACHE": "fresh"})[0] == expected
    )


def test_dicts_globs_formats_and_empty_datasets(tmp_path):
    for part in range(3):
        rows = datasets.Dataset.from_dict({"id": range(2500 * part, 2500 * (part + 1))})
        datasets.DatasetDict(train=rows.with_format("numpy"), test=rows.select([])).save_to_disk(tmp_path / f"p{part}")
    splits = pickle.loads(pickle.dumps(load_from_disk(tmp_path / "p*")))
    assert (ids(splits["train"]), type(splits["train"][:2]["id"])) == (list(range(7500)), np.ndarray)
    assert (len(splits["test"]), splits["test"].features) == (0, {"id": Value("int64")})


@pytest.mark.parametrize("shards", [2, 80])
def test_a_changed_file_is_noticed(tmp_path, shards):
    datasets.Dataset.from_dict({"text": ["aaaa"] * 80}).save_to_disk(tmp_path, num_shards=shards)
    before, shard = load_from_disk(tmp_path), min(tmp_path.glob("*.arrow"))
    shard.write_bytes(shard.read_bytes().replace(b"aaaa", b"bbbb"))
    os.utime(shard, ns=(0, shard.stat().st_mtime_ns + 10**9))
    with pytest.raises(arrowset.CorruptDatasetError, match=f"{shard.name} has changed"):
        before[0]
    after = load_from_disk(tmp_path)
    assert (after[0], after.fingerprint != before.fingerprint) == ({"text": "bbbb"}, True)
    datasets.Dataset.from_dict({"text": ["c"] * 99}).save_to_disk(tmp_path, num_shards=shards)
    assert len(load_from_disk(tmp_path)) == 99


def test_compressed_streams_are_copied_and_damaged_folders_refused(tmp_path):
    datasets.Dataset.from_dict({"id": range(999)}).save_to_disk(tmp_path)
    shard, table = next(tmp_path.glob("*.arrow")), pa.table({"id": [0] * 999})
    with pa.ipc.new_stream(shard, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    assert ids(load_from_disk(tmp_path)) == [0] * 999
    shard.write_bytes(shard.read_bytes()[:-8])
    with pytest.raises(arrowset.CorruptDatasetError, match=shard.name):
        load_from_disk(tmp_path)
    (tmp_path / "state.json").write_text(json.dumps({"_data_files": [{"filename": "../secret.arrow"}]}))
    with pytest.raises(arrowset.CorruptDatasetError, match="outside its folder"):
        load_from_disk(tmp_path)


def test_a_remote_folder_is_downloaded_and_a_change_is_noticed(s3_server):
    url = s3_server.url()
    for count in (5, 6):
        splits = datasets.DatasetDict(train=datasets.Dataset.from_dict({"id": range(count)}))
        splits.save_to_disk(url, storage_options=s3_server.options)
        assert ids(load_from_disk(url, storage_options=s3_server.options)["train"]) == list(range(count))


def test_datasets_reads_the_features_in_our_parquet_files(rich, tmp_path):
    load_from_disk(rich).add_column("v", np.ones((1, 2, 2))).to_parquet(path := str(tmp_path / "rows.parquet"))
    theirs = datasets.load_dataset("parquet", data_files=path, split="train", cache_dir=str(tmp_path / "cache"))
    assert theirs[0] == {**datasets.load_from_disk(rich)[0], "v": [[1, 1], [1, 1]]}
