"""The benchmark's rows, and a copy of them in each library's own format. Each copy is written once and kept."""

import os
import shutil
import struct
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa

import arrowset

ROWS = int(os.environ.get("BENCHMARK_ROWS", 1_000_000))
WORK = Path(os.environ.get("BENCHMARK_FOLDER", "."))


def lists(values, lengths):
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype("i4"), values)


def texts(random, lengths):
    letters = np.frombuffer(b"etaoin shrdlu cmfwyp", "u1")[random.integers(0, 20, lengths.sum(), "u1")]
    offsets = np.append(0, np.cumsum(lengths)).astype("i4")
    return pa.StringArray.from_buffers(len(lengths), pa.py_buffer(offsets), pa.py_buffer(letters))


def standard(rows, first=0):
    """About 1.5 kB a row."""
    random = np.random.default_rng(first)
    tokens = random.integers(96, 161, rows)
    return pa.table(
        {
            "id": np.arange(first, first + rows),
            "label": random.integers(0, 10, rows, "i4"),
            "text": texts(random, random.integers(400, 601, rows)),
            "input_ids": lists(random.integers(0, 50_000, tokens.sum(), "i4"), tokens),
            "emb": pa.FixedSizeListArray.from_arrays(random.random(rows * 128, "f4"), 128),
        }
    )


@cache
def table(rows):
    return pa.concat_tables(standard(min(100_000, rows - first), first) for first in range(0, rows, 100_000))


def kept(write):
    """Make `write(path, *arguments)` a function of the arguments that returns the path, and writes only if it must."""

    def path_of(*arguments):
        path = WORK / "-".join(map(str, (write.__name__, *arguments)))
        if not (done := path.with_name(f"{path.name}.done")).exists():
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir(parents=True)
            write(path, *arguments)
            done.touch()
        return str(path)

    return path_of


@kept
def ours(path, rows, shards):
    arrowset.Dataset.from_arrow(table(rows)).save_to_disk(path, num_shards=shards)


def in_datasets(rows):
    import datasets

    return datasets.Dataset(rows, fingerprint="benchmark")


@kept
def theirs(path, rows, shards):
    in_datasets(table(rows)).save_to_disk(path, num_shards=shards)


@kept
def parts(path, library, count):
    for part in range(count):
        rows = table(ROWS).slice(part * (ROWS // count), ROWS // count)
        (arrowset.Dataset.from_arrow if library == "arrowset" else in_datasets)(rows).save_to_disk(path / f"{part:05}")


@kept
def lance(path, rows, shards):
    import lance

    lance.write_dataset(table(rows), path, max_rows_per_file=-(-rows // shards))


def arrays(rows, *names):
    columns = (table(rows)[name].to_numpy() for name in names)
    return zip(*columns)


# Grain stores opaque records, so each job gets records of just its columns, in the cheapest encoding.
RECORDS = {
    "vectors": (("label", "emb"), lambda label, emb: struct.pack("i", label) + emb.tobytes()),
    "tokens": (("input_ids",), lambda tokens: tokens.tobytes()),
    "text": (("id", "label", "text"), lambda id, label, text: struct.pack("qi", id, label) + text.encode()),
}


@kept
def grain(path, rows, kind):
    from array_record.python.array_record_module import ArrayRecordWriter

    names, encode = RECORDS[kind]
    writers = [
        ArrayRecordWriter(str(path / f"{shard}.array_record"), "group_size:1,uncompressed") for shard in range(10)
    ]
    for row, values in enumerate(arrays(rows, *names)):
        writers[row * 10 // rows].write(encode(*values))
    for writer in writers:
        writer.close()


@kept
def granular(path, rows):
    import granular

    spec = {"id": "int", "label": "int", "text": "utf8", "input_ids": "bytes", "emb": "bytes"}
    encoders = {**granular.encoders, "int": lambda value: value.to_bytes(8)}
    with granular.ShardedDatasetWriter(path, spec, encoders, shardlen=rows // 10) as writer:
        for id, label, text, tokens, emb in arrays(rows, *spec):
            row = {
                "id": int(id),
                "label": int(label),
                "text": text,
                "input_ids": tokens.tobytes(),
                "emb": emb.tobytes(),
            }
            writer.append(row, flush=id % 1000 == 0)


@kept
def litdata(path, rows):
    import torch
    from litdata.streaming import Cache

    writer = Cache(str(path), chunk_bytes="64MB")
    for row, (label, emb) in enumerate(arrays(rows, "label", "emb")):
        writer[row] = {"label": int(label), "emb": torch.tensor(emb)}
    writer.done()
    writer.merge()


@kept
def memmap(path, rows):
    records = np.zeros(rows, [("label", "i4"), ("emb", "f4", 128)])
    records["label"], records["emb"] = table(rows)["label"], np.stack(table(rows)["emb"].to_numpy())
    np.save(path / "rows.npy", records)


@kept
def files(path, rows, kind):
    """CSV cannot hold lists, so it gets the other columns."""
    dataset = arrowset.Dataset.from_arrow(table(rows))
    dataset = dataset.select_columns(["id", "label", "text"]) if kind == "csv" else dataset
    for number in range(4):
        getattr(dataset.shard(4, number), f"to_{kind}")(path / f"{number}.{kind}")
