"""Damage one file of a dataset at a time, and check that nothing crashes or hangs and that `verify` names the file.

    python scripts/stress/corruptions.py --trials 10000

Every other trial on a shard also forges the checksums, as an attacker could, so that the reader's own checks are all
that stands between the file and a crash.
"""

import argparse
import faulthandler
import random
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa

import arrowset
from arrowset.store import shard_file

ROWS = 60


def build(folder):
    rows = range(ROWS)
    table = pa.table(
        {
            "id": pa.array(rows),
            "text": [None if row % 7 == 0 else "é" * (row % 5) for row in rows],
            "tokens": [list(range(row % 4)) for row in rows],
            "nested": [[{"word": "w" * (row % 3), "flag": row % 2 == 0}] * (row % 3) for row in rows],
            "vector": pa.FixedSizeListArray.from_arrays(np.arange(ROWS * 3, dtype="f4"), 3),
            "map": pa.array([[("key", row)] for row in rows], pa.map_(pa.string(), pa.int32())),
        }
    )
    arrowset.Dataset.from_arrow(table).save_to_disk(folder / "plain", num_shards=3)
    view = (
        arrowset.load_from_disk(folder / "plain").shuffle(0).add_column("json", [{str(row % 2): row} for row in rows])
    )
    view.save_to_disk(folder / "data")
    return folder / "data"


def damaged(content, rng):
    """Return the content with one kind of damage, or None for a missing file."""
    at, kind = (
        rng.randrange(len(content)),
        rng.choice(["bit", "bit", "bit", "word", "word", "zeros", "cut", "grown", "gone"]),
    )
    if kind in ("cut", "grown", "gone"):
        return {"cut": content[:at], "grown": content + rng.randbytes(9), "gone": None}[kind]
    extreme = rng.choice([-1, -(2**31), 2**31 - 1, 10**6]).to_bytes(4, "little", signed=True)
    patch = {"bit": bytes([content[at] ^ 1 << rng.randrange(8)]), "word": extreme, "zeros": bytes(64)}[kind]
    at -= at % 4 * (kind == "word")
    result = (content[:at] + patch + content[at + len(patch) :])[: len(content)]
    return result if result != content else damaged(content, rng)


def reads(dataset):
    flat = dataset._rows.children[0].base  # The shards in stored order, which takes the path for slices.
    return [
        lambda: dataset[list(range(ROWS))],
        lambda: [dataset[row] for row in range(ROWS)],
        lambda: dataset.with_format("numpy")[:],
        lambda: dataset.with_format("arrow")[:].validate(full=True),
        lambda: dataset.pack("tokens", 5)[:],
        lambda: [column.take([0, 20]).to_pylist() for column in flat.slice(7, ROWS - 1)],
    ]


def outcome(folder, victim):
    """Read in every way. Each read either works or raises an error of ours."""
    result = "read"
    try:
        attempts = reads(arrowset.load_from_disk(folder))
    except arrowset.ArrowsetError as error:
        assert victim.name in str(error), error
        return "refused"
    for attempt in attempts:
        try:
            attempt()
        except arrowset.ArrowsetError as error:
            assert victim.name in str(error) or not isinstance(error, OSError), error
            result = "refused"
    return result


class AnyChecksum(int):
    def __ne__(self, other):
        return False


def run(trials, seed=0):
    counts, honest = Counter(), shard_file.header_checksum
    with tempfile.TemporaryDirectory() as scratch:
        folder = build(Path(scratch))
        kinds = {name: sorted(folder.glob(f"**/{name}/*")) for name in ("versions", "tables", "indexes", "data")}
        for trial in range(trials):
            rng = random.Random(f"{seed}-{trial}")
            kind = rng.choice([*kinds, "data", "data"])
            victim = rng.choice(kinds[kind])
            content = victim.read_bytes()
            shutil.move(victim, Path(scratch, "original"))
            if (changed := damaged(content, rng)) is not None:
                victim.write_bytes(changed)
            shard_file.header_checksum = (lambda *_: AnyChecksum()) if trial % 2 else honest
            try:
                counts[kind, outcome(folder, victim)] += 1
                arrowset.verify(folder)
            except arrowset.CorruptDatasetError as error:
                assert victim.name in str(error), error
            else:
                raise AssertionError(f"verify missed the damage of trial {trial} to {victim}")
            finally:
                shard_file.header_checksum = honest
                shutil.move(Path(scratch, "original"), victim)
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    faulthandler.enable()
    faulthandler.dump_traceback_later(60 + arguments.trials, exit=True)
    for (kind, result), count in sorted(run(arguments.trials, arguments.seed).items()):
        print(f"{kind:<9}{result:<8}{count:>6}")
    print(f"verify named the file in all {arguments.trials} trials")
