"""The manual's code runs, its links lead somewhere, and it names everything that is public."""

import re
import shlex
import subprocess
import sys

import datasets
import pytest

import arrowset
from arrowset.cli import main
from tests.support import ROOT, run_script

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language):
    """Blocks marked `py` need a cluster or a bucket, and are not run."""
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.S)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    rows = arrowset.Dataset.from_dict(
        {"text": [f"Row {row}. " * (1 + row % 9) for row in range(100)], "label": [0, 1] * 50}
    )
    rows.to_json(tmp_path / "corpus/0.jsonl.gz")
    for name in ("train", "test"):
        rows.to_csv(tmp_path / f"{name}.csv")
    datasets.Dataset.from_dict(rows[:]).save_to_disk(tmp_path / "saved-by-datasets")
    (tmp_path / "prepare.py").write_text("def tokenize(batch):\n    return {'n': list(map(len, batch['text']))}\n")
    monkeypatch.chdir(tmp_path)
    return rows


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples_run(workspace, tmp_path, page):
    source = "\n".join(blocks(page, "python"))
    if 'output="data/tokens"' not in source:
        workspace.map(lambda row: {"input_ids": list(row["text"].encode())}).save_to_disk("data/tokens")
    assert run_script(tmp_path, source + "\nprint('done')")[0].endswith("done\n")


def test_commands_run(workspace):
    lines = blocks("command-line.md", "sh")[0].splitlines()
    assert [main(shlex.split(line)[1:]) for line in lines] == [0] * len(lines)


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("standard_library.py", "tokens went through the loader"),
        ("language_model.py --steps 4", "the same loss at every step"),
    ],
)
def test_the_examples_that_need_no_download_run(command, ending):
    assert ending in subprocess.check_output(
        [sys.executable, *command.split()], cwd=ROOT / "scripts/examples", text=True
    )


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        assert not anchor or re.search(rf"^#+ {anchor.replace('-', '.')}$", path.read_text(), re.I | re.M), anchor


def test_the_reference_names_everything_public():
    names = {*arrowset.__all__, *(name for name in vars(arrowset.Dataset) if not name.startswith("_"))}
    assert names <= set(re.findall(r"\w+", PAGES["api.md"].read_text()))


def test_common_calls_import_nothing_heavy(tmp_path):
    script = """
        import sys
        import arrowset

        rows = arrowset.Dataset.from_dict({"id": [1, None], "text": ["a", "é"], "tokens": [[1], []]})
        rows.map(lambda row: {"n": 0.5}).save_to_disk("data")
        loaded = arrowset.load_from_disk("data").shuffle(0)
        loaded[0], loaded[[1, 0]], list(loaded), list(arrowset.Loader(loaded, 2))
        print(sorted({"pandas", "torch", "fsspec", "tqdm", "loky", "PIL", "datasets", "h5py"} & set(sys.modules)))
    """
    assert run_script(tmp_path, script)[0] == "[]\n"
