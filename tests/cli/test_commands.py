import json
import subprocess
import sys

import pytest

import arrowset
from arrowset.cli import main
from tests.support import ids, numbers, shard_paths


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(line, code=0):
        capsys.readouterr()
        assert main(line.split()) == code
        out, err = capsys.readouterr()
        return err if code else json.loads(out) if "--json" in line else out

    monkeypatch.chdir(tmp_path)
    return run


def test_build_maps_on_workers_and_reuses(run, tmp_path):
    (tmp_path / "a.txt").write_text("one two\nthree\n")
    (tmp_path / "tokenize.py").write_text(
        "def count(batch):\n    return {'n': [len(t.split()) for t in batch['text']]}\n"
    )
    line = (
        "build *.txt -o out --map tokenize.py:count --batched --num-proc 2 --remove-columns text --source-column file"
    )
    assert run(line).startswith("out, version 1: 2 rows in 1 shard")
    assert run(line + " --json")["version"] == 1
    assert run("head out --json") == [{"file": "a.txt", "n": 2}, {"file": "a.txt", "n": 1}]


def test_info_and_head_are_readable_and_keep_control_characters_inert(run, tmp_path):
    (tmp_path / "a.CSV").write_text("id|text\n1|\x1b[2Jhi\n22|日本\n")
    run("build a.CSV -o out --option sep=|")
    assert run("info out").endswith(
        "column  feature\n------  ---------------\nid      Value('int64')\ntext    Value('string')\n"
    )
    assert run("head out") == "id  text\n--  ---------\n1   \\x1b[2Jhi\n22  日本\n"


def test_parts_concat_shuffle_and_export(run, tmp_path):
    for part in range(2):
        numbers(3, 3 * part).to_json(f"{part}.jsonl")
        run(f"build {part}.jsonl -o parts --part {part}")
    assert "lacks 1 of 3 parts: 2" in run("commit parts --expected 3", code=1)
    run("commit parts --expected 2")
    run("concat parts parts -o both")
    run("shuffle both --seed 1")
    run("export both -o out.tsv")
    assert ids(arrowset.load_dataset("csv", data_files="out.tsv", split="train")) == ids(
        numbers(6).repeat(2).shuffle(1)
    )


def test_upkeep(run):
    for _ in range(2):
        numbers(4).save_to_disk("data", num_shards=2)
    assert run("tag data kept --version 1") == "kept names version 1.\n"
    assert run("compact data --json")["splits"]["train"]["shards"] == 1
    assert run("vacuum data --older-than 0 --dry-run").startswith("Would remove 1 version and 3 files")
    assert run("vacuum data --json")["files"] == []
    run("vacuum data --older-than 0s")
    assert [(v["operation"], v["tags"], v["vacuumed"]) for v in run("history data --json")] == [
        ("overwrite", ["kept"], False),
        ("overwrite", [], True),
        ("compact", [], False),
    ]
    assert run("verify data --json") == {"files": 3}
    (shard := shard_paths(arrowset.load_from_disk("data"))[0]).unlink()
    assert shard.name in run("verify data", code=1)


def test_cache_is_shown_and_pruned_except_for_what_a_live_process_owns(run, tmp_path):
    (tmp_path / "a.txt").write_text("a\n")
    run("build a.txt -o out")
    live = numbers(9).shuffle(0).map(lambda row: {"x": 1})
    assert run("cache --prune --json")["parts"]["files"]["entries"] == 1
    parts = run("cache --prune --older-than 0 --json")["parts"]
    assert {name: part["entries"] for name, part in parts.items() if part["entries"]} == {"temporary": 1}
    assert (live[0]["x"], run("head out --json")) == (1, [{"text": "a"}])


@pytest.mark.parametrize(("line", "code"), [("info absent", 1), ("build absent.csv -o out", 1), ("info", 2)])
def test_errors_are_short_and_have_their_exit_code(tmp_path, line, code):
    done = subprocess.run(
        [sys.executable, "-m", "arrowset", *line.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, "error:" in done.stderr, "Traceback" in done.stderr) == (
        code,
        "",
        True,
        False,
    )
    assert code == 2 or done.stderr.count("\n") == 1
