import csv
import datetime
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

import arrowset
from arrowset import FileFormatError, Value

CLEAN = 'id,name,score\n1,"Ann, A.",1.5\n2,"two\nlines",\n3,"say ""hi""",-2\n'
ROWS = {"id": [1, 2, 3], "name": ["Ann, A.", "two\nlines", 'say "hi"'], "score": [1.5, None, -2.0]}


def rewritten(**dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(csv.reader(io.StringIO(CLEAN)))
    return out.getvalue()


VARIANTS = {
    "clean": CLEAN,
    "semicolons": rewritten(delimiter=";"),
    "tabs": rewritten(delimiter="\t"),
    "pipes": rewritten(delimiter="|"),
    "all quoted": rewritten(quoting=csv.QUOTE_ALL),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": rewritten(lineterminator="\r\n"),
    "no final newline": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("1.5\n", "1.5\n\n,,\n  \n") + "\n\n",
    "title": "Scores of 2026\n\n" + CLEAN,
    "padded title": "Scores of 2026,,\n,,\n" + CLEAN,
    "excel hint": "sep=;\n" + rewritten(delimiter=";"),
    "decimal commas": rewritten(delimiter=";").replace("1.5", "1,5"),
    "trailing separators": rewritten().replace("\r\n", ",\n"),
    "spaces": 'id, name, score\n1, "Ann, A.", 1.5\n2, "two\nlines",\n3, "say ""hi""", -2\n',
    "joined files": CLEAN.replace("1.5\n", "1.5\nid,name,score\n"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_files_as_people_save_them_read_as_the_clean_one(load, variant):
    assert load("csv", VARIANTS[variant])[:] == ROWS


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["null", "nan", "NA", "word"], None),
        (["NA", "NA"], None),
        (["00731", "12"], None),
        (["0x1F", "2"], None),
        (["+4915112345678", "5"], None),
        (["12345678901234567890123", "1"], None),
        (["9007199254740993", "0.5"], None),
        (["12e345", "1"], None),
        (["2026-01-02", "01/02/2026"], None),
        (["1", "true"], None),
        (["1", "NA", "", " 3 "], [1, None, None, 3]),
        (["0", "-0.5", "1e3", "+2.5", "inf"], [0.0, -0.5, 1000.0, 2.5, float("inf")]),
        (["9007199254740993", "N/A"], [2**53 + 1, None]),
        (["TRUE", "false", ""], [True, False, None]),
    ],
)
def test_cells_become_numbers_only_where_nothing_is_lost(load, cells, values):
    dataset = load("csv", "row,x\n" + "".join(f"{row},{cell}\n" for row, cell in enumerate(cells)))
    assert repr(dataset["x"][:]) == repr(values or cells)


def test_na_values_decides_otherwise(load):
    assert load("csv", "a,b\nNA,-\nx,2\n", na_values=["NA", "-"])[:] == {"a": [None, "x"], "b": [None, 2]}
    assert load("csv", "a,b\nNA,NA\nx,2\n", na_values={"a": ["x"]}, keep_default_na=False)[:] == {
        "a": ["NA", None],
        "b": ["NA", "2"],
    }


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("1", "0.5", [1.0, 0.5]),
        ("1.50", "word", ["1.50", "word"]),
        ("NA", "word", ["NA", "word"]),
        ("NA", "7", [None, 7]),
    ],
)
@pytest.mark.usefixtures("small_blocks")
def test_a_type_that_changes_late_or_between_files_is_widened_or_kept_as_text(load, tmp_path, early, late, expected):
    first, second = "k,x\n" + f"a,{early}\n" * 500, f"a,{late}\n"
    (tmp_path / "1.csv").write_text(first)
    (tmp_path / "2.csv").write_text(f"x,k\n{late},a\n")
    for dataset in (
        load("csv", first + second),
        arrowset.load_dataset("csv", data_files=tmp_path / "*.csv", split="train"),
    ):
        assert repr(dataset[[0, 500]]["x"]) == repr(expected)


@pytest.mark.parametrize(
    ("content", "cause", "options", "rows"),
    [
        ('a,b\nx,"1,234"\n', "decimal=','", {"thousands": ","}, {"a": ["x"], "b": [1234]}),
        ("a;b\nx;1,234\n", "thousands=','", {"decimal": ","}, {"a": ["x"], "b": [1.234]}),
        ("a,b\né,1\n".encode("cp1252"), "line 2: .*encoding=", {"encoding": "cp1252"}, {"a": ["é"], "b": [1]}),
        ("a,b\né,1\n".encode("utf-16"), "encoding=", {"encoding": "utf-16"}, {"a": ["é"], "b": [1]}),
        ("Title\na,b\nx,y\nz,w\n", "skiprows=1", {"skiprows": 1}, {"a": ["x", "z"], "b": ["y", "w"]}),
        ("x,1\ny,2\n", "column_names=", {"column_names": ["a", "b"]}, {"a": ["x", "y"], "b": [1, 2]}),
        ('a\tb\n"Hi" there\t1\n', "line 2: .*quoting=3", {"quoting": 3}, {"a": ['"Hi" there'], "b": [1]}),
        ('a\tb\n"open\t1\nnext\t2\n', "line 2: .*not closed", {"quoting": 3}, {"a": ['"open', "next"], "b": [1, 2]}),
        ("a,b\nx,1\ny,2,3\nz,4\n", "line 3: it has 3 cells", {"on_error": "skip"}, {"a": ["x", "z"], "b": [1, 4]}),
    ],
)
def test_what_is_ambiguous_or_broken_names_its_cause_and_the_option_that_settles_it(
    load, content, cause, options, rows
):
    with pytest.raises(FileFormatError, match=f"input.*{cause}"):
        load("csv", content)
    assert load("csv", content, **options)[:] == rows


def test_declared_types_and_date_formats(load):
    features = {"day": Value("date32"), "zip": Value("string"), "y": arrowset.ClassLabel(names=["a", "b"])}
    content = "day,zip,y\n01/02/2026,12345,b\n"
    with pytest.raises(FileFormatError, match="date_format="):
        load("csv", content, features=features)
    assert load("csv", content, features=features, date_format="%d/%m/%Y")[0] == {
        "day": datetime.date(2026, 2, 1),
        "zip": "12345",
        "y": 1,
    }


def test_odd_headers_and_quotes_inside_a_cell(load):
    assert load("csv", ',a,a\n0,5" disk,y\n')[0] == {"Unnamed: 0": 0, "a": '5" disk', "a.1": "y"}
    assert load("csv", "a,b\n").column_names == ["a", "b"]
    assert load("csv", "text\nhello world\n")[:] == {"text": ["hello world"]}
    assert load("csv", "# note\na,b,c\n1,2,3\n", comment="#", usecols=["c"])[:] == {"c": [3]}
    assert len(load("csv", "")) == 0


@pytest.mark.usefixtures("small_blocks")
def test_a_broken_line_far_into_a_file_has_the_right_number(load):
    with pytest.raises(FileFormatError, match="line 1002:"):
        load("csv", "a,b\n" + '1,"two\nlines"\n' * 500 + "short\n")


@given(st.lists(st.none() | st.text("ab ,;\"\n\r\t=+('é", max_size=6), min_size=1, max_size=20))
def test_any_text_survives_to_csv_and_back(tmp_path_factory, texts):
    dataset = arrowset.Dataset.from_dict({"id": range(len(texts) + 1), "text": ["word", *texts]})
    dataset.to_csv(path := tmp_path_factory.mktemp("csv") / "out.csv")
    assert arrowset.load_dataset("csv", data_files=path, split="train")[:] == dataset[:]


def test_a_decimal_comma_elsewhere_never_turns_a_point_into_thousands(load):
    for content in ("a;b\n1.250;3,5\n", "a;b\n0.5;1,2\n"):
        with pytest.raises(FileFormatError, match="decimal="):
            load("csv", content)
    assert load("csv", "a;b\n1.250,5;3,5\n")[0] == {"a": 1250.5, "b": 3.5}


def test_numbers_that_stay_text_are_explained_and_comments_stay_out_of_quotes(load, capsys):
    assert load("csv", "n,x\n1,a\n2,b\n3,c\nTotal,d\n")["n"] == ["1", "2", "3", "Total"]
    assert "'n' is kept as text, because of the cell 'Total'" in capsys.readouterr().err
    assert load("csv", 'n,x\n# note\n1,"a\n# heading"\n', comment="#")[:] == {"n": [1], "x": ["a\n# heading"]}


@pytest.mark.parametrize(
    "option", [{"keep_default_na": "False"}, {"column_names": "p,q"}, {"skiprows": [1]}, {"header": [0, 1]}]
)
def test_an_option_of_the_wrong_type_is_refused(load, option):
    with pytest.raises(arrowset.ArgumentTypeError, match=next(iter(option))):
        load("csv", "a,b\n1,2\n", **option)


@pytest.mark.parametrize(
    ("head", "filler", "tail", "options", "first", "middle"),
    [
        ("a,b,\n1,y,7\n", "1,x,\n", "", {"usecols": [2]}, [7], [None]),
        ("a,b\n", 'x,""\n', "  \ny,\n", {}, ["x", ""], ["x", ""]),
        ("a,b\n", 'x,""\n', "1,2,3\n", {"on_error": "skip"}, ["x", ""], ["x", ""]),
        ("a,b\n", ",y\n", "x,y\n", {"keep_default_na": False}, ["", "y"], ["", "y"]),
        ("a,b\n", ",y\n", "5,y\n", {"keep_default_na": False}, [None, "y"], [None, "y"]),
        ("a;b\n1,5;y\n", "2.000;y\n", "", {}, [1.5, "y"], [2000.0, "y"]),
        ("a,b\nword,y\n", '"1,5",y\n', "", {}, ["word", "y"], ["1,5", "y"]),
    ],
)
@pytest.mark.parametrize("count", [3, 600])
@pytest.mark.usefixtures("small_blocks")
def test_rows_do_not_depend_on_where_batches_end(load, head, filler, tail, options, first, middle, count):
    rows = [list(row.values()) for row in load("csv", head + filler * count + tail, **options)]
    assert rows[0] == first
    assert rows[1:count] == [middle] * (count - 1)


@given(st.lists(st.tuples(*[st.none() | st.text('a ,"\n', max_size=3)] * 2).filter(lambda row: row != (None, None))))
def test_both_parsers_tell_empty_strings_from_nulls(tmp_path_factory, pairs):
    dataset = arrowset.Dataset.from_list([{"q": q, "r": r} for q, r in [("word", "word"), *pairs]])
    dataset.to_csv(path := tmp_path_factory.mktemp("csv") / "out.csv")
    for options in ({}, {"comment": "#"}):
        assert arrowset.load_dataset("csv", data_files=path, split="train", header=0, **options)[:] == dataset[:]


def test_rows_that_look_like_filler_can_be_kept(load):
    assert load("csv", '"n","x"\n"1","a"\n"",""\n')[:] == {"n": [1], "x": ["a"]}
    assert load("csv", "yes,no\nyes,no\n,\n", skip_blank_lines=False)[:] == {"yes": ["yes", None], "no": ["no", None]}
