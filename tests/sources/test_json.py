import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import arrowset
from arrowset import FileFormatError, Json, List, Value

ROWS = [{"id": row, "text": f"é\u2028{row}", "tags": [row] * row} for row in range(40)]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
VARIANTS = {
    "lines": LINES,
    "crlf and a mark": "\ufeff" + LINES.replace("\n", "\r\n"),
    "blank lines": "\n" + LINES.replace("\n", "\n \n").rstrip(),
    "array": json.dumps(ROWS),
    "indented array": "\ufeff\n" + json.dumps(ROWS, indent=2),
    "indented objects": "\n".join(json.dumps(row, indent=1) for row in ROWS),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("small", [False, True])
def test_every_layout_gives_the_same_rows(load, request, variant, small):
    if small:
        request.getfixturevalue("small_blocks")
    assert load("json", VARIANTS[variant]).to_list() == ROWS


def test_field_names_the_rows(load):
    content = json.dumps({"version": 1, "other": [[1]], "data": ROWS, "columns": {"a": [1, 2]}})
    assert load("json", content, field="data").to_list() == ROWS
    assert load("json", content, field="columns")[:] == {"a": [1, 2]}
    with pytest.raises(FileFormatError, match="no field 'dta'"):
        load("json", content, field="dta")


@pytest.mark.parametrize(
    "values",
    [
        ["2026-01-02", "2026-01-02T03:04:05Z"],
        [{"when": ["2026-01-02"]}],
        [2**63, 1],
        [2**53 + 1, None],
        [[None, 7], [None]],
        [{"a": 1}, {"a": None}, None],
        [{"a": 1}, {"b": 2}, {}],
        [{"n": 10**30}],
        [0.1, 1e300, 5e-324],
    ],
)
def test_no_value_changes(load, values):
    assert repr(load("json", "".join(json.dumps({"x": value}) + "\n" for value in values))["x"][:]) == repr(values)


leaves = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.sampled_from(["", "a", "2026-01-02"])
)
nested = st.recursive(
    leaves, lambda v: st.lists(v, max_size=3) | st.dictionaries(st.sampled_from("ab"), v, max_size=2), max_leaves=5
)


@given(st.lists(nested, min_size=1, max_size=4))
def test_any_objects_come_back_as_written(tmp_path_factory, values):
    rows, path = [{"x": {"v": value}} for value in values], tmp_path_factory.mktemp("json") / "rows.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    assert arrowset.load_dataset("json", data_files=path, split="train").to_list() == rows


def test_chat_rows_come_back_as_written_and_to_json_round_trips(tmp_path):
    def call(**arguments):
        return {"role": "assistant", "content": None, "tool_calls": [{"name": "f", "arguments": arguments}]}

    files = [
        [{"role": "user", "content": "hi"}],
        [call(city="Oslo"), call(n=1, unit=None)],
        [{"role": "user", "content": [{"a": 1}]}],
    ]
    rows = [{"messages": [message]} for messages in files for message in messages]
    for number, messages in enumerate(files):
        (tmp_path / f"{number}.jsonl").write_text(
            "\n".join(json.dumps({"messages": [message]}) for message in messages)
        )
    dataset = arrowset.load_dataset("json", data_files=tmp_path / "*.jsonl", split="train")
    assert (dataset.features, dataset.to_list(), dataset[1]) == ({"messages": List(Json())}, rows, rows[1])
    dataset.to_json(tmp_path / "out.json")
    assert list(map(json.loads, (tmp_path / "out.json").read_text().splitlines())) == rows


@pytest.mark.usefixtures("small_blocks")
def test_a_broken_line_is_named_or_skipped_counted_and_listed(load):
    lines = [json.dumps({"id": row}).encode() for row in range(500)]
    lines[0], lines[321], lines[400], lines[450] = b"{oops", b'{"id": 3', b"[1]", b'{"id": "\xff"}'
    with pytest.raises(FileFormatError, match="input, line 321: it is not valid JSON"):
        load("json", b"\n".join(lines[1:390]))
    dataset = load("json", b"\n".join(lines), on_error="skip")
    assert dataset["id"] == [row for row in range(500) if row not in (0, 321, 400, 450)]
    assert sorted((entry["file"], entry["line"]) for entry in dataset.skipped) == [
        ("input", n) for n in (1, 322, 401, 451)
    ]


def test_a_broken_document_names_its_line(load):
    with pytest.raises(FileFormatError, match="line 3"):
        load("json", '[\n{"a": 1},\n{"a": }\n]')
    with pytest.raises(FileFormatError, match="end of the file"):
        load("json", '[{"a": 1}')


def test_types_that_clash_name_the_column_and_the_file_and_json_settles_it(load):
    with pytest.raises(arrowset.SchemaError, match=r"'x', row 1: .*input"):
        load("json", '{"x": 1}\n{"x": "a"}\n')
    assert load("json", '{"x": 1}\n{"x": "a"}\n', features={"x": Json()})["x"] == [1, "a"]
    assert load("json", '{"x": 1, "y": 2}\n', features={"y": Value("int8")}).features["y"] == Value("int8")


def test_a_very_long_line_is_read_and_one_past_the_limit_is_refused(load, monkeypatch):
    content = '{"text": "a"}\n' + json.dumps({"text": "x" * 40_000_000})
    assert len(load("json", content)[1]["text"]) == 40_000_000
    monkeypatch.setattr("arrowset.sources.lines.LONGEST_LINE", 2**20)
    with pytest.raises(FileFormatError, match="longer than the limit"):
        load("json", content, name="other")


@pytest.mark.parametrize("depth", [60, 1500, 200_000])
@pytest.mark.parametrize("layout", ['{{"x": {}}}', '[{{"x": {}}}]'])
def test_deep_nesting_is_refused(load, depth, layout):
    with pytest.raises(arrowset.ArrowsetError, match="nested more than 48"):
        load("json", layout.format("[" * depth + "]" * depth))
