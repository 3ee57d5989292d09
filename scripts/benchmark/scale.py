"""Time and private memory at one size and at ten times that size. Each job runs in a fresh process."""

import os
import shutil
import tempfile
from collections import deque
from itertools import islice

import data
import numpy as np
from data import ROWS, WORK
from measuring import duration, files_in, fresh, timed, watched

import arrowset


@data.kept
def tiny_shards(path, shards):
    arrowset.Dataset.from_dict({"id": np.arange(10 * shards)}).save_to_disk(path, num_shards=shards)


def open_shards(shards, scratch):
    path = tiny_shards(shards)
    return lambda: arrowset.load_from_disk(path)[5 * shards]


def random_batches(shards, scratch):
    dataset = arrowset.load_from_disk(tiny_shards(shards)).with_format("numpy")
    picks = np.random.default_rng(0).integers(0, len(dataset), (400, 256))
    deque(map(dataset.__getitem__, picks[200:]), 0)
    return lambda: deque(map(dataset.__getitem__, picks[:200]), 0)


def saved_shuffle(rows, scratch):
    dataset = arrowset.Dataset.from_dict({"id": np.arange(1000)}).repeat(rows // 1000)
    return lambda: dataset.shuffle(int.from_bytes(os.urandom(3))).save_to_disk(scratch)


def appends(count, scratch):
    def call():
        for row in range(count):
            with arrowset.Writer(scratch, "append") as writer:
                writer.write({"id": row})
        size = sum(path.stat().st_size for path in files_in(f"{scratch}/_arrowset"))
        return f"{size / 1e6:.1f} MB of metadata"

    return call, lambda: f"opens in {duration(fresh(reopening, scratch))}"


def reopening(path):
    return timed(lambda: arrowset.load_from_disk(path)[0])[0]


def committing(count, scratch):
    rows = arrowset.Dataset.from_dict({"id": [1]})
    for part in range(count):
        rows.save_to_disk(scratch, part=part)
    return lambda: arrowset.commit_parts(scratch, count) and None


def large(copies):
    """Copies of the benchmark's rows, really written, so that they take that much of the disk and the page cache."""
    path = WORK / f"large-{ROWS}-{copies}"
    if not (path / "_arrowset/latest.json").exists():
        arrowset.load_from_disk(data.ours(ROWS, 10)).repeat(copies).save_to_disk(path, "256MB")
    return arrowset.load_from_disk(path)


def mapping(copies, scratch):
    dataset = large(copies)
    return lambda: (
        dataset.map(lambda row: {"text": row["text"][:100]}, output=scratch, remove_columns=["emb", "input_ids"])
        and None
    )


def block_epoch(copies, scratch):
    loader = arrowset.Loader(large(copies), 256, shuffle="block")
    return lambda: deque(loader, 0)


def exact_batches(copies, scratch):
    loader = arrowset.Loader(large(copies), 256, shuffle=True, seed=int.from_bytes(os.urandom(3)))
    return lambda: deque(islice(loader, 200), 0)


GIGABYTES = 1.55e-6 * ROWS
JOBS = [
    (open_shards, "Open and read a row", "{:,} shards", ROWS // 100),
    (random_batches, "200 random batches of 256", "{:,} shards", ROWS // 100),
    (saved_shuffle, "Shuffle and save the index", "{:,} rows", 100 * ROWS),
    (appends, "Append", "{:,} commits", ROWS // 1000),
    (committing, "`commit_parts`", "{:,} parts", ROWS // 1000),
    (mapping, "`map` by row to `output=`", "{:.0f} GB", 2),
    (block_epoch, "Block-shuffled epoch", "{:.0f} GB", 2),
    (exact_batches, "200 exactly shuffled batches", "{:.0f} GB", 2),
]


def measured(prepare, size):
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        calls = prepare(size, scratch)
        call, *afterwards = calls if isinstance(calls, tuple) else [calls]
        seconds, peak, note = watched(call)
        notes = [note] * isinstance(note, str) + [each() for each in afterwards]
    return ", ".join([duration(seconds), f"{peak / 1e6:.0f} MB", *notes])


def scale():
    yield "| Job | Size | Time, peak private memory | Ten times the size |\n|---|---|---|---|"
    for prepare, job, unit, size in JOBS:
        shown = unit.format(size * GIGABYTES if "GB" in unit else size)
        yield f"| {job} | {shown} | {fresh(measured, prepare, size)} | {fresh(measured, prepare, 10 * size)} |"
    for copies in (2, 20):
        shutil.rmtree(WORK / f"large-{ROWS}-{copies}")
