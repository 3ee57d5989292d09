import csv
import datetime
import gzip
import io
import json

import duckdb
import polars
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arrowset
from arrowset import Dataset
from arrowset.exports.json_file import as_text
from tests.support import numbers, saved, shard_paths
from tests.support.strategies import tables


def test_duckdb_and_polars_query_a_view_and_feed_one():
    rows = Dataset.from_dict({"kind": ["a", "b", "a"], "n": [1, 2, 3]}).shuffle(0)
    totals = Dataset.from_arrow(duckdb.sql("select kind, sum(n)::int as total from rows group by kind order by kind"))
    assert totals[:] == {"kind": ["a", "b"], "total": [4, 2]}
    assert Dataset.from_arrow(polars.DataFrame(rows))[:] == rows[:] == rows.to_polars().to_dict(as_series=False)


def test_json_keeps_every_digit_and_spells_what_it_has_no_type_for():
    dataset = Dataset.from_dict({"x": [0.1 + 0.2], "b": [b"\0"], "t": [datetime.date(2026, 1, 2)], "s": ["é"]})
    assert dataset.to_json(buffer := io.BytesIO()) == len(buffer.getvalue())
    assert buffer.getvalue().decode() == '{"x":0.30000000000000004,"b":"AA==","t":"2026-01-02","s":"é"}\n'
    for count in (0, 3000):
        numbers(count).to_json(buffer := io.BytesIO(), lines=False)
        assert json.loads(buffer.getvalue()) == numbers(count).to_list()


def test_csv_keeps_formulas_from_running_and_writes_nested_values_as_json(tmp_path, capsys):
    texts = ["=1+1", "@SUM(A1)", "-2+3", "'=x", "-5", "@user hello", "- item"]
    dataset = Dataset.from_dict({"=name": texts, "list": [[1, None]] * 7})
    dataset.to_csv(path := tmp_path / "out.csv")
    cells = list(csv.reader(path.read_text().splitlines()))
    assert [row[0] for row in cells] == ["'=name", "'=1+1", "'@SUM(A1)", "'-2+3", "''=x", *texts[4:]]
    assert "5 cells" in capsys.readouterr().err
    assert arrowset.load_dataset("csv", data_files=path, split="train", features=dataset.features)[:] == dataset[:]
    dataset.to_csv(path, escape_formulas=False)
    assert [row[0] for row in csv.reader(path.read_text().splitlines())] == ["=name", *texts]


@pytest.mark.parametrize("kind", ["json", "csv", "parquet"])
def test_a_failed_export_leaves_the_old_file(tmp_path, kind):
    dataset = saved(tmp_path / "data", {"id": range(9)}, shards=3)
    shard_paths(dataset)[2].unlink()
    (tmp_path / "out").write_text("old")
    with pytest.raises(arrowset.CorruptDatasetError):
        getattr(dataset, f"to_{kind}")(tmp_path / "out")
    assert ((tmp_path / "out").read_text(), len(list(tmp_path.iterdir()))) == ("old", 2)


def test_the_repr_describes_and_the_html_preview_escapes():
    dataset = Dataset.from_dict({"<b>": ["<script>alert(1)</script>"] * 1234})
    assert (
        repr(dataset) == "Dataset({\n    num_rows: 1_234,\n    features: {\n        '<b>': Value('string'),\n    },\n})"
    )
    html = dataset._repr_html_()
    assert ("<script" in html, "<b>" in html, html.count("&lt;script&gt;")) == (False, False, 5)


@given(tables(), st.booleans())
def test_json_lines_are_what_python_would_write(table, force_ascii):
    Dataset.from_arrow(table).to_json(buffer := io.BytesIO(), force_ascii=force_ascii)
    options = {"ensure_ascii": force_ascii, "separators": (",", ":"), "default": as_text}
    assert buffer.getvalue().decode() == "".join(json.dumps(row, **options) + "\n" for row in table.to_pylist())


@pytest.mark.parametrize("ending", ["gz", "gzip", "zst"])
def test_a_parquet_name_may_tell_of_the_codec_inside(tmp_path, ending):
    arrowset.Dataset.from_dict({"id": [1, 2]}).to_parquet(path := tmp_path / f"rows.parquet.{ending}")
    assert path.read_bytes().startswith(b"PAR1")
    assert arrowset.load_dataset("parquet", data_files=path, split="train")[:] == {"id": [1, 2]}
    (wrapped := tmp_path / "wrapped.parquet.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert arrowset.load_dataset("parquet", data_files=wrapped, split="train")[:] == {"id": [1, 2]}
