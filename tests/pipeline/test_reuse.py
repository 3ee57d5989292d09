import functools
import re
import shutil
import threading

import numpy as np
import pytest
import tokenizers
import torch

import arrowset
from arrowset.pipeline.fingerprint import hash_value
from tests.support import ids, numbers, run_script, saved, start_script

SCRIPT = """
    import os, sys
    import arrowset
    {imports}

    STOP = {{"a", "the", "of", "and"}}

    def function(row):
        os.write(2, b"called ")
        {body}

    mapped = arrowset.load_from_disk(sys.argv[1]).map(function, output=sys.argv[2], num_proc=int(sys.argv[3]))
    print(mapped["x"][:])
"""
USES = {
    "from": ("from helper import scale", 'return {"x": scale(row["id"]) + ("a" in STOP)}'),
    "attribute": ("import helper", 'return {"x": helper.scale(row["id"]) + 1}'),
    "inside": ("", 'from helper import scale; return {"x": scale(row["id"]) + 1}'),
    "getattr": ("import helper", 'return {"x": getattr(helper, "sca" + "el"[::-1])(row["id"]) + 1}'),
}


@pytest.mark.parametrize("use", USES)
def test_an_edited_helper_recomputes_and_nothing_else_does(tmp_path, use):
    def run(factor, source="in", output="out", workers=1, padding="", **options):
        (tmp_path / "helper.py").write_text(f"{padding}FACTOR = {factor}\ndef scale(x):\n    return x * FACTOR\n")
        script = padding + SCRIPT.format(imports=USES[use][0], body=USES[use][1])
        return run_script(tmp_path, script, source, output, workers, **options)

    saved(tmp_path / "in", {"id": [1, 2]})
    assert run(2, env={"PYTHONHASHSEED": "1"}) == ("[3, 5]\n", "called called ")
    shutil.move(tmp_path / "in", tmp_path / "in2")
    shutil.move(tmp_path / "out", tmp_path / "out2")
    out, err = run(2, "in2", "out2", 2, "\n\n", name="renamed.py", env={"PYTHONHASHSEED": "2"})
    assert (out, "called" in err, "reusing" in err) == ("[3, 5]\n", False, True)
    out, err = run(3, "in2", "out2")
    assert (out, "the code changed" in err) == ("[4, 7]\n", True)


def tokenizer(vocabulary):
    return tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "a"))


def with_class(value):
    class Base:
        @property
        def value(self):
            return value

    class Function(Base):
        def __call__(self, row):
            return self.value

    return Function()


@pytest.mark.parametrize(
    "make",
    [
        lambda value: lambda row: value,
        lambda value: lambda row, default=value: default,
        lambda value: functools.partial(max, value),
        lambda value: functools.cache(lambda row: value),
        lambda value: torch.no_grad()(lambda row: value),
        lambda value: re.compile(str(value)).sub,
        lambda value: {"key": value}.get,
        lambda value: tokenizer({"a": value}).__repr__,
        lambda value: [np.full(3, value), threading.Lock()],
        lambda value: torch.nn.Embedding.from_pretrained(torch.full((2, 2), float(value))),
        lambda value: {frozenset({value, "x"}), "y"},
        lambda value: numbers(value),
        lambda value: eval(f"lambda row: row + {value}"),
        with_class,
    ],
)
def test_the_hash_follows_values_wherever_they_are(make):
    assert hash_value(make(1)) == hash_value(make(1)) != hash_value(make(2))


def test_each_recomputation_says_what_changed(tmp_path, capsys):
    def run(dataset, step, **options):
        mapped = dataset.map(
            lambda row, step: {"x": row["id"] + step}, fn_kwargs={"step": step}, output=tmp_path, **options
        )
        return mapped["x"][:], mapped.version, capsys.readouterr().err

    assert run(numbers(1), 1) == ([1], 1, "")
    assert run(numbers(1), 2) == ([2], 2, "arrowset: Map: computing again, because the arguments changed.\n")
    assert run(numbers(1, 5), 2) == ([7], 3, "arrowset: Map: computing again, because the input changed.\n")
    assert run(numbers(1, 5), 2)[:2] == ([7], 3)
    assert run(numbers(1, 5), 2, load_from_cache_file=False)[:2] == ([7], 4)


def random_column(row):
    import os

    return {"x": os.urandom(8)}


def test_only_the_cache_and_an_output_are_reused(tmp_path, capsys):
    assert numbers(2).map(random_column)["x"] != numbers(2).map(random_column)["x"]
    first, second = (numbers(2).map(random_column, load_from_cache_file=True) for _ in range(2))
    assert (first["x"], first.fingerprint) == (second["x"], second.fingerprint)
    assert "reusing" in capsys.readouterr().err
    kept = [numbers(9).filter(lambda row: row["id"] > 6, load_from_cache_file=True) for _ in range(2)]
    assert list(map(ids, kept)) == [[7, 8]] * 2


def test_a_result_downstream_of_a_random_function_is_never_stale(tmp_path):
    for _ in range(2):
        upstream = numbers(2).map(random_column)
        assert upstream.map(lambda row: {"y": row["x"]}, output=tmp_path)["y"] == upstream["x"]


def test_code_that_cannot_be_hashed_is_never_reused_unless_it_is_named(tmp_path, capsys):
    counter = (number for number in range(99))
    results = [numbers(1).map(lambda row: {"x": next(counter)}, output=tmp_path / "a")["x"][0] for _ in range(2)]
    assert results == [0, 1]
    assert "cannot be hashed" in capsys.readouterr().err
    named = [
        numbers(1).map(lambda row: {"x": next(counter)}, output=tmp_path / "b", new_fingerprint="v1") for _ in range(2)
    ]
    assert [dataset["x"][0] for dataset in named] == [2, 2]


def test_output_refuses_its_input_and_folders_that_map_did_not_write(tmp_path):
    mapped = numbers(2).map(lambda row: {"x": 1}, output=tmp_path / "mapped")
    with pytest.raises(arrowset.ArgumentError, match="is the input"):
        mapped.take(1).map(dict, output=tmp_path / "mapped")
    saved(tmp_path / "other", {"id": [1]})
    for folder in (tmp_path / "other", tmp_path):
        with pytest.raises(FileExistsError):
            numbers(2).map(dict, output=folder)


def test_a_dataset_dict_recomputes_only_the_split_that_changed(tmp_path):
    first = arrowset.DatasetDict(train=numbers(2), test=numbers(1)).map(random_column, output=tmp_path)
    second = arrowset.DatasetDict(train=numbers(2), test=numbers(3)).map(random_column, output=tmp_path)
    assert second["train"]["x"] == first["train"]["x"] == arrowset.load_from_disk(tmp_path)["train"]["x"]
    assert second["test"]["x"][0] != first["test"]["x"][0]


@pytest.mark.parametrize(("before", "after", "batched"), [(1, 2, False), (2, 1, False), (2, 3, True)])
def test_a_killed_map_resumes_on_another_worker_count(tmp_path, before, after, batched):
    script = """
        import os, signal, sys, time
        import arrowset
        from arrowset.pipeline import calling, task

        task.RECEIPT_SECONDS, calling.CHUNK_SECONDS = 0.05, 0.01
        workers, batched = int(sys.argv[1]), sys.argv[2] == "True"
        os.environ["DRIVER"] = str(os.getpid())

        def function(row):
            rows = row["id"] if batched else [row["id"]]
            with open(os.environ["LOG"], "a") as log:
                print(*rows, file=log)
            if 350 in rows and os.environ["LOG"] == "first":
                os.kill(int(os.environ["DRIVER"]), signal.SIGKILL)
            time.sleep(0.004 * len(rows))
            return {"first": [rows[0]] * len(rows) if batched else rows[0]}

        dataset = arrowset.Dataset.from_dict({"id": range(400)})
        dataset.map(function, batched=batched, batch_size=7, num_proc=workers, output="out")
    """
    killed = start_script(tmp_path, script, before, batched, env={"LOG": "first"})
    killed.communicate()
    assert killed.returncode == -9
    with pytest.raises(FileNotFoundError, match="no version yet"):
        arrowset.load_from_disk(tmp_path / "out")
    arrowset.vacuum(tmp_path / "out", 0)
    assert "resuming" in run_script(tmp_path, script, after, batched, env={"LOG": "second"})[1]
    step = 7 if batched else 1
    assert arrowset.load_from_disk(tmp_path / "out")[:] == {
        "id": [*range(400)],
        "first": [row - row % step for row in range(400)],
    }
    assert len((tmp_path / "second").read_text().split()) < 300
    assert not list((tmp_path / "out/_arrowset/work").iterdir())


def test_rows_finished_before_an_exception_are_not_repeated(tmp_path, monkeypatch, capsys):
    def function(batch):
        import os

        print(batch["id"][0])
        return {"x": [1 // (str(row) != os.environ["BAD"]) for row in batch["id"]]}

    monkeypatch.setenv("BAD", "25")
    with pytest.raises(ZeroDivisionError):
        numbers(40).map(function, batched=True, batch_size=10, output=tmp_path)
    monkeypatch.setenv("BAD", "none")
    assert len(numbers(40).map(function, batched=True, batch_size=10, output=tmp_path)) == 40
    assert capsys.readouterr().out.split() == ["0", "10", "20", "20", "30"]


def test_ranks_that_run_the_same_map_at_once_compute_it_once(tmp_path):
    script = """
        import os, time
        import arrowset

        function = lambda row: time.sleep(0.5) or {"x": os.urandom(4).hex()}
        print(arrowset.Dataset.from_dict({"id": [0]}).map(function, output="out")[0])
    """
    ranks = [start_script(tmp_path, script, name=f"rank{rank}.py") for rank in range(3)]
    assert len({rank.communicate()[0] for rank in ranks}) == 1
    assert [rank.returncode for rank in ranks] == [0, 0, 0]
    assert len(arrowset.history(tmp_path / "out")) == 1


EDITS = {
    "a function's name": ("def {0}(x): return x\nALL = [{0}]", "{m.__name__: 1 for m in ALL}"),
    "a docstring": ("class Prompt:\n    '{0}'", "{'x': Prompt.__doc__}"),
    "a dunder global": ("__version__ = '{0}'", "{'x': __version__}"),
    "a lookup through sys.modules": (
        "import sys\nvalue = '{0}'",
        "{'x': getattr(sys.modules[__name__], 'val' + 'eu'[::-1])}",
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_less_obvious_edits_recompute(tmp_path, edit):
    setup, result = EDITS[edit]
    run = "\nimport arrowset\nrows = arrowset.Dataset.from_dict({'id': [0]})\n"
    run += f"print(rows.map(lambda row: {result}, output='out')[0])"
    assert [word in run_script(tmp_path, setup.format(word) + run)[0] for word in ("old", "new")] == [True, True]


def test_workers_see_the_state_and_the_code_that_the_driver_has(tmp_path):
    source = "LIMIT = 9\nclass Options:\n    suffix = ''\n"
    source += "def cut(row):\n    return {'t': row['t'][:LIMIT] + Options.suffix}\n"
    (tmp_path / "helper.py").write_text(source)
    script = """
        import pathlib
        import arrowset, helper

        helper.LIMIT, helper.Options.suffix = 2, "!"
        path = pathlib.Path("helper.py")
        path.write_text(path.read_text().replace("+ Options", "+ 'edited' + Options"))
        print(arrowset.Dataset.from_dict({"t": ["abcdef"] * 2}).map(helper.cut, num_proc=2)["t"][:])
    """
    assert run_script(tmp_path, script)[0] == "['ab!', 'ab!']\n"


def test_calling_a_tokenizer_does_not_change_its_hash():
    import transformers

    ours, other = (transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer({"a": n})) for n in (0, 1))
    before = hash_value(ours)
    ours(["a"], truncation=True, max_length=8)
    assert hash_value(ours) == before != hash_value(other)
