import bz2
import datetime
import gzip
import io
import json
import lzma
import os
import zipfile

import h5py
import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import arrowset
from arrowset import ClassLabel, FileFormatError, Tensor, Value, load_dataset


def test_text_by_line_paragraph_or_document(load):
    content = "\ufeffa\r\nb\n\n\nc"
    assert load("text", content)["text"] == ["a", "b", "", "", "c"]
    assert load("text", content, keep_linebreaks=True)["text"] == ["a\n", "b\n", "\n", "\n", "c"]
    assert load("text", content, sample_by="paragraph")["text"] == ["a\nb", "\nc"]
    assert load("text", content, sample_by="document")["text"] == ["a\nb\n\n\nc"]


@pytest.mark.usefixtures("small_blocks")
def test_a_large_text_file_is_read_in_pieces_without_losing_a_line(load):
    lines = ["é" * (row * 7 % 130) + "x" * 3000 * (row == 200) for row in range(400)]
    assert load("text", "\n".join(lines))["text"] == lines
    assert load("text", "\n\n".join(lines), sample_by="paragraph")["text"] == [line for line in lines if line]


def test_bad_bytes_name_their_line_and_encoding_errors_lets_them_through(load):
    with pytest.raises(FileFormatError, match=r"line 2: the byte 0xe7 .* encoding_errors="):
        load("text", b"ok\nfa\xe7ade\n")
    assert load("text", b"ok\nfa\xe7ade\n", encoding_errors="replace")["text"] == ["ok", "fa\ufffdade"]


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("README.md", "not data")
        archive.writestr("__MACOSX/._rows.CSV", "junk")
        archive.writestr("folder/rows.CSV", content)
    return buffer.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "ZIP": zipped,
    "zst": lambda data: pa.compress(data, "zstd", True),
}


@pytest.mark.parametrize("ending", PACKERS)
def test_compressed_files_are_read_and_truncated_ones_refused(load, ending):
    packed = PACKERS[ending](b"a,b\n" + b"".join(b"%d,x\n" % row for row in range(999)))
    assert load("csv", packed, name=f"rows.csv.{ending}")["a"] == list(range(999))
    with pytest.raises(FileFormatError, match=r"cut\.csv"):
        load("csv", packed[:-30], name=f"cut.csv.{ending}")


@pytest.mark.parametrize("num_proc", [None, 2])
def test_files_are_sorted_and_may_give_their_name_as_a_source_or_a_label(tmp_path, num_proc):
    for name in ("b/dog.txt", "a/dog.txt", "a/cat.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{name}\n" * 300_000)
    options = {"source_column": "file", "label_column": "y", "num_proc": num_proc}
    dataset = load_dataset("text", data_files=tmp_path / "*/*.txt", split="train", **options)
    names = ["a/cat.txt", "a/dog.txt", "b/dog.txt"]
    assert dataset[::300_000] == {"text": names, "y": [0, 1, 1], "file": names}
    assert dataset.features["y"] == ClassLabel(names=["cat", "dog"])


def test_splits_and_their_slices(tmp_path):
    (tmp_path / "a.csv").write_text("x\n" + "\n".join(map(str, range(20))))
    (tmp_path / "b.csv").write_text("x\n0.5\n")
    options = {"data_dir": tmp_path, "data_files": {"train": "a.csv", "test": ["b.csv"]}}
    assert load_dataset("csv", **options).features == {name: {"x": Value("float64")} for name in ("train", "test")}
    assert load_dataset("csv", split="train[:10%]+test", **options)["x"] == [0, 1, 0.5]
    assert [len(part) for part in load_dataset("csv", split=["train[-3:]", "train[25%:]", "all"], **options)] == [
        3,
        15,
        21,
    ]
    with pytest.raises(arrowset.ArgumentError, match="no split 'dev'"):
        load_dataset("csv", split="dev", **options)


def test_reading_is_cached_until_a_file_or_an_option_changes(tmp_path, capsys):
    def read(**options):
        return load_dataset("text", data_files=path, split="train", **options)["text"][
            :
        ], "reusing" in capsys.readouterr().err

    (path := tmp_path / "a.txt").write_text("a\n")
    assert [read(), read(), read(keep_linebreaks=True)] == [(["a"], False), (["a"], True), (["a\n"], False)]
    path.write_text("b\n")
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 1))
    assert read() == (["b"], False)


def test_mistakes_in_the_call_are_explained(tmp_path, load):
    with pytest.raises(arrowset.ArgumentError, match="hf://datasets/stanfordnlp/imdb"):
        load_dataset("stanfordnlp/imdb")
    with pytest.raises(FileNotFoundError, match=r"\*\.csv"):
        load_dataset("csv", data_files=tmp_path / "*.csv")
    with pytest.raises(TypeError, match="no option 'streaming'"):
        load("text", "a", streaming=True)
    for kind in ("parquet", "arrow", "hdf5", "numpy"):
        with pytest.raises(FileFormatError, match="input: it cannot be read"):
            load(kind, "this is not a binary file at all")


@pytest.mark.usefixtures("small_blocks")
def test_parquet_keeps_types_and_features(tmp_path, monkeypatch):
    monkeypatch.setattr("arrowset.sources.arrow_files.PIECE_BYTES", 100)
    columns = {"y": [0, 1] * 500, "v": np.ones((1000, 2, 2), "f4"), "j": [{"a": 1}, {"b": 2}] * 500, "id": range(1000)}
    dataset = arrowset.Dataset.from_dict(columns, {"y": ClassLabel(names=["a", "b"])})
    dataset.to_parquet(path := tmp_path / "rows.parquet", batch_size=100)
    loaded = load_dataset("parquet", data_files=path, split="train")
    assert (loaded[:], loaded.features, pq.ParquetFile(path).num_row_groups) == (dataset[:], dataset.features, 10)
    assert load_dataset("parquet", data_files=path, split="train", columns=["y"], filters=[("id", "<", 2)])[:] == {
        "y": [0, 1]
    }


@pytest.mark.parametrize("opener", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_files_and_streams(load, opener):
    table, sink = pa.table({"x": pa.array(["a", "b"]).dictionary_encode()}), pa.BufferOutputStream()
    with opener(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    assert load("arrow", sink.getvalue().to_pybytes())[:] == {"x": ["a", "b"]}


def test_numpy_files_never_unpickle(tmp_path):
    def load(name, **options):
        return load_dataset("numpy", data_files=tmp_path / name, split="train", **options)

    images = np.arange(24, dtype="u1").reshape(2, 3, 4)
    np.save(tmp_path / "f.npy", np.asfortranarray(images))
    np.savez_compressed(tmp_path / "z.npz", x=images, y=["a", "b"], extra=[1])
    np.save(tmp_path / "o.npy", np.array([{}]))
    assert load("f.npy")[:] == {"array": images.tolist()}
    assert load("z.npz", columns=["x", "y"])[:] == {"x": images.tolist(), "y": ["a", "b"]}
    with pytest.raises(FileFormatError, match="columns="):
        load("z.npz")
    with pytest.raises(FileFormatError, match="run code"):
        load("o.npy")


def test_hdf5_parallel_arrays_and_tables(tmp_path):
    records = np.array([(1, b"ab", [0.5, 1])] * 3, [("id", ">i4"), ("name", "S4"), ("v", "f4", 2)])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["images"], file["meta/name"] = np.ones((2, 2, 2), "u1"), ["é", "b"]
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))[:] = [np.int32([1]), np.int32([2, 3])]
        file["elsewhere"] = h5py.ExternalLink("b.h5", "/")
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["group/table"], file["group/_i_table/index"], file["other"] = records, [1], [1]
    arrays = load_dataset("hdf5", data_files=tmp_path / "a.h5", split="train")
    assert arrays[1] == {"images": [[1, 1], [1, 1]], "meta/name": "b", "ragged": [2, 3]}
    assert arrays.features["images"] == Tensor((2, 2), "uint8")
    table = load_dataset("hdf5", data_files=tmp_path / "b.h5", key="group", split="train")
    assert table.to_list() == [{"id": 1, "name": "ab", "v": [0.5, 1]}] * 3
    with pytest.raises(FileFormatError, match="not all of one length"):
        load_dataset("hdf5", data_files=tmp_path / "b.h5")


def test_an_image_folder_is_labelled_by_folder_or_by_metadata(tmp_path):
    for shade, name in enumerate(["train/cat/1.png", "train/dog/2.PNG", "test/cat/3.png", "test/dog/4.png"]):
        (tmp_path / name).parent.mkdir(parents=True)
        PIL.Image.new("L", (2, 2), shade).save(tmp_path / name)
    splits = load_dataset("imagefolder", data_dir=tmp_path)
    assert [(row["image"].getpixel((0, 0)), row["label"]) for row in splits["test"]] == [(2, 0), (3, 1)]
    assert splits["train"].features == {"image": arrowset.Image(), "label": ClassLabel(names=["cat", "dog"])}
    rows = [{"file_name": "dog/2.PNG", "caption": "woof"}, {"file_name": "cat/1.png", "caption": "miaow"}]
    (tmp_path / "train/metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert load_dataset("imagefolder", data_dir=tmp_path / "train", split="train").remove_columns("image")[:] == {
        "caption": ["miaow", "woof"]
    }


def test_a_spark_folder_gives_its_partitions_and_not_its_bookkeeping(tmp_path):
    table = pa.table({"when": [datetime.datetime(9999, 12, 31)] * 2, "year": [2025, 2026]})
    pq.write_to_dataset(table, tmp_path / "out", ["year"], use_deprecated_int96_timestamps=True, store_schema=False)
    pq.write_to_dataset(table, tmp_path / "out/_temporary")
    (tmp_path / "out/_SUCCESS").touch()
    for pattern in ("out", "out/**"):
        assert load_dataset("parquet", data_files=tmp_path / pattern, split="train")[:] == table.to_pydict()


def test_long_options_that_differ_in_the_middle_are_cached_apart(tmp_path):
    pq.write_table(pa.table({"a": [1, 2]}), tmp_path / "rows.parquet")
    for value in (1, 2):
        filters = [("a", "in", np.array([*range(10, 999), value, *range(10, 999)]))]
        assert load_dataset("parquet", data_dir=tmp_path, split="train", filters=filters)["a"] == [value]


def test_files_named_for_splits_stay_apart_and_share_their_types(tmp_path):
    (tmp_path / "train-0.csv").write_text("zip\n00731\n")
    (tmp_path / "test.csv").write_text("zip\n10001\n")
    assert load_dataset("csv", data_dir=tmp_path).unique("zip") == {"train": ["00731"], "test": ["10001"]}
    (tmp_path / "other.csv").write_text("zip\n1\n")
    with pytest.raises(arrowset.ArgumentError, match=r"other\.csv is in none"):
        load_dataset("csv", data_dir=tmp_path)


def test_what_pytables_and_pandas_write(tmp_path):
    import pandas
    import tables

    with tables.open_file(tmp_path / "t.h5", "w") as file:
        records = np.array([(True, 1), (False, 2)], [("flag", "?"), ("n", "i4")])
        file.create_table("/", "table", obj=records).cols.n.create_index()
        file.create_soft_link(file.create_group("/", "linked"), "rows", "/table")
    for key in ("table", "linked"):
        assert load_dataset("hdf5", data_files=tmp_path / "t.h5", key=key, split="train")[:] == {
            "flag": [True, False],
            "n": [1, 2],
        }
    pandas.DataFrame({"a": [1]}).to_hdf(tmp_path / "p.h5", key="frame", format="table")
    with pytest.raises(FileFormatError, match="read_hdf"):
        load_dataset("hdf5", data_files=tmp_path / "p.h5")


def test_image_labels_are_decided_for_all_splits_together(tmp_path):
    for name in ("train/cat/1.png", "train/dog/2.png", "test/3.png", "val/dog/4.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        PIL.Image.new("L", (1, 1)).save(tmp_path / name)
    assert load_dataset("imagefolder", data_dir=tmp_path).unique("label") == {
        "train": [0, 1],
        "validation": [1],
        "test": [None],
    }
