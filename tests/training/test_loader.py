import os
import random

import numpy as np
import psutil
import pyarrow as pa
import pytest
import torch

import arrowset
from arrowset import Dataset, Loader
from arrowset.read.shard_set import ShardSet
from tests.support import numbers, run_script


def rows(batches):
    return [batch["id"].tolist() for batch in batches]


@pytest.mark.parametrize("shuffle", [True, "block"])
@pytest.mark.parametrize("sets_epoch", [False, True])
def test_a_stop_at_every_step_of_3_epochs_resumes_to_the_unbroken_run(monkeypatch, shuffle, sets_epoch):
    def run(state=None):
        loader = Loader(numbers(23), 3, shuffle=shuffle, rank=1, world_size=2, block_size=2, window_blocks=3)
        if state:
            loader.load_state_dict(state)
        for epoch in range(state["epoch"] if state else 0, 3):
            if sets_epoch:
                loader.set_epoch(epoch)
            yield from ((batch["id"].tolist(), loader.state_dict()) for batch in loader)

    unbroken, read, take = list(run()), [], ShardSet.take
    monkeypatch.setattr(
        ShardSet, "take", lambda self, indices, *rest: read.append(indices.tolist()) or take(self, indices, *rest)
    )
    for stop, (_, state) in enumerate(unbroken, 1):
        read.clear()
        assert list(run(state)) == unbroken[stop:]
        assert read == [batch for batch, _ in unbroken[stop:]]


def test_a_state_after_an_epoch_starts_the_next_and_peeking_moves_nothing():
    loader, resumed = Loader(numbers(10), 4, shuffle=True), Loader(numbers(10), 4, shuffle=True, seed=9)
    assert rows([loader[0], loader[1], loader[-1]]) == rows(loader)
    resumed.load_state_dict(loader.state_dict())
    assert rows(resumed) == rows(loader)


def test_one_file_a_class_gives_the_same_mixed_batches_for_any_worker_count(tmp_path):
    for label in range(5):
        np.save(tmp_path / f"class{label}.npy", np.arange(100) + 100 * label)
    dataset = arrowset.load_dataset(
        "numpy", data_files=tmp_path / "*.npy", column_name="id", label_column="y", split="train"
    )

    def augment(batch):
        return {**batch, "noise": [random.random(), np.random.rand()]}

    random.seed(1)
    first, *others = (
        list(Loader(dataset, 50, shuffle=True, transform=augment, num_workers=count)) for count in (0, 1, 3)
    )
    assert random.random() == random.Random(1).random()
    assert all(repr(other) == repr(first) for other in others)
    assert all(len(set(batch["y"])) == 5 for batch in first)
    assert len({batch["noise"][1] for batch in first}) == 10
    assert sorted(np.concatenate(rows(first))) == list(range(500))


def test_workers_stay_between_epochs_report_errors_and_end_with_the_loader():
    loader = Loader(numbers(8), 2, transform=lambda batch: os.getpid(), num_workers=2)
    pids = set(loader)
    assert set(loader) == pids - {os.getpid()} == pids
    del loader
    assert not any(map(psutil.pid_exists, pids))
    with pytest.raises(ZeroDivisionError):
        list(Loader(numbers(8), 2, transform=lambda batch: 1 / 0, num_workers=1))
    with pytest.raises(arrowset.WorkerError, match="SIGKILL while it was on step 0"):
        list(Loader(numbers(8), 2, transform=lambda batch: os.kill(os.getpid(), 9), num_workers=1))


@pytest.fixture
def ragged():
    tokens = pa.array([[5, 6, 7], None, [8]], pa.list_(pa.uint16()))
    return Dataset.from_dict({"input_ids": tokens, "labels": tokens, "text": list("abc")})


def test_padding_on_either_side_to_a_multiple(ragged):
    batch = Loader(
        ragged, 3, format="torch", pad={"labels": -100, "input_ids": 0}, padding_side="left", pad_to_multiple_of=4
    )[0]
    assert batch["input_ids"].tolist() == [[0, 5, 6, 7], [0, 0, 0, 0], [0, 0, 0, 8]]
    assert batch["labels"][2].tolist() == [-100, -100, -100, 8]
    assert batch["attention_mask"].tolist() == [[0, 1, 1, 1], [0, 0, 0, 0], [0, 0, 0, 1]]
    assert (batch["labels"].dtype, batch["attention_mask"].dtype, batch["text"]) == (
        torch.int64,
        torch.int64,
        list("abc"),
    )


def test_a_pad_value_never_wraps_around_and_a_stored_mask_is_kept(ragged):
    with pytest.raises(arrowset.ArgumentError, match="does not fit"):
        Loader(ragged, 3, pad={"labels": -100})[0]
    masked = ragged.add_column("attention_mask", [[1, 0, 1], [], [1]])
    batch = Loader(masked, 3, pad={"labels": -100}, dtypes={"labels": "int32"})[0]
    assert (batch["labels"][2].tolist(), batch["attention_mask"][::2].tolist()) == (
        [8, -100, -100],
        [[1, 0, 1], [1, 0, 0]],
    )


def test_the_datasets_own_columns_and_transform_apply():
    dataset = numbers(3).add_column("other", list("abc"))
    assert list(Loader(dataset.with_format("torch", ["id"]), 3)[0]) == ["id"]
    tokenized = dataset.with_transform(lambda batch: {"t": [[1] * row for row in batch["id"]]})
    assert next(iter(Loader(tokenized, 3, pad={"t": 0})))["t"].tolist() == [[0, 0], [1, 0], [1, 1]]


def test_it_needs_no_torch(tmp_path):
    script = """
        import sys
        sys.modules["torch"] = None
        import arrowset

        dataset = arrowset.Dataset.from_dict({"t": [[1], [2, 3]]})
        print(next(iter(arrowset.Loader(dataset, 2, pad={"t": 0}, transform=dict)))["t"].tolist())
        try:
            dataset.with_format("torch")[0]
        except ImportError as error:
            print(error)
    """
    assert (
        run_script(tmp_path, script)[0]
        == "[[1, 0], [2, 3]]\nThis needs torch. Install it with: pip install 'arrowset[torch]'\n"
    )


def test_what_a_datasets_transform_gives_keeps_its_type_and_packs_are_padded_once(ragged):
    given = {"x": torch.ones(3, dtype=torch.bfloat16), "n": 3}
    assert repr(Loader(ragged.with_transform(lambda batch: given), 3, format="torch")[0]) == repr(given)
    with pytest.raises(arrowset.ArgumentError, match="Pad only here"):
        Loader(ragged.pack("input_ids", 3, pad=0), 2, pad={"input_ids": 0})
