import shutil

import numpy as np
import pyarrow as pa
import pytest

import arrowset
from arrowset import Dataset, load_from_disk
from tests.support import all_bytes, ids, numbers, saved, shard_paths

SECRET = "SECRET"


def inodes(dataset):
    return [path.stat().st_ino for path in shard_paths(dataset)]


def with_secret(kind):
    words = ["a", "b", SECRET, "c", "d"]
    if kind == "union":
        return pa.UnionArray.from_dense(pa.array([0] * 5, pa.int8()), pa.array(range(5), pa.int32()), [pa.array(words)])
    return {
        "string": pa.array(words),
        "dictionary": pa.array(words).dictionary_encode(),
        "view": pa.array([word * 9 for word in words], pa.string_view()),
        "nested": pa.array([[{"w": word}] for word in words]),
        "bytes": pa.array([list(word.encode()) for word in words], pa.list_(pa.uint8())),
    }[kind]


VIEWS = {
    "take": lambda ds: ds.take(2),
    "skip": lambda ds: ds.skip(3),
    "select": lambda ds: ds.select([4, 0, 0, 1, 3]),
    "filter": lambda ds: ds.filter(lambda row: row["id"] != 2).shuffle(0),
    "columns": lambda ds: ds.remove_columns("x"),
    "replaced": lambda ds: ds.map(lambda row: {"x": 0}),
    "joined": lambda ds: arrowset.concatenate_datasets([ds.take(2), ds.skip(3)]),
}


@pytest.mark.parametrize("kind", ["string", "dictionary", "view", "nested", "bytes", "union"])
@pytest.mark.parametrize("view", VIEWS)
def test_nothing_that_a_view_dropped_is_in_the_saved_bytes(tmp_path, kind, view):
    kept = VIEWS[view](saved(tmp_path / "source", pa.table({"id": range(5), "x": with_secret(kind)})))
    kept.save_to_disk(tmp_path / "out")
    assert load_from_disk(tmp_path / "out").to_list() == kept.to_list()
    assert SECRET.encode() not in all_bytes(tmp_path / "out")


@pytest.mark.parametrize("kind", ["string", "dictionary", "view", "nested", "bytes", "union"])
def test_nothing_outside_an_arrow_slice_is_written(tmp_path, kind):
    with arrowset.Writer(tmp_path) as writer:
        writer.write_batch(pa.table({"x": with_secret(kind)})[:2])
    assert SECRET.encode() not in all_bytes(tmp_path)


def test_whole_shards_are_linked_and_the_rest_rewritten(tmp_path):
    source = saved(tmp_path / "source", {"id": range(40)}, shards=4)
    source.shuffle(1).rename_column("id", "n").add_column("extra", range(40)).save_to_disk(tmp_path / "all")
    assert inodes(load_from_disk(tmp_path / "all"))[:4] == inodes(source)
    source.skip(5).take(25).save_to_disk(tmp_path / "some")
    some = load_from_disk(tmp_path / "some")
    assert ids(some) == list(range(5, 30))
    assert [inode in inodes(source) for inode in inodes(some)] == [False, True, True]


def test_a_saved_folder_stands_alone_and_can_be_moved(tmp_path, cache):
    view = saved(tmp_path / "source", {"id": range(9000)}, 3).shuffle(2).map(lambda row: {"twice": 2 * row["id"]})
    view.save_to_disk(tmp_path / "out")
    expected = view[:]
    shutil.rmtree(cache)
    shutil.rmtree(tmp_path / "source")
    shutil.move(tmp_path / "out", tmp_path / "moved")
    assert load_from_disk(tmp_path / "moved")[:] == expected
    assert str(tmp_path).encode() not in all_bytes(tmp_path / "moved")


def test_saving_over_its_own_source_keeps_both_versions_and_says_so(tmp_path, capsys):
    first = saved(tmp_path, {"id": range(6)})
    first.take(2).save_to_disk(tmp_path)
    assert (ids(first), ids(load_from_disk(tmp_path)), load_from_disk(tmp_path).version) == ([*range(6)], [0, 1], 2)
    assert "arrowset vacuum" in capsys.readouterr().err


def test_a_folder_with_other_files_is_refused(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(FileExistsError, match=r"thesis\.tex"):
        numbers(1).save_to_disk(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_shards_are_cut_by_count_or_by_size(tmp_path):
    dataset = Dataset.from_dict({"x": np.zeros((1000, 1000), "u1")})
    dataset.save_to_disk(tmp_path / "count", num_shards=7)
    dataset.save_to_disk(tmp_path / "size", max_shard_size="100KB")
    assert len(load_from_disk(tmp_path / "count").cache_files) == 7
    sizes = [path.stat().st_size for path in shard_paths(load_from_disk(tmp_path / "size"))]
    assert 10 <= len(sizes) <= 11
    assert max(sizes) < 102_000


@pytest.mark.parametrize("kind", ["string", "nested", "bytes", "struct", "number"])
def test_a_value_under_a_null_is_not_written(tmp_path, kind):
    more = {
        "struct": pa.StructArray.from_arrays([with_secret("string")], "w"),
        "number": pa.array([int.from_bytes(b"SECRET", "little") * (row == 2) for row in range(5)]),
    }
    column = more[kind] if kind in more else with_secret(kind)
    children = [column.values] if pa.types.is_list(column.type) else column.flatten() if kind == "struct" else None
    buffers = [pa.py_buffer(bytes([0b11011])), *column.buffers()[1 : column.type.num_buffers]]
    hidden = pa.Array.from_buffers(column.type, 5, buffers, children=children)
    assert saved(tmp_path, pa.table({"x": hidden}))["x"] == hidden.to_pylist()
    assert SECRET.encode() not in all_bytes(tmp_path)


def test_class_names_that_a_cast_removed_are_not_saved(tmp_path):
    encoded = Dataset.from_dict({"x": [SECRET]}).class_encode_column("x")
    encoded.cast_column("x", arrowset.Value("int64")).save_to_disk(tmp_path)
    assert SECRET.encode() not in all_bytes(tmp_path)
