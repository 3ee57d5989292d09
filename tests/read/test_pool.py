import sys

import numpy as np
import pytest

import arrowset
from arrowset.read import readahead
from tests.support import mapped_files, run_script, saved

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@linux_only
def test_opening_maps_no_shard_and_a_row_maps_one(tmp_path):
    dataset = saved(tmp_path / "data", {"id": range(2000)}, shards=1000)
    both = arrowset.concatenate_datasets([dataset, dataset]).shuffle(0)
    assert (len(dataset), len(both), dataset.column_names) == (2000, 4000, ["id"])
    assert not mapped_files(tmp_path / "data")
    assert dataset[1234] == {"id": 1234}
    assert len(mapped_files(tmp_path / "data")) == 1


@linux_only
def test_70000_shards_with_64_descriptors_threads_and_a_fork(tmp_path):
    saved(tmp_path / "data", {"id": range(700), "text": list(map(str, range(700)))}, shards=700)
    script = """
        import os, resource, threading
        import numpy as np
        import arrowset

        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        dataset = arrowset.concatenate_datasets([arrowset.load_from_disk("data")] * 100)  # Each is mapped by itself.
        failures = []

        def read(seed, rounds):
            random = np.random.default_rng(seed)
            for _ in range(rounds):
                picks = random.integers(0, 70_000, 500)
                want = (picks % 700).tolist()
                expected = {"id": want, "text": list(map(str, want))}
                if dataset[picks] != expected or dataset[int(picks[0])]["id"] != want[0]:
                    failures.append(seed)

        threading.excepthook = failures.append
        threads = [threading.Thread(target=read, args=(seed, 25)) for seed in range(4)]
        for thread in threads:
            thread.start()
        for child in range(3):
            read(10 + child, 5)
            if (pid := os.fork()) == 0:
                read(20, 3)
                os._exit(len(failures))
            assert os.waitpid(pid, 0)[1] == 0
        for thread in threads:
            thread.join()
        assert not failures, failures
        assert dataset[np.arange(70_000)[::-2]]["id"] == (np.arange(70_000)[::-2] % 700).tolist()
        assert dataset.with_format("arrow")[:]["id"].to_pylist() == list(range(700)) * 100
        print(sum("/data/" in line for line in open("/proc/self/maps")))
    """
    assert int(run_script(tmp_path, script)[0]) < 65530 / 2


def test_a_tiny_pool_still_gives_every_row(tmp_path, monkeypatch):
    monkeypatch.setattr("arrowset.read.pool.limit", 8)
    monkeypatch.setattr("arrowset.read.pool.is_tight", False)
    lists = [[row] * (row % 4 + 1) for row in range(300)]
    dataset = saved(tmp_path / "data", {"id": range(300), "list": lists}, shards=100)
    held = dataset.with_format("arrow")[0:3]
    order = np.random.default_rng(0).permutation(300).tolist()
    assert dataset[order]["list"] == [lists[row] for row in order]
    assert [dataset[row]["id"] for row in order] == order
    assert [token for row in dataset.pack("list", 7) for token in row["list"]] == sum(lists, [])  # noqa: RUF017
    assert held["id"].to_pylist() == [0, 1, 2]


def test_hints_for_a_cold_disk_change_no_value(tmp_path, monkeypatch):
    monkeypatch.setattr(readahead, "observe", lambda: 2**25)
    monkeypatch.setattr(readahead, "hinting", True)
    columns = {"id": list(range(999)), "text": ["é" * (row % 9) for row in range(999)], "list": [[1.5]] * 999}
    dataset, picks = saved(tmp_path / "data", columns, shards=7), list(range(998, 0, -3))
    assert dataset[picks] == {name: [values[row] for row in picks] for name, values in columns.items()}


def test_hints_cover_each_range_and_merge_neighbours():
    page = readahead.mmap.PAGESIZE
    starts = np.array([100 * page + 5, 10 * page + 1, 10 * page + 9, 50 * page])
    table = readahead._requests(starts, starts + np.array([2**17, 3, page, 0]))
    assert table.tolist() == [[10 * page, page + 9], [100 * page, 2**17], [100 * page + 2**17, 5]]


def test_shards_that_are_in_use_push_out_those_that_are_not(tmp_path, monkeypatch):
    monkeypatch.setattr("arrowset.read.pool.limit", 100)
    monkeypatch.setattr("arrowset.read.pool.is_tight", False)
    idle, busy = (saved(tmp_path / name, {"id": range(80)}, shards=80) for name in ("idle", "busy"))
    for dataset in (idle, busy):
        assert [dataset[row]["id"] for row in range(80)] == list(range(80))
    assert len(busy._rows.shards.arena.mappings) == 80


def test_other_systems_take_the_plain_path(tmp_path):
    script = """
        import os, sys
        import concurrent.futures.thread, numpy, pyarrow.compute, tempfile

        sys.platform, sys.modules["resource"], sys.modules["fcntl"] = "win32", None, None
        for name in ("sched_getaffinity", "pidfd_open", "posix_fadvise", "register_at_fork"):
            vars(os).pop(name, None)
        import arrowset

        mapped = arrowset.Dataset.from_dict({"id": range(5000)}).map(lambda row: {"t": [row["id"]]}, output="data")
        print(sum(batch["t"].sum() for batch in arrowset.Loader(mapped.shuffle(0), 64, shuffle="block")))
    """
    assert int(run_script(tmp_path, script)[0]) == sum(range(5000))
