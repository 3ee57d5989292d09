import functools
import http.server
import sys
import threading
from collections import Counter

import numpy as np
import pytest
import s3fs

import arrowset
from arrowset import Dataset, load_from_disk
from arrowset.store import remote
from tests.support import ids, mapped_files, numbers, saved, start_script
from tests.support.s3 import SECRET, S3Server


@pytest.fixture
def downloads(monkeypatch):
    counts, stream = Counter(), remote.RemoteFolder.stream
    monkeypatch.setattr(
        remote.RemoteFolder, "stream", lambda self, file: counts.update([file.path]) or stream(self, file)
    )
    return counts


def uploaded(server, dataset, **options):
    dataset.save_to_disk(url := server.url(), storage_options=server.options, **options)
    return url, load_from_disk(url, storage_options=server.options)


def test_shards_come_on_demand_and_once(s3_server, downloads):
    url, dataset = uploaded(s3_server, numbers(100), num_shards=10)
    assert (len(dataset), len(downloads)) == (100, 0)
    assert (dataset[55], len(downloads)) == ({"id": 55}, 1)
    assert (dataset[:15]["id"], len(downloads)) == (list(range(15)), 3)
    assert ids(dataset) == ids(load_from_disk(url, storage_options=s3_server.options)) == list(range(100))
    assert list(downloads.values()) == [1] * 10


def test_a_flipped_bit_is_found_on_download(s3_server):
    url, dataset = uploaded(s3_server, Dataset.from_dict({"text": ["aaaa"]}))
    name = dataset.cache_files[0]["filename"]
    s3_server.fs.pipe_file(name, s3_server.fs.cat_file(name).replace(b"aaaa", b"aaac"))
    for call in (lambda: dataset[0], lambda: arrowset.verify(url, storage_options=s3_server.options)):
        with pytest.raises(arrowset.CorruptDatasetError, match=name):
            call()


def test_a_dataset_larger_than_the_cache_streams_with_each_shard_fetched_about_once(
    s3_server, downloads, cache, monkeypatch
):
    monkeypatch.setenv("ARROWSET_CACHE_SIZE", "2MB")
    rows = Dataset.from_dict({"id": np.arange(64_000), "filler": np.zeros((64_000, 92), "u1")})
    _, dataset = uploaded(s3_server, rows, num_shards=64)
    seen, peak = [], 0
    for batch in arrowset.Loader(dataset, 250, shuffle="block"):
        seen += batch["id"].tolist()
        peak = max(peak, len(list((cache / "shards").glob("[!.]*"))) * 10**5)
        assert len({row // 1000 for row in seen[-250:]}) >= 6
    assert sorted(seen) == list(range(64_000))
    assert downloads.total() <= 64 * 1.1
    assert peak <= 2.1 * 10**6
    order = np.random.default_rng(0).permutation(64_000)[:500]
    assert dataset[order]["id"] == order.tolist()  # One batch that needs more than the cache holds.


def test_processes_share_the_cache_and_evict_under_each_other(s3_server, tmp_path):
    url, _ = uploaded(s3_server, Dataset.from_dict({"id": np.arange(20_000)}), num_shards=20)
    script = f"""
        import sys
        import numpy as np
        import arrowset

        dataset = arrowset.load_from_disk({url!r}, storage_options={s3_server.options!r})
        for rows in np.random.default_rng(int(sys.argv[1])).integers(0, 20_000, (25, 4)):
            assert dataset[rows]["id"] == rows.tolist()
    """
    readers = [start_script(tmp_path, script, n, name=f"{n}.py", env={"ARROWSET_CACHE_SIZE": "40KB"}) for n in range(3)]
    assert [reader.communicate()[1] for reader in readers] == [""] * 3


def test_transient_errors_are_retried_and_no_error_shows_a_credential(s3_server, monkeypatch):
    url, dataset = uploaded(s3_server, numbers(4), num_shards=2)
    monkeypatch.setattr(remote, "RETRY_WAITS", (0, 0, 0))
    fs, failures = remote.Remote(url, s3_server.options).fs, [0, 0]
    cat_file = fs.cat_file

    def flaky(*arguments, **options):
        if failures:
            raise OSError(f"{failures.pop()} with {SECRET} at https://user:password@host/key?signature=abc")
        return cat_file(*arguments, **options)

    monkeypatch.setattr(fs, "cat_file", flaky)
    assert dataset[0] == {"id": 0}
    failures += [0] * 9
    with pytest.raises(arrowset.StorageError) as caught:
        dataset[3]
    assert not any(secret in str(caught.value) for secret in (SECRET, "password", "abc"))
    assert caught.value.__context__ is None
    assert not any(
        SECRET.encode() in content for content in s3_server.fs.cat(url, recursive=True, on_error="omit").values()
    )


def test_a_store_that_ignores_the_condition_is_refused_unless_there_is_a_single_writer(s3_server, monkeypatch):
    pipe_file = s3fs.S3FileSystem._pipe_file

    async def careless(self, path, data, mode=None, **options):
        return await pipe_file(self, path, data, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_pipe_file", careless)
    monkeypatch.setattr(remote, "_filesystems", {})
    url, options = s3_server.url(), s3_server.options
    with pytest.raises(arrowset.StorageError, match="single_writer"):
        numbers(2).save_to_disk(url, storage_options=options)
    numbers(2).save_to_disk(url, storage_options={**options, "single_writer": True})
    assert ids(load_from_disk(url, storage_options=options)) == [0, 1]


def test_a_server_that_goes_away_in_mid_read_gives_an_error_that_names_the_shard(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "RETRY_WAITS", (0,))
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    with S3Server(tmp_path, seaweed=False) as server:
        server.options["config_kwargs"] = {"retries": {"max_attempts": 0}}
        _, dataset = uploaded(server, numbers(400), num_shards=40)
        batches = iter(arrowset.Loader(dataset, 10, prefetch=0))
        assert next(batches)["id"].tolist() == list(range(10))
    with pytest.raises(arrowset.StorageError, match=r"data/.*\.arrow"):
        list(batches)
    assert dataset[3] == {"id": 3}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_staging_maps_copies_and_never_the_originals(tmp_path, cache):
    saved(tmp_path, {"id": range(30)}, shards=3)
    staged = load_from_disk(tmp_path, stage=True)
    assert ids(staged.shuffle(0).sort("id")) == list(range(30))
    assert (mapped_files(tmp_path), len(list((cache / "shards").iterdir()))) == (set(), 3)


def test_datasets_and_files_open_over_http(tmp_path):
    saved(tmp_path / "data", {"id": range(5)}, shards=2)
    numbers(3).to_csv(tmp_path / "rows.csv.gz")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert ids(load_from_disk(f"{url}/data")) == [0, 1, 2, 3, 4]
            assert ids(arrowset.load_dataset("csv", data_files=f"{url}/rows.csv.gz?token=abc", split="train")) == [
                0,
                1,
                2,
            ]
            with pytest.raises(FileNotFoundError) as caught:
                arrowset.load_dataset("csv", data_files=f"{url}/absent.csv?token=abc")
            assert "abc" not in str(caught.value)
        finally:
            server.shutdown()
