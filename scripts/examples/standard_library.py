"""The main job on real text that every Python has: preprocess into shards, reopen, shuffle, read at random."""

import os
import sysconfig
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import arrowset


@contextmanager
def step(name, times=1):
    start = time.perf_counter()
    yield
    print(f"{name:<58}{(time.perf_counter() - start) / times * 1000:>10,.3f} ms")


def tokenize(batch):
    """Bytes stand in for tokens, so that no tokenizer has to be downloaded."""
    return {"input_ids": [list(line.encode()) for line in batch["text"]]}


def main(folder):
    library = Path(sysconfig.get_path("stdlib"))
    files = sorted(path for path in library.rglob("*.py") if "site-packages" not in path.relative_to(library).parts)
    with step(f"Read {len(files):,} source files, a row a line"):
        lines = arrowset.load_dataset("text", data_files=files, split="train", encoding_errors="replace")
    with step(f"Tokenize {len(lines):,} rows into small shards"):
        lines.map(
            tokenize,
            batched=True,
            features={"input_ids": arrowset.List(arrowset.Value("uint8"))},
            output=folder,
            max_shard_size="50KB",
        )
    with step("Reopen"):
        dataset = arrowset.load_from_disk(folder)
    with step("Shuffle, with the index on disk"):
        shuffled = dataset.shuffle(seed=0)
    tokens = shuffled.select_columns("input_ids").with_format("numpy")
    picks = np.random.default_rng(0).integers(0, len(dataset), (1000, 256))
    with step(f"A random batch of 256, from {len(dataset.cache_files):,} shards", len(picks)):
        for rows in picks:
            tokens[rows]
    with step("A random row", picks[:100].size):
        for row in picks[:100].ravel().tolist():
            shuffled[row]
    with step("A shuffled epoch, packed to 2,048 tokens"):
        loader = arrowset.Loader(dataset.pack("input_ids", 2048, pad=0), batch_size=8, shuffle=True)
        count = sum(batch["input_ids"].size for batch in loader)
    row = next(row for row in shuffled if len(row["text"]) > 30)
    assert bytes(row["input_ids"]).decode() == row["text"]
    print(f"\n{count:,} tokens went through the loader. One of the rows: {row['text'].strip()!r}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        os.environ["ARROWSET_CACHE"] = os.path.join(scratch, "cache")
        main(os.path.join(scratch, "tokens"))
