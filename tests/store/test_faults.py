"""A fault at every storage operation of every writing command leaves the old version or the new one, whole."""

import errno
import os
import shutil
import threading
from pathlib import Path

import pytest

import arrowset
from arrowset import Writer, load_from_disk
from arrowset.store.local import LocalFolder
from arrowset.store.staging import NewFile
from tests.support import ids, numbers

SYSTEM_CALLS = ("fsync", "link", "replace", "unlink", "mkdir", "listdir")


def write_rows(folder):
    with Writer(folder, "append", max_shard_size=8) as writer:
        writer.write_batch({"id": [7, 8]})


def from_parts(folder):
    for part in range(2):
        numbers(2, 2 * part).save_to_disk(folder, part=part)
    arrowset.commit_parts(folder)


def with_a_new_part(folder):
    from_parts(folder)
    numbers(1, 9).save_to_disk(folder, part=2)


def two_versions(folder):
    for _ in range(2):
        numbers(4).save_to_disk(folder, num_shards=2)


def mapped(folder, step):
    return numbers(4).map(lambda row: {"id": row["id"] + step}, output=folder)


# For each command: what is there before, the command, and the rows after it.
COMMANDS = {
    "create": (lambda folder: None, lambda folder: numbers(4).save_to_disk(folder, num_shards=2), [0, 1, 2, 3]),
    "overwrite": (
        two_versions,
        lambda folder: load_from_disk(folder).select([3, 2, 0, 1]).save_to_disk(folder),
        [3, 2, 0, 1],
    ),
    "append": (two_versions, write_rows, [0, 1, 2, 3, 7, 8]),
    "part": (from_parts, lambda folder: numbers(1).save_to_disk(folder, part=1), [0, 1, 2, 3]),
    "commit": (with_a_new_part, arrowset.commit_parts, [0, 1, 2, 3, 9]),
    "map": (lambda folder: mapped(folder, 0), lambda folder: mapped(folder, 1), [1, 2, 3, 4]),
    "compact": (two_versions, arrowset.compact, [0, 1, 2, 3]),
    "tag": (two_versions, lambda folder: arrowset.tag(folder, "kept", 1), [0, 1, 2, 3]),
    "vacuum": (two_versions, lambda folder: arrowset.vacuum(folder, 0), [0, 1, 2, 3]),
}


class Killed(BaseException):
    pass


def intercept(patch, around):
    """Route every storage operation through `around(call)`."""
    targets = [(os, name) for name in SYSTEM_CALLS] + [
        (LocalFolder, "start"),
        (LocalFolder, "read"),
        (NewFile, "write"),
    ]
    for owner, name in targets:
        original = getattr(owner, name)
        patch.setattr(owner, name, lambda *args, _original=original, **kw: around(lambda: _original(*args, **kw)))


class Fault:
    def __init__(self, at, after, kind):
        self.at, self.after, self.kind, self.seen, self.fired = at, after, kind, 0, False

    def __call__(self, call):
        if threading.current_thread().name == "arrowset-heartbeat":  # It may beat for a writer of another test.
            return call()
        self.seen += 1
        if self.fired and self.kind == "kill":
            raise Killed
        if self.seen != self.at:
            return call()
        result = call() if self.after else None
        getattr(result, "close", lambda: None)()
        self.fired = True
        raise Killed if self.kind == "kill" else OSError(self.kind, os.strerror(self.kind))


def rows_in(folder):
    try:
        rows = ids(load_from_disk(folder))
    except arrowset.DatasetNotFoundError:
        return None
    arrowset.verify(folder)
    return rows


@pytest.mark.parametrize("kind", ["kill", errno.ENOSPC])
@pytest.mark.parametrize("name", COMMANDS)
def test_a_fault_at_any_step_leaves_the_old_version_or_the_new(tmp_path, monkeypatch, name, kind):
    prepare, command, new = COMMANDS[name]
    prepare(tmp_path / "start")
    old, at = rows_in(tmp_path / "start"), 0
    while True:
        at += 1
        for after in (False, True):
            folder, fault = tmp_path / f"{at}-{after}", Fault(at, after, kind)
            if old is not None:
                shutil.copytree(tmp_path / "start", folder)
            with monkeypatch.context() as patch:
                intercept(patch, fault)
                try:
                    command(folder)
                    allowed = [new]
                except (Killed, arrowset.CommitUnknownError):
                    allowed = [old, new]
                except OSError:
                    allowed = [old]  # An ordinary error promises that nothing was committed, so a retry is safe.
            assert (found := rows_in(folder)) in allowed, (at, after)
            if found != new or old == new:
                command(folder)
            arrowset.vacuum(folder, 0)
            assert rows_in(folder) == new
        if fault.seen < at:
            break
    assert at > 5


class PowerLoss:
    """Knows what has been flushed, and can write out what a disk might hold if the power failed now."""

    def __init__(self, root, patch):
        self.root, self.contents, self.names, self.lock = root, {}, {}, threading.RLock()
        self.held, fsync = [], os.fsync
        for path in [root, *root.rglob("*")]:
            self.flushed(path)
        patch.setattr(os, "fsync", lambda fd: (fsync(fd), self.flushed(Path(f"/proc/self/fd/{fd}"))))

    def flushed(self, path):
        with self.lock:
            self.held.append(os.open(path, os.O_RDONLY))  # So that its inode number is not used again.
            if path.is_dir():
                self.names[path.stat().st_ino] = {
                    entry.name: (entry.inode(), entry.is_dir()) for entry in os.scandir(path)
                }
            else:
                self.contents[path.stat().st_ino] = path.read_bytes()

    def files(self, inode, prefix=""):
        for name, (child, is_directory) in self.names.get(inode, {}).items():
            yield from self.files(child, f"{prefix}{name}/") if is_directory else [(prefix + name, child)]

    def states(self):
        """Only what was flushed; and the worst mix, where manifests' names and deletions got through too."""
        with self.lock:
            flushed = dict(self.files(self.root.stat().st_ino))
            worst = {name: inode for name, inode in flushed.items() if (self.root / name).exists()}
            for directory, _, names in os.walk(self.root):
                paths = [Path(directory, name) for name in names if name.endswith(".json")]
                worst |= {str(path.relative_to(self.root)): path.stat().st_ino for path in paths}
            return [
                tuple(sorted((name, self.contents.get(inode, b"")) for name, inode in state.items()))
                for state in (flushed, worst)
            ]


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="reads /proc")
@pytest.mark.parametrize("name", COMMANDS)
def test_writes_lost_for_want_of_an_fsync_leave_the_old_version_or_the_new(tmp_path, monkeypatch, name):
    prepare, command, new = COMMANDS[name]
    (root := tmp_path / "disk").mkdir()
    prepare(root / "data")
    old, states = rows_in(root / "data"), set()
    with monkeypatch.context() as patch:
        power = PowerLoss(root, patch)
        intercept(patch, lambda call: (call(), states.update(power.states()))[0])
        command(root / "data")
    for number, state in enumerate([*states, power.states()[0]]):
        for path, content in state:
            (tmp_path / str(number) / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / str(number) / path).write_bytes(content)
        assert rows_in(tmp_path / str(number) / "data") in ([old, new] if number < len(states) else [new])
    for descriptor in power.held:
        os.close(descriptor)


def test_a_commit_whose_fate_is_unknown_deletes_nothing(tmp_path, monkeypatch):
    numbers(1).save_to_disk(tmp_path)
    publish = LocalFolder.publish

    def lost(folder, path, *args, **options):
        publish(folder, path, *args, **options)
        if "versions" in path:
            patch.setattr(LocalFolder, "read", lambda *_: open(os.devnull + "/x"))  # noqa: SIM115
            raise OSError(errno.EIO, "the reply was lost")

    with monkeypatch.context() as patch:
        patch.setattr(LocalFolder, "publish", lost)
        with pytest.raises(arrowset.CommitUnknownError):
            write_rows(tmp_path)
    assert rows_in(tmp_path) == [0, 7, 8]


def test_a_filesystem_without_hard_links_needs_a_declared_single_writer(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EPERM, "no links here")

    monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(arrowset.StorageError, match="single_writer"):
        Writer(tmp_path / "data")
    (tmp_path / "rows.txt").write_text("a\n")
    rows = arrowset.load_dataset("text", data_files=tmp_path / "rows.txt", split="train")
    rows.save_to_disk(tmp_path / "data", storage_options={"single_writer": True})
    assert load_from_disk(tmp_path / "data")[:] == {"text": ["a"]}
