import datetime
import gc
from collections import UserDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import arrowset
from arrowset import ClassLabel, Dataset, List, Value
from tests.support import ids, numbers, saved, shard_paths


@pytest.fixture
def words():
    tokens = pa.array([[1], [2, 3], []], pa.list_(pa.int32()))
    return Dataset.from_dict({"id": np.int16([0, 1, 2]), "text": ["a", "b c", ""], "tokens": tokens})


def test_a_result_updates_the_row_and_a_rewritten_column_keeps_its_dtype(words):
    mapped = words.map(lambda row: {"n": len(row["text"]), "tokens": [*row["tokens"], 0]}, remove_columns="text")
    assert mapped[1] == {"id": 1, "tokens": [2, 3, 0], "n": 3}
    assert mapped.features == {"id": Value("int16"), "tokens": List(Value("int32")), "n": Value("int64")}
    assert words.map(lambda row: {"id": row["id"] * 10**6})["id"] == [0, 10**6, 2 * 10**6]
    assert repr(words.map(lambda row: {"id": float(row["id"])})["id"][:]) == "[0.0, 1.0, 2.0]"


def test_arguments_reach_the_function(words):
    def function(text, index, rank, suffix):
        return {"out": f"{text}{index}{rank}{suffix}"}

    options = {"input_columns": "text", "with_indices": True, "with_rank": True, "fn_kwargs": {"suffix": "!"}}
    assert words.map(function, **options)["out"] == ["a00!", "b c10!", "20!"]
    assert words.map(lambda _, rows: {"at": rows}, batched=True, batch_size=2, with_indices=True)["at"] == [0, 1, 2]


def test_batches_may_change_the_row_count(words):
    def split(batch):
        return {"word": [word for text in batch["text"] for word in text.split()] * 2}

    assert words.map(split, batched=True, remove_columns=words.column_names)["word"] == ["a", "b", "c"] * 2
    with pytest.raises(arrowset.ArgumentError, match="remove_columns"):
        words.map(split, batched=True)
    assert ids(numbers(7).map(lambda batch: batch, batched=True, batch_size=3, drop_last_batch=True)) == [*range(6)]
    assert ids(numbers(7).map(lambda batch: {"id": [sum(batch["id"])]}, batched=True, batch_size=None)) == [21]


@pytest.mark.parametrize("batched", [False, True])
def test_a_user_dict_works_and_none_changes_nothing(words, batched):
    def edit_and_return_nothing(row):
        row["tokens"].append([9] if batched else 9)

    assert words.map(lambda row: UserDict(copy=row["id"]), batched=batched)["copy"] == [0, 1, 2]
    assert words.map(edit_and_return_nothing, batched=batched)[:] == words[:]


@pytest.mark.parametrize("form", [None, "numpy"])
@pytest.mark.parametrize("batched", [False, True])
def test_edits_in_place_count_as_output(words, batched, form):
    def edit(row):
        for tokens in row["tokens"] if batched else [row["tokens"]]:
            if len(tokens) == 2:
                tokens[1] = -1
        row["copy"] = row.pop("text")
        return row

    mapped = words.with_format(form).map(edit, batched=batched).with_format()
    assert mapped[:] == {"id": [0, 1, 2], "tokens": [[1], [2, -1], []], "copy": ["a", "b c", ""]}


@pytest.mark.parametrize("options", [{}, {"num_proc": 2}, {"output": True}])
def test_a_column_that_only_some_rows_return_keeps_its_other_values(tmp_path, options):
    dataset = Dataset.from_dict({"id": range(3000), "text": ["old"] * 3000})
    options = {"output": tmp_path} if "output" in options else options
    mapped = dataset.map(lambda row: {"text": "new", "flag": True} if row["id"] == 2000 else {}, **options)
    assert mapped[:] == {
        "id": list(range(3000)),
        "text": ["old"] * 2000 + ["new"] + ["old"] * 999,
        "flag": [None] * 2000 + [True] + [None] * 999,
    }


def test_a_function_may_reuse_its_result_buffer():
    buffer = np.zeros(2)

    def function(row):
        buffer[:] = row["id"]
        return {"v": buffer}

    assert numbers(3).map(function)["v"] == [[0, 0], [1, 1], [2, 2]]
    assert numbers(4).map(function, batched=True, batch_size=2)["v"] == [0, 1, 2, 3]


@pytest.mark.parametrize("num_proc", [1, 2])
def test_types_widen_across_batches_and_workers(num_proc):
    late = numbers(5001).map(lambda row: {"x": "x" if row["id"] == 5000 else None}, num_proc=num_proc)
    assert (late.features["x"], late["x"][-2:]) == (Value("string"), [None, "x"])
    function = lambda batch: {"x": [1, 2] if batch["id"][0] == 0 else [0.5]}  # noqa: E731
    assert repr(numbers(3).map(function, batched=True, batch_size=2, num_proc=num_proc)["x"][:]) == "[1.0, 2.0, 0.5]"
    with pytest.raises(arrowset.SchemaError, match="Column 'x', row 4321"):
        numbers(5000).map(lambda row: {"x": "text" if row["id"] >= 4321 else 1}, num_proc=num_proc)


def test_schema_rows_and_fingerprint_are_the_same_on_1_2_and_8_workers():
    def function(row):
        return {"spans": [{"at": 1, "tag": "x"}] if row["id"] == 777 else [], "v": np.arange(row["id"] // 500)}

    first, *others = (numbers(1000).map(function, num_proc=count) for count in (1, 2, 8))
    assert first.features["spans"] == List({"at": Value("int64"), "tag": Value("string")})
    assert all(
        (other.features, other[:], other.fingerprint) == (first.features, first[:], first.fingerprint)
        for other in others
    )


def test_batches_fall_at_global_multiples_for_any_worker_count():
    def function(batch):
        return {"first": [batch["id"][0]], "size": [len(batch["id"])]}

    mapped = numbers(1003).map(function, batched=True, batch_size=10, remove_columns="id", num_proc=3)
    assert mapped[:] == {"first": list(range(0, 1003, 10)), "size": [10] * 100 + [3]}


def test_each_format_reaches_the_function(words):
    arrow = words.with_format("arrow").map(lambda t: t.append_column("n", pc.utf8_length(t["text"])), batched=True)
    assert arrow[:].to_pydict() == {**words[:], "n": [1, 3, 0]}
    assert words.with_format("numpy").map(lambda b: {"x": b["id"] * 2}, batched=True).features["x"] == Value("int16")
    assert words.with_format("torch").map(lambda row: {"x": row["tokens"].sum()})["x"][:].tolist() == [1, 5, 0]
    frames = words.with_format("pandas").map(lambda frame: frame[frame["id"] > 0][["text"]], batched=True)
    assert frames.to_dict() == {"text": ["b c", ""]}
    assert words.with_format("arrow").map(lambda t: {"id": pc.add(t["id"], 1)}).to_dict() == {
        **words[:],
        "id": [1, 2, 3],
    }


def test_features_declare_the_result_and_labels_survive():
    dataset = Dataset.from_dict({"label": [0, 1]}, {"label": ClassLabel(names=["a", "b"])})
    mapped = dataset.map(lambda row: {"label": 1 - row["label"], "x": 0.1}, features={"x": Value("float32")})
    assert mapped.features == {**dataset.features, "x": Value("float32")}
    assert dataset.map(lambda row: {"label": 7}).features == {"label": Value("int64")}


@pytest.mark.parametrize("options", [{}, {"batched": True}])
def test_adding_a_column_reads_what_it_touches_and_writes_only_that_column(tmp_path, options):
    small, large = saved(tmp_path / "small", {"id": range(100)}), saved(tmp_path / "large", {"text": ["x" * 999] * 100})
    both = arrowset.concatenate_datasets([small, large], axis=1)
    shard = shard_paths(large)[0]
    shard.rename(tmp_path / "away")
    mapped = both.map(lambda row: {"copy": row["id"]}, **options)
    filtered = both.filter(lambda row: np.array(row["id"]) < 5, **options)
    (tmp_path / "away").rename(shard)
    assert [pa.ipc.open_file(path).schema.names for path in shard_paths(mapped)] == [["id"], ["text"], ["copy"]]
    assert (shard_paths(filtered), ids(filtered)) == (shard_paths(both), [0, 1, 2, 3, 4])
    output = both.map(lambda row: {**row, "copy": row["id"]}, output=tmp_path / "out", **options)
    assert shard.stat().st_ino in [path.stat().st_ino for path in shard_paths(output)]


def test_filter_takes_any_kind_of_mask(words):
    assert ids(words.filter(lambda row: row["text"])) == [0, 1]
    assert ids(words.filter(lambda _, index: index == 2, with_indices=True, num_proc=2)) == [2]
    assert ids(
        words.with_format("arrow").filter(lambda t: pc.if_else(pc.equal(t["id"], 1), None, True), batched=True)
    ) == [0, 2]
    assert ids(words.with_format("arrow").filter(lambda t: pc.equal(t["id"], 1))) == [1]
    assert words.filter(lambda row: False).schema == words.schema
    with pytest.raises(arrowset.ArgumentTypeError, match="one boolean a row"):
        words.filter(lambda batch: True, batched=True)


def test_a_result_that_is_not_a_dict_is_refused(words):
    with pytest.raises(arrowset.ArgumentTypeError, match="dict or None, not str"):
        words.map(lambda row: row["text"])
    with pytest.raises(arrowset.ArgumentTypeError, match="one value a row"):
        words.map(lambda batch: {"n": 1}, batched=True)


@pytest.mark.parametrize("options", [{}, {"batched": True, "batch_size": 8}, {"num_proc": 2}, {"output": True}])
def test_skipping_counts_and_records_the_rows_at_fault(tmp_path, options, capsys):
    def function(row):
        return {"share": [1 // (id % 10) for id in row["id"]] if "batched" in options else 1 // (row["id"] % 10)}

    mapped = numbers(25).map(function, on_error="skip", **({"output": tmp_path} if "output" in options else options))
    kept = [row for row in range(25) if row % 10]
    assert mapped[:] == {"id": kept, "share": [1 // (row % 10) for row in kept]}
    assert mapped.skipped == [{"row": row, "error": "ZeroDivisionError"} for row in (0, 10, 20)]
    assert "skipped 3" in capsys.readouterr().err
    assert "output" not in options or arrowset.load_from_disk(tmp_path).num_skipped == 3


def test_damage_is_never_skipped(tmp_path):
    dataset = saved(tmp_path, {"id": range(4)})
    shard_paths(dataset)[0].unlink()
    with pytest.raises(arrowset.CorruptDatasetError):
        dataset.map(lambda row: {"x": row["id"]}, on_error="skip")


def test_a_collection_inside_the_function_looks_at_few_objects_and_still_frees_cycles():
    ballast, seen = [[] for _ in range(200_000)], []

    def function(row):
        cycle = []
        cycle.append(cycle)
        del cycle
        seen.append((gc.collect(), len(gc.get_objects())))

    numbers(20).map(function)
    assert all(freed >= 1 and examined < len(ballast) / 20 for freed, examined in seen)
    assert len(gc.get_objects()) > len(ballast)


@pytest.mark.parametrize("num_proc", [None, 3])
def test_a_generator_shares_out_its_lists(num_proc):
    def rows(files, repeat):
        yield from ({"file": file, "at": at} for file in files for at in range(repeat))

    dataset = Dataset.from_generator(rows, gen_kwargs={"files": list("abcde"), "repeat": 2}, num_proc=num_proc)
    assert dataset[:] == {"file": list("aabbccddee"), "at": [0, 1] * 5}


def test_an_edit_that_compares_equal_still_counts():
    zone = datetime.timezone(datetime.timedelta(hours=9))
    dataset = Dataset.from_dict({"x": [-0.0], "t": [datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)]})
    row = dataset.map(lambda row: {"x": abs(row["x"]), "t": row["t"].astimezone(zone)})[0]
    assert (repr(row["x"]), row["t"].hour) == ("0.0", 9)


def test_rows_never_vanish_by_accident():
    with pytest.raises(arrowset.ArgumentError, match="would vanish"):
        numbers(4).map(lambda batch: None, batched=True, remove_columns="id")
    with pytest.raises(arrowset.ArgumentError, match="on every row"):
        numbers(4).map(lambda row: {"x": row["typo"]}, on_error="skip")


@pytest.mark.parametrize("options", [{}, {"num_proc": 2}])
def test_a_long_run_of_empty_results_keeps_its_rows(options):
    mapped = numbers(3000).map(lambda row: {"x": 1} if row["id"] == 2500 else {}, remove_columns="id", **options)
    assert mapped[:] == {"x": [None] * 2500 + [1] + [None] * 499}
