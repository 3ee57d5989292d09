"""Stock PyTorch, torchdata, torchrun and transformers, as they are."""

import json
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset, default_collate
from torch.utils.data._utils.collate import default_collate_fn_map
from torchdata.stateful_dataloader import StatefulDataLoader

import arrowset
from arrowset import BatchSampler, Dataset
from arrowset.read.shard_set import ShardSet
from arrowset.values.formats import Formatter
from tests.support import ROOT, numbers, saved
from tests.support.s3 import free_ports

pytestmark = pytest.mark.filterwarnings("ignore:.*(set_vital|worker processes|multi-threaded)")


def rows(batches):
    return [batch["id"].tolist() for batch in batches]


@pytest.mark.parametrize("form", [None, "numpy", "torch"])
def test_a_stock_data_loader_makes_one_gather_a_batch_of_rows_that_may_be_edited(monkeypatch, form):
    def collate(batch):
        for row in batch:
            assert type(row) is dict
            row["v"][0] = row.pop("id")
        return batch

    dataset, calls, take = (
        Dataset.from_dict({"id": range(8), "v": np.zeros((8, 2))}).with_format(form),
        [],
        ShardSet.take,
    )
    monkeypatch.setattr(ShardSet, "take", lambda *arguments: calls.append(1) or take(*arguments))
    assert rows(DataLoader(dataset, batch_size=4)) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert len(calls) == 2
    assert [int(row["v"][0]) for row in next(iter(DataLoader(dataset, batch_size=8, collate_fn=collate)))] == [
        *range(8)
    ]
    assert dataset[7]["v"][0] == 0


def described(value):
    """A collated value as plain data, with its types."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.is_contiguous(), value.tolist()
    if isinstance(value, dict):
        return [(key, described(item)) for key, item in value.items()]
    return (type(value), list(map(described, value))) if isinstance(value, list | tuple) else value


def outcome(call):
    try:
        return described(call())
    except (TypeError, RuntimeError) as error:
        return type(error)


COLUMNS = {
    "int32": np.arange(4, dtype="i4"),
    "uint8": np.arange(4, dtype="u1"),
    "half": np.arange(4, dtype="f2"),
    "float": [0.5, 1.5, 2.5, 3.5],
    "bool": [True, False, False, True],
    "text": list("abcd"),
    "tensor": np.arange(24, dtype="f4").reshape(4, 2, 3),
    "equal lists": [[1, 2], [3, 4], [5, 6], [7, 8]],
    "ragged": [[1], [2, 3], [], [4]],
    "words": [["a"], ["b"], ["c"], ["d"]],
    "struct": [{"n": n, "v": [n, n], "s": "x"} for n in range(4)],
    "nulls": [1, None, 3, None],
    "dates": np.arange(4).astype("M8[s]"),
    "image": [Image.new("RGB", (2, 3), (n, 1, 2)) for n in range(4)],
}


@pytest.mark.parametrize("form", [None, "numpy", "torch"])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_stock_data_loader_gives_what_collating_the_rows_would(form, name):
    dataset, order = Dataset.from_dict({name: COLUMNS[name], "id": range(4)}).with_format(form), [3, 0, 1]
    found = outcome(lambda: next(iter(DataLoader(dataset, batch_sampler=[order]))))
    assert found == outcome(lambda: default_collate(dataset.__getitems__(order)))


def test_a_batch_that_would_only_be_stacked_again_is_not_cut_into_rows(monkeypatch):
    dataset = numbers(8).with_format("torch")
    monkeypatch.delattr(Formatter, "rows")
    for each in (dataset, Subset(dataset, range(4)), Subset(arrowset.ShardedDataset(dataset, 2, 0), range(4))):
        assert rows(DataLoader(each, batch_size=4))[0] == [0, 1, 2, 3]


def test_wrappers_and_registered_collate_functions_still_see_rows(monkeypatch):
    class Doubled(Subset):
        def __getitems__(self, indices):
            return [{"id": 2 * row["id"]} for row in super().__getitems__(indices)]

    dataset = numbers(3).with_format("torch")
    assert rows(DataLoader(Doubled(dataset, range(3)), batch_size=3)) == [[0, 2, 4]]
    monkeypatch.setitem(default_collate_fn_map, torch.Tensor, lambda batch, **_: torch.stack(batch[::-1]))
    assert rows(DataLoader(dataset, batch_size=3)) == [[2, 1, 0]]


@pytest.mark.parametrize(
    ("method", "persistent", "as_batches"),
    [("fork", False, False), ("fork", True, True), ("spawn", True, False), ("forkserver", True, True)],
)
def test_epochs_differ_and_repeat_with_any_kind_of_workers(tmp_path, method, persistent, as_batches):
    dataset = saved(tmp_path, {"id": range(30)}, shards=3).with_format("torch")
    sampler, reference = (BatchSampler(dataset, 7, shuffle=True) for _ in range(2))
    how = {"batch_sampler": sampler} if as_batches else {"sampler": sampler, "batch_size": None}
    loader = DataLoader(dataset, num_workers=2, persistent_workers=persistent, multiprocessing_context=method, **how)
    first, second = rows(loader), rows(loader)
    assert [first, second] == [[batch.tolist() for batch in reference] for _ in range(2)]
    assert first != second


def test_a_data_loader_that_draws_ahead_must_say_what_it_consumed():
    sampler, resumed = (BatchSampler(numbers(12), 2, shuffle=True) for _ in range(2))
    batches = iter(DataLoader(numbers(12), batch_sampler=sampler, num_workers=2))
    head = rows([next(batches), next(batches), next(batches)])
    with pytest.raises(arrowset.ArgumentError, match="consumed="):
        sampler.state_dict()
    resumed.load_state_dict(sampler.state_dict(consumed=len(head)))
    assert [batch.tolist() for batch in resumed] == rows(batches)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("as_batches", [False, True])
def test_stateful_data_loader_resumes_from_every_step(workers, as_batches):
    def loader():
        sampler = BatchSampler(dataset, 3, shuffle=True)
        how = {"batch_sampler": sampler} if as_batches else {"sampler": sampler, "batch_size": None}
        return StatefulDataLoader(dataset, num_workers=workers, **how)

    dataset, seen, states = numbers(11).with_format("numpy"), [], []
    unbroken = loader()
    for _ in range(3):
        for batch in unbroken:
            seen.append(batch["id"].tolist())
            states.append((len(seen), unbroken.state_dict()))
        states.append((len(seen), unbroken.state_dict()))
    for done, state in states[:7]:
        (resumed := loader()).load_state_dict(state)
        assert (rows(resumed) + rows(resumed) + rows(resumed))[: len(seen) - done][:6] == seen[done:][:6]


def test_torchrun_stops_on_two_processes_and_resumes_on_three(tmp_path):
    script = """
        import json, pathlib, sys
        import arrowset, torch, torch.distributed as distributed

        distributed.init_process_group("gloo")
        rank, world = distributed.get_rank(), distributed.get_world_size()
        dataset = arrowset.load_from_disk("data")
        loader = arrowset.Loader(dataset, 4, shuffle=True, format="torch", rank=rank, world_size=world)
        state, seen = pathlib.Path("state.json"), []
        if state.exists():
            loader.load_state_dict(json.loads(state.read_text()))
        for step, batch in enumerate(loader, 1):
            distributed.all_reduce(batch["id"].sum())  # It would hang here if a rank ran short.
            seen += batch["id"].tolist()
            if step == int(sys.argv[1]):
                break
        pathlib.Path(f"seen-{world}-{rank}.json").write_text(json.dumps(seen))
        if rank == 0:
            state.write_text(json.dumps(loader.state_dict()))
        distributed.destroy_process_group()
    """
    saved(tmp_path / "data", {"id": range(101)}, shards=7)
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    for processes, steps in [(2, 5), (3, -1)]:
        place = ["--master-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}", "--local-addr=127.0.0.1"]
        command = [
            sys.executable,
            "-m",
            "tests.support.torchrun",
            f"--nproc-per-node={processes}",
            *place,
            "train.py",
            str(steps),
        ]
        environment = {
            **os.environ,
            "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
            "PYTHONPATH": str(ROOT),
        }
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert sorted(row for path in tmp_path.glob("seen-*") for row in json.loads(path.read_text())) == list(range(101))
    assert len(list(tmp_path.glob("seen-*"))) == 5


def test_transformers_trainer_learns_from_a_mapped_dataset(tmp_path):
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[PAD]": 0, "good": 1, "bad": 2, "very": 3}, "[PAD]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")
    texts = ["very " * (row % 3) + ("good" if row % 2 else "bad") for row in range(128)]
    dataset = Dataset.from_dict({"text": texts, "label": np.int32([0, 1] * 64)}).map(
        lambda b: tokenizer(b["text"]), batched=True
    )
    size = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.set_seed(0)
    trainer = transformers.Trainer(
        transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=4, **size)),
        transformers.TrainingArguments(
            tmp_path, learning_rate=0.01, num_train_epochs=6, report_to=[], save_strategy="no", use_cpu=True
        ),
        data_collator=transformers.DataCollatorWithPadding(tokenizer),
        train_dataset=dataset,
    )
    trainer.train()
    assert trainer.predict(dataset).predictions.argmax(1).tolist() == dataset["label"]
