"""Kill writers with SIGKILL at random moments, and fill a disk. The dataset has to be some version, whole.

    python scripts/stress/kills.py --kills 200 [--small-disk FOLDER]

FOLDER must be on a filesystem of its own with a few MB free, such as a tmpfs. The script fills it.
"""

import argparse
import errno
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import arrowset

ROWS = 4000


def generation(number):
    """Rows that say which write they belong to."""
    columns = {"write": np.full(ROWS, number), "row": np.arange(ROWS), "filler": np.zeros((ROWS, 64), "u1")}
    return arrowset.Dataset.from_dict(columns)


def write_forever(folder):
    """Overwrite, append, compact and vacuum in turn. Each write is announced before it starts."""
    number = arrowset.load_from_disk(folder)[-1]["write"]
    while True:
        number += 1
        print(number, flush=True)
        generation(number).save_to_disk(folder, num_shards=8, mode="append" if number % 3 else "overwrite")
        if number % 3 == 2:
            arrowset.compact(folder)
            arrowset.vacuum(folder, 0)


def require_whole(folder, allowed):
    batch = arrowset.load_from_disk(folder).with_format("numpy")[:]
    last = int(batch["write"][-1])
    assert last in allowed, (last, allowed)
    writes = np.arange(last - last % 3, last + 1)
    assert np.array_equal(batch["write"], np.repeat(writes, ROWS))
    assert np.array_equal(batch["row"], np.tile(np.arange(ROWS), len(writes)))
    arrowset.verify(folder)
    return last


def kill(folder, times):
    generation(0).save_to_disk(folder)
    rng, landed = random.Random(0), 0
    for _ in range(times):
        writer = subprocess.Popen([sys.executable, __file__, "--write", folder], stdout=subprocess.PIPE, text=True)
        started = [writer.stdout.readline()]
        time.sleep(rng.uniform(0, 0.08))
        writer.kill()
        interrupted = int([*started, *writer.communicate()[0].split()][-1])
        assert writer.returncode == -9
        landed += require_whole(folder, (interrupted - 1, interrupted)) == interrupted
    print(f"{times} kills: {times - landed} left the old version and {landed} the new, all whole")


def fill(disk):
    """Leave a little more room each time, so that the write runs out at every stage until it fits."""
    with tempfile.TemporaryDirectory(dir=disk) as scratch:
        folder, ballast, failures = Path(scratch, "data"), Path(scratch, "ballast"), 0
        generation(0).save_to_disk(folder)
        status = os.statvfs(scratch)
        ballast.write_bytes(bytes(status.f_bavail * status.f_frsize))
        while True:
            try:
                generation(3).save_to_disk(folder, num_shards=8)
                break
            except arrowset.StorageError as error:
                assert error.errno == errno.ENOSPC, error
            failures += 1
            require_whole(folder, (0,))
            os.truncate(ballast, ballast.stat().st_size - status.f_frsize)
        require_whole(folder, (3,))
    print(f"{failures} writes to a full disk left the old version whole, and the next one fitted")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--small-disk", metavar="FOLDER")
    parser.add_argument("--write", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    os.environ["ARROWSET_QUIET"] = "1"
    if arguments.write:
        write_forever(arguments.write)
    with tempfile.TemporaryDirectory() as scratch:
        kill(os.path.join(scratch, "data"), arguments.kills)
    if arguments.small_disk:
        fill(arguments.small_disk)
