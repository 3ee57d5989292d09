"""One suite that a local folder and a real S3 server both pass."""

import datetime
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import arrowset
from arrowset.store import heartbeat
from arrowset.store.locations import open_folder
from tests.support import ids, numbers


class Place:
    def __init__(self, path, options):
        self.path, self.options, self.folder = path, {"storage_options": options}, open_folder(path, options)

    def __getattr__(self, name):
        """`place.load_from_disk()`, `place.vacuum(0)` and so on."""
        return lambda *arguments, **options: getattr(arrowset, name)(self.path, *arguments, **options, **self.options)

    def save(self, dataset, **options):
        dataset.save_to_disk(self.path, **options, **self.options)

    def rows(self, version=None):
        return ids(self.load_from_disk(version))


@pytest.fixture(params=["local", "s3"])
def place(request, tmp_path):
    if request.param == "local":
        return Place(str(tmp_path / "data"), None)
    server = request.getfixturevalue("s3_server")
    return Place(server.url(), server.options)


def test_a_file_is_published_only_if_absent(place):
    place.folder.publish("a/b.json", b"first")
    with pytest.raises(OSError):
        place.folder.publish("a/b.json", b"second")
    assert (place.folder.read("a/b.json"), place.folder.list("a"), place.folder.list("c")) == (b"first", ["b.json"], [])
    with pytest.raises(FileExistsError, match="not an arrowset dataset"):
        place.save(numbers(1))
    place.folder.delete("a/b.json")
    assert not place.folder.exists("a/b.json")


def test_views_round_trip_also_over_their_own_source(place):
    place.save(numbers(50), num_shards=5)
    view = place.load_from_disk().shuffle(1).add_column("at", range(50))
    place.save(view)
    loaded = pickle.loads(pickle.dumps(place.load_from_disk()))
    assert (loaded[:], loaded[7], loaded.version, place.verify()) == (view[:], view[7], 2, 12)


def test_a_reader_keeps_its_version_while_others_commit(place):
    place.save(numbers(3))
    reader = place.load_from_disk()
    place.save(numbers(1, 9))
    place.vacuum()
    assert (ids(reader), place.rows(), place.rows(1)) == ([0, 1, 2], [9], [0, 1, 2])


def test_racing_appends_all_land_once(place):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda row: place.save(numbers(1, row), mode="append"), range(16)))
    assert sorted(place.rows()) == list(range(16))


def test_a_commit_whose_reply_was_lost_counts_once(place, monkeypatch):
    publish = type(place.folder).publish

    def lost(folder, path, *arguments, **options):
        publish(folder, path, *arguments, **options)
        if "versions" in path:
            raise ConnectionResetError

    monkeypatch.setattr(type(place.folder), "publish", lost)
    place.save(numbers(2), mode="append")
    assert (place.rows(), len(place.history())) == ([0, 1], 1)


def test_an_append_loses_to_an_overwrite_but_not_to_a_compaction(place):
    place.save(numbers(4), num_shards=4)
    with place.Writer("append") as writer:
        writer.write({"id": 4})
        place.compact()
    assert place.rows() == [0, 1, 2, 3, 4]
    writer = place.Writer("append")
    writer.write({"id": 5})
    place.save(numbers(1, 9))
    with pytest.raises(arrowset.CommitConflictError):
        writer.close()
    assert place.rows() == [9]


def test_compaction_keeps_rows_identity_and_concurrent_appends(place, monkeypatch):
    place.save(numbers(12), num_shards=6)
    fingerprint = place.load_from_disk().fingerprint
    assert place.compact() == place.compact() == 2
    assert (len(place.load_from_disk().cache_files), place.load_from_disk().fingerprint) == (1, fingerprint)
    place.save(numbers(1, 12), mode="append")
    compacted = arrowset.maintenance.compacted
    monkeypatch.setattr(
        "arrowset.maintenance.compacted", lambda *args: place.save(numbers(1, 13), mode="append") or compacted(*args)
    )
    place.compact()
    assert (place.rows(), len(place.load_from_disk().cache_files)) == (list(range(14)), 2)


def test_vacuum_spares_tags_parts_and_running_writers(place):
    for row in range(3):
        place.save(numbers(1, row))
    place.tag("first", 1)
    place.save(numbers(1, 7), part="waiting")
    with place.Writer("append", max_shard_size=1) as writer:
        writer.write_batch({"id": list(range(10, 22))})
        assert place.vacuum().files == []
        planned = place.vacuum(0, dry_run=True)
        assert (planned.versions, place.rows(2)) == ([2], [1])
        assert place.vacuum(0) == planned
    assert (place.rows("first"), place.rows(), place.parts()) == ([0], [2, *range(10, 22)], ["waiting"])
    with pytest.raises(FileNotFoundError, match="removed by vacuum"):
        place.rows(2)
    with pytest.raises(FileExistsError):
        place.tag("first")
    place.tag("first", delete=True)
    assert place.vacuum(0).versions == [1, 3]
    assert [(entry.version, entry.vacuumed) for entry in place.history()] == [
        (1, True),
        (2, True),
        (3, True),
        (4, False),
    ]


def test_vacuum_ages_a_version_from_when_it_was_superseded_and_removes_a_dead_writers_files(place, monkeypatch):
    now = time.time
    with monkeypatch.context() as patch:
        patch.setattr("arrowset.store.commit.time", type("Clock", (), {"time": staticmethod(lambda: now() - 10**8)}))
        place.save(numbers(1))
    place.save(numbers(2))
    assert place.vacuum(datetime.timedelta(hours=1)).versions == []
    dead = place.Writer("append", max_shard_size=1)
    dead.write_batch({"id": [5, 6]})
    dead._transaction.staging.flush()
    monkeypatch.setattr(heartbeat, "TIMEOUT", 0)
    assert len(place.vacuum(0).files) == 3
    with pytest.raises(arrowset.CommitConflictError, match="deleted before"):
        dead.close()
    assert place.rows() == [0, 1]


def test_maps_and_parts_write_there(place):
    for part in (1, 0):
        numbers(3, 3 * part).map(
            lambda row: {"x": -row["id"]}, output=place.path, part=part, num_proc=2, **place.options
        )
    place.commit_parts(expected=2)
    assert place.load_from_disk()["x"] == [0, -1, -2, -3, -4, -5]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers_read_it(place, method):
    place.save(numbers(40), num_shards=8)
    dataset = place.load_from_disk()
    assert dataset[0] == {"id": 0}  # The parent has a connection open when it forks.
    loader = torch.utils.data.DataLoader(dataset, batch_size=5, num_workers=2, multiprocessing_context=method)
    assert [row for batch in loader for row in batch["id"].tolist()] == list(range(40))


def test_files_are_exported_and_read_there(place):
    for part in range(2):
        numbers(2, 2 * part).to_json(f"{place.path}/{part}.jsonl.gz", **place.options)
    numbers(3).to_parquet(f"{place.path}/rows.parquet", **place.options)
    assert ids(arrowset.load_dataset("json", data_files=f"{place.path}/*.gz", split="train", **place.options)) == [
        0,
        1,
        2,
        3,
    ]
    assert ids(arrowset.load_dataset("parquet", data_dir=place.path, split="train", **place.options)) == [0, 1, 2]


def test_a_glob_of_datasets_opens(place):
    for part in range(2):
        numbers(1, part).save_to_disk(f"{place.path}/part{part}", **place.options)
    assert ids(arrowset.load_from_disk(f"{place.path}/part*", **place.options)) == [0, 1]


def test_a_split_is_read_and_replaced_as_if_it_were_a_subfolder(place):
    place.save(arrowset.DatasetDict(train=numbers(2), test=numbers(1, 5)))
    assert ids(arrowset.load_from_disk(f"{place.path}/test/", **place.options)) == [5]
    numbers(1, 9).save_to_disk(f"{place.path}/train", **place.options)
    assert {name: ids(split) for name, split in place.load_from_disk().items()} == {"train": [9], "test": [5]}
    assert ids(arrowset.load_from_disk(f"{place.path}/train", 1, **place.options)) == [0, 1]
    with pytest.raises(arrowset.DatasetNotFoundError):
        arrowset.load_from_disk(f"{place.path}/validation", **place.options)
