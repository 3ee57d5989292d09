import numpy as np
import pyarrow as pa
import pytest

import arrowset
from arrowset import Dataset, Value, Writer, load_from_disk
from tests.support import all_bytes, ids, numbers, saved, shard_paths


def test_rows_and_batches_keep_their_order_and_are_copied(tmp_path):
    row, array = {"id": 0, "v": [0]}, np.array([1, 2])
    with Writer(tmp_path) as writer:
        writer.write(row)
        row["v"].append(9)
        writer.write_batch({"id": array})
        array[:] = -1
        writer.write({"id": 3})
        writer.write_batch(pa.table({"id": [4]}).to_reader())
        with pytest.raises(FileNotFoundError):
            load_from_disk(tmp_path)
    assert load_from_disk(tmp_path)[:] == {"id": [0, 1, 2, 3, 4], "v": [[0], None, None, None, None]}
    assert writer.version == 1


def test_an_error_commits_nothing_and_leaves_no_shard(tmp_path):
    saved(tmp_path, {"id": [1]})

    def write():
        with Writer(tmp_path, "overwrite", max_shard_size=1) as writer:
            writer.write_batch({"id": [2, 3, 4]})
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert ids(load_from_disk(tmp_path)) == [1]
    assert len(list((tmp_path / "data").iterdir())) == 1


def test_a_writer_that_lost_rows_refuses_to_commit(tmp_path):
    writer = Writer(tmp_path)
    writer.write({"id": 1})
    writer.write({"id": "one"})
    with pytest.raises(arrowset.SchemaError):
        writer.write_batch({"id": [2]})
    with pytest.raises(arrowset.ArgumentError, match="broken"):
        writer.close()


def test_record_batches_are_sized_in_bytes_whatever_the_producer_gives(tmp_path):
    with Writer(tmp_path) as writer:
        for _ in range(500):
            writer.write_batch({"x": np.zeros((1, 10**5), "u1")})
        writer.write_batch({"x": np.zeros((1000, 10**5), "u1")})
    reader = pa.ipc.open_file(shard_paths(load_from_disk(tmp_path))[0])
    sizes = [reader.get_batch(number).nbytes for number in range(reader.num_record_batches)]
    assert sum(sizes) == 150 * 10**6
    assert all(10**7 < size <= 2**25 for size in sizes[:-1])


def test_modes_apply_to_the_named_split(tmp_path):
    for split, mode, row in [
        ("train", "create", 1),
        ("test", "create", 2),
        ("train", "append", 3),
        ("test", "overwrite", 4),
    ]:
        with Writer(tmp_path, mode, split=split) as writer:
            writer.write({"id": row})
    assert {name: ids(split) for name, split in load_from_disk(tmp_path).items()} == {"train": [1, 3], "test": [4]}
    for options in ({}, {"split": "test"}):
        with pytest.raises(FileExistsError):
            Writer(tmp_path, **options)
    with pytest.raises(arrowset.ArgumentError, match="Say which"):
        Writer(tmp_path, "append")


def test_an_append_keeps_dtypes_widens_and_adds_columns(tmp_path):
    saved(tmp_path, {"id": np.int8([1])})
    with Writer(tmp_path, "append") as writer:
        writer.write({"id": 2})
    assert load_from_disk(tmp_path).features == {"id": Value("int8")}
    Dataset.from_dict({"text": ["new"], "id": [0.5]}).save_to_disk(tmp_path, mode="append")
    assert load_from_disk(tmp_path)[:] == {"id": [1, 2, 0.5], "text": [None, None, "new"]}
    with pytest.raises(arrowset.SchemaError, match="'id', row 3"):
        Dataset.from_dict({"id": ["text"]}).save_to_disk(tmp_path, mode="append")


def test_one_can_append_to_a_shuffled_and_zipped_dataset(tmp_path):
    view, rows = numbers(20).shuffle(0).add_column("at", range(20)), []
    for part in (view, numbers(2), view.select_columns(["at", "id"]), view.take(0), numbers(1).add_column("at", [7])):
        part.save_to_disk(tmp_path, mode="append")
        rows += [{"at": None, **row} for row in part]
        assert load_from_disk(tmp_path).to_list() == rows
    fingerprint = load_from_disk(tmp_path).fingerprint
    arrowset.compact(tmp_path)
    assert (load_from_disk(tmp_path).to_list(), load_from_disk(tmp_path).fingerprint) == (rows, fingerprint)


def test_many_appends_keep_the_manifest_small_and_the_metadata_near_linear(tmp_path):
    def metadata_bytes():
        return sum(path.stat().st_size for path in (tmp_path / "_arrowset").rglob("*.*"))

    sizes = []
    for row in range(400):
        with Writer(tmp_path, "append") as writer:
            writer.write({"id": row})
        sizes += [metadata_bytes()] if row % 200 == 199 else []
    assert ids(load_from_disk(tmp_path)) == list(range(400))
    assert (tmp_path / "_arrowset/versions/00000400.json").stat().st_size < 2000
    assert sizes[1] < 2.3 * sizes[0]


def test_parts_are_ordered_by_key_widened_and_never_opened(tmp_path):
    for key, values in [
        ("part-10", [0.5]),
        ("part-2", ["wrong"]),
        ("part-1", []),
        ("part-2", [1, 2]),
        ("part-3", [None]),
    ]:
        with Writer(tmp_path, part=key) as writer:
            for value in values:
                writer.write({"x": value})
    assert arrowset.parts(tmp_path) == ["part-1", "part-2", "part-3", "part-10"]
    with pytest.raises(FileNotFoundError, match="arrowset commit"):
        load_from_disk(tmp_path)
    (tmp_path / "data").rename(tmp_path / "away")
    assert arrowset.commit_parts(tmp_path) == 1
    (tmp_path / "away").rename(tmp_path / "data")
    assert load_from_disk(tmp_path)["x"] == [1, 2, None, 0.5]


def test_missing_parts_are_named_and_a_later_commit_includes_them(tmp_path):
    numbers(2).save_to_disk(tmp_path, part=0)
    numbers(1, 5).map(lambda row: {"x": 1}, output=tmp_path, part=3)
    with pytest.raises(FileNotFoundError, match="lacks 2 of 4 parts: 1, 2"):
        arrowset.commit_parts(tmp_path, expected=4)
    with pytest.raises(arrowset.ArgumentError, match="not expected: 3"):
        arrowset.commit_parts(tmp_path, expected=[0])
    arrowset.commit_parts(tmp_path)
    numbers(2, 2).shuffle(1).save_to_disk(tmp_path, part=1)
    arrowset.vacuum(tmp_path, 0)
    arrowset.commit_parts(tmp_path, expected=[0, 1, 3])
    assert ids(load_from_disk(tmp_path)) == [0, 1, *ids(numbers(2, 2).shuffle(1)), 5]


def test_committing_parts_never_replaces_rows_that_came_another_way(tmp_path):
    saved(tmp_path, {"id": [1]})
    numbers(1).save_to_disk(tmp_path, part=0)
    with pytest.raises(FileExistsError, match="not made from parts"):
        arrowset.commit_parts(tmp_path)


def test_a_list_or_a_glob_of_folders_is_concatenated(tmp_path):
    for number in (10, 2, 1):
        numbers(1, number).save_to_disk(tmp_path / f"part{number}")
    assert ids(load_from_disk(tmp_path / "part*")) == [1, 2, 10]
    assert ids(load_from_disk([tmp_path / "part2", tmp_path / "part1"])) == [2, 1]
    with pytest.raises(FileNotFoundError, match="no dataset at"):
        load_from_disk(tmp_path / "absent")


def test_a_part_may_be_written_a_split_at_a_time(tmp_path):
    for split in ("train", "test"):
        numbers(2).save_to_disk(tmp_path, part=np.int64(0), split=split)
    arrowset.commit_parts(tmp_path, np.int64(1))
    assert load_from_disk(tmp_path).num_rows == {"train": 2, "test": 2}


def test_vacuum_purges_parts_with_the_last_version_made_from_them(tmp_path):
    Dataset.from_dict({"x": ["SECRET", "b"]}).save_to_disk(tmp_path, part=0)
    arrowset.commit_parts(tmp_path)
    load_from_disk(tmp_path).skip(1).save_to_disk(tmp_path)
    arrowset.vacuum(tmp_path, 0)
    assert b"SECRET" not in all_bytes(tmp_path)


def test_an_append_keeps_class_names_and_the_format(tmp_path):
    labelled = Dataset.from_dict({"y": [0]}, {"y": arrowset.ClassLabel(names=["a", "b"])})
    labelled.with_format("numpy").save_to_disk(tmp_path)
    with Writer(tmp_path, "append") as writer:
        writer.write({"y": "b"})
    plain = Dataset.from_dict({"y": [1]})
    for call in (
        lambda: plain.save_to_disk(tmp_path, mode="append"),
        lambda: arrowset.concatenate_datasets([labelled, plain]),
    ):
        with pytest.raises(arrowset.SchemaError, match="class names"):
            call()
    loaded = load_from_disk(tmp_path)
    assert (loaded.features, loaded[:]["y"].tolist()) == (labelled.features, [0, 1])
