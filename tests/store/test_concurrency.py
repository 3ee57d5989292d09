import gc
import shutil
import tempfile

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import arrowset
from arrowset import load_from_disk
from arrowset.store import heartbeat
from arrowset.store.local import LocalFolder
from tests.support import ids, numbers, start_script


def test_16_processes_append_beside_a_reader_and_a_vacuum_with_locks_that_lock_nothing(tmp_path):
    script = """
        import fcntl, sys
        import arrowset

        fcntl.flock = fcntl.lockf = lambda *arguments: None
        for step in range(50):
            with arrowset.Writer("data", "append") as writer:
                writer.write({"id": int(sys.argv[1]) * 50 + step})
    """
    numbers(0).cast({"id": arrowset.Value("int64")}).save_to_disk(tmp_path / "data")
    writers, seen = [start_script(tmp_path, script, number, name=f"{number}.py") for number in range(16)], []
    while any(writer.poll() is None for writer in writers):
        lazy = load_from_disk(tmp_path / "data")
        arrowset.vacuum(tmp_path / "data", 0)
        rows = ids(lazy)
        assert rows[: len(seen)] == seen
        seen = rows
    assert [writer.communicate()[1] for writer in writers] == [""] * 16
    assert sorted(ids(load_from_disk(tmp_path / "data"))) == list(range(800))
    assert arrowset.verify(tmp_path / "data") == 800


class Versions(RuleBasedStateMachine):
    """The model is a list of rows for each version, or None once it is vacuumed."""

    @initialize()
    def create(self):
        self.folder, self.model, self.tags, self.next_id = tempfile.mkdtemp(), [[0]], {}, 1
        numbers(1).save_to_disk(self.folder)

    def teardown(self):
        shutil.rmtree(getattr(self, "folder", ""), ignore_errors=True)

    @rule(count=st.integers(0, 6), mode=st.sampled_from(["append", "append", "overwrite"]), shuffled=st.booleans())
    def write(self, count, mode, shuffled):
        rows, self.next_id = numbers(count, self.next_id), self.next_id + count
        rows = rows.shuffle(0) if shuffled else rows
        rows.save_to_disk(self.folder, mode=mode, num_shards=None if shuffled else 2)
        self.model.append(self.model[-1] * (mode == "append") + ids(rows))

    @rule(seed=st.integers(0, 3), skip=st.integers(0, 2))
    def rewrite_from_itself(self, seed, skip):
        view = load_from_disk(self.folder).skip(skip).shuffle(seed)
        view.save_to_disk(self.folder)
        self.model.append([self.model[-1][skip:][at] for at in ids(numbers(len(view)).shuffle(seed))])

    @rule(name=st.sampled_from(["a", "b"]))
    def tag_or_untag(self, name):
        arrowset.tag(self.folder, name, delete=name in self.tags)
        if self.tags.pop(name, None) is None:
            self.tags[name] = len(self.model)

    @rule()
    def compact(self):
        fingerprint = load_from_disk(self.folder).fingerprint
        self.model += [self.model[-1]] * (arrowset.compact(self.folder) - len(self.model))
        assert load_from_disk(self.folder).fingerprint == fingerprint

    @rule()
    def vacuum(self):
        arrowset.vacuum(self.folder, 0)
        kept = {len(self.model), *self.tags.values()}
        self.model = [rows if number in kept else None for number, rows in enumerate(self.model, 1)]
        assert arrowset.vacuum(self.folder, 0).files == []
        arrowset.verify(self.folder)

    @invariant()
    def every_version_reopens(self):
        for number, rows in enumerate(self.model, 1):
            if rows is None:
                with pytest.raises(FileNotFoundError):
                    load_from_disk(self.folder, number)
            else:
                assert ids(load_from_disk(self.folder, number)) == rows
        assert all(load_from_disk(self.folder, name).version == number for name, number in self.tags.items())


TestVersions = Versions.TestCase
TestVersions.settings = settings(max_examples=25, stateful_step_count=15)


def test_a_writer_that_was_dropped_stops_telling_vacuum_that_it_is_alive(tmp_path):
    writer = arrowset.Writer(tmp_path)
    (name,) = heartbeat.writers(LocalFolder(tmp_path))
    assert name in heartbeat._beating
    del writer
    gc.collect()
    assert name not in heartbeat._beating
