import pytest

import arrowset


@pytest.fixture
def load(tmp_path):
    """Write text or bytes to a file, and load it."""

    def load(kind, content, name="input", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return arrowset.load_dataset(kind, data_files=tmp_path / name, split="train", **options)

    return load


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a few kilobytes behave like gigabytes: many blocks, pieces and tasks."""
    from arrowset.sources.lines import TextReader

    monkeypatch.setattr(TextReader.blocks, "__defaults__", (200, None))
    monkeypatch.setattr(TextReader.raw_blocks, "__defaults__", (200,))
    monkeypatch.setattr("arrowset.sources.reader.PIECE_BYTES", 1000)
    monkeypatch.setattr("arrowset.sources.file_job.PIECE_BYTES", 1000)
    monkeypatch.setattr("arrowset.sources.csv_cells.BATCH_BYTES", 600)
    monkeypatch.setattr("arrowset.sources.json_files._PYTHON_BYTES", 50)
