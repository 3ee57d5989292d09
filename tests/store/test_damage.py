import json
import re
import subprocess
import sys

import pytest

import arrowset
from arrowset import CorruptDatasetError, load_from_disk
from arrowset.store import files, shard_table
from tests.support import ROOT, ids, numbers, saved, shard_paths

READS = {
    "row": lambda ds: ds[1],
    "batch": lambda ds: ds[[1, 0]],
    "slice": lambda ds: ds.with_format("arrow")[:],
    "iteration": list,
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("damage", ["missing", "truncated", "offset", "negative offset", "header", "text"])
def test_a_damaged_shard_is_named(tmp_path, damage, read):
    (shard,) = shard_paths(saved(tmp_path, {"text": ["abc", "defg", "hi"]}))
    content, offsets = shard.read_bytes(), b"\3\0\0\0\7\0\0\0"
    shard.unlink()
    if damage != "missing":
        header = content.index(b"\xff\xff\xff\xff", 16) + 40
        changed = {
            "truncated": content[:-9],
            "offset": content.replace(offsets, b"\3\0\0\0\7\0\0\x7f"),
            "negative offset": content.replace(offsets, b"\3\0\0\x80\7\0\0\0"),
            "header": content[:header] + b"\x77" + content[header + 1 :],
            "text": content.replace(b"defg", b"d\xfffg"),
        }
        shard.write_bytes(changed[damage])
    with pytest.raises(CorruptDatasetError, match=shard.name):
        READS[read](load_from_disk(tmp_path))


def test_verify_names_every_bad_file_even_for_one_flipped_bit(tmp_path):
    first, second, third = shard_paths(saved(tmp_path, {"text": ["aaaa", "bbbb", "cccc"]}, shards=3))
    assert arrowset.verify(tmp_path) == 3
    first.write_bytes(first.read_bytes().replace(b"aaaa", b"aaac"))
    third.unlink()
    with pytest.raises(CorruptDatasetError, match="2 bad files") as caught:
        arrowset.verify(tmp_path)
    assert [path.name in str(caught.value) for path in (first, second, third)] == [True, False, True]


def rewrite_manifest(folder, edit):
    path = folder / "_arrowset/versions/00000001.json"
    value = json.loads(path.read_text())
    del value["xxh3"]
    edit(value)
    path.write_bytes(files.seal(value))


@pytest.mark.parametrize("change", [{"format": 2}, {"requires": ["encryption"]}])
def test_a_newer_format_is_refused_for_reading_and_writing(tmp_path, change):
    numbers(1).save_to_disk(tmp_path)
    rewrite_manifest(tmp_path, lambda value: value.update(change))
    for call in (load_from_disk, numbers(1).save_to_disk, lambda path: arrowset.vacuum(path, 0)):
        with pytest.raises(arrowset.UnsupportedFormatError, match="Upgrade"):
            call(tmp_path)


@pytest.mark.parametrize("path", ["../outside.arrow", "/etc/passwd", "data/../../x", "C:\\x", "s3://bucket/x"])
def test_a_path_that_leaves_the_folder_is_refused(tmp_path, monkeypatch, path):
    numbers(1).save_to_disk(tmp_path / "table")
    rewrite_manifest(
        tmp_path / "table", lambda v: v["splits"]["train"]["segments"][0]["groups"][0]["tables"][0].update(path=path)
    )
    with pytest.raises(CorruptDatasetError, match="leaves the folder"):
        load_from_disk(tmp_path / "table")

    def forged(shards):
        return shard_table.encode_shards([shard._replace(file=shard.file._replace(path=path)) for shard in shards])

    source = numbers(1)
    with monkeypatch.context() as patch:
        patch.setattr("arrowset.store.staging.encode_shards", forged)
        source.save_to_disk(tmp_path / "shard")
    for use in (lambda ds: ds[0], lambda ds: ds.save_to_disk(tmp_path / "copy")):
        with pytest.raises(CorruptDatasetError, match="outside its folder"):
            use(load_from_disk(tmp_path / "shard"))


def test_a_missing_manifest_is_named_and_never_gives_an_older_version(tmp_path):
    for count in (1, 2, 3):
        numbers(count).save_to_disk(tmp_path)
    (tmp_path / "_arrowset/latest.json").write_text("torn")
    (tmp_path / "_arrowset/versions/00000002.json").unlink()
    assert ids(load_from_disk(tmp_path)) == [0, 1, 2]
    numbers(4).save_to_disk(tmp_path)
    (tmp_path / "_arrowset/versions/00000004.json").unlink()
    with pytest.raises(CorruptDatasetError, match=r"00000004\.json is missing"):
        load_from_disk(tmp_path)


def stress(script, *arguments):
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/stress" / script, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_seeded_corruptions_never_crash_and_verify_finds_each():
    report = stress("corruptions.py", "--trials", "400")
    assert "all 400 trials" in report
    assert re.findall(r"(\w+) +read", report) == ["data"]  # Only a change of values can go unnoticed by a read.


def test_real_kills_leave_a_whole_version():
    assert "all whole" in stress("kills.py", "--kills", "8")
