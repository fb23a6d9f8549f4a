"""Delimited text and JSON Lines, as people and programs save them."""

import contextlib
import csv
import gzip
import io
import json

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import vqkit
from helpers import blobs

pytest.importorskip("pyarrow")
lines = pytest.importorskip("vqkit.vectors.formats.lines")
pytestmark = pytest.mark.filterwarnings("ignore::vqkit.ColumnWarning")
ROWS = blobs(500, 12).astype(float).round(4)


def opened(folder, text, name="a.csv", **options):
    (folder / name).write_bytes(text.encode())
    return vqkit.open_vectors(folder / name, **options)


def joined(row, separator):
    return separator.join(map(str, row))


SAVED_AS = {
    "clean": "a,b,Label\n1.5,2,x\n3,4.25,y\n",
    "marked and CRLF": "\ufeffa,b,Label\r\n1.5,2,x\r\n3,4.25,y\r\n",
    "semicolons and decimal commas": "a;b;Label\n1,5;2;x\n3;4,25;y\n",
    "quoted decimal commas": 'a,b,Label\n"1,5",2,x\n3,"4,25",y\n',
    "a separator line": "sep=;\na;b;Label\n1.5;2;x\n3;4.25;y\n",
    "a title": "Survey of 2024,,\n\n,,\na,b,Label\n1.5,2,x\n3,4.25,y",
    "a title without cells": "Lengths, in cm\na,b,Label\n1.5,2,x\n3,4.25,y\n",
    "empty rows and columns": "a,b,Label,,\n\n1.5,2,x,,\n,,,,\n  \n3,4.25,y,,\n,,,,\n",
    "spaces and quotes": '"a", b , LABEL\n 1.5 ,"2", x\n3, 4.25,"y"\n',
    "pandas's index": ",a,b,label\n0,1.5,2,x\n1,3,4.25,y\n",
    "years as names": "label,2020,2021\nx,1.5,2\ny,3,4.25\n",
    "a line of units": "a,b,label\ncm,cm,\n1.5,2,x\n3,4.25,y\n",
    "lists in a column": 'label,embedding\nx,"[1.5, 2]"\ny,"[3.0, 4.25e0]"\n',
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_csv_as_people_save_it(tmp_path, form):
    (tmp_path / "a.csv").write_bytes(SAVED_AS[form].encode())
    vectors = vqkit.open_vectors(tmp_path / "a.csv")
    assert (vectors[:].tolist(), vectors.column("label").tolist()) == (
        [[1.5, 2], [3, 4.25]],
        ["x", "y"],
    )


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("a,b\n1,2\n3,oops\n5,6\n", "line 3.*column 'b'.*oops"),
        ("a,b\n1,oops\n3,4\n5,6\n", "line 2.*column 'b'.*oops"),
        ("a,b\n1,2\n3,\n5,6\n", "row 1 has no value in the column 'b'"),
        ("a,b\n,2\n3,4\n5,6\n", "row 0 has no value in the column 'a'"),
        (",2.5\n3.5,4.5\n5.5,6.5\n", "row 0 has no value"),
        ("a,b\n1,2\n3,4,5\n5,6\n", "line 3.*Expected 2 columns, got 3"),
        ("a;b\n1,234;2\n3,500;4\n", "decimals or thousands"),
        ("1.5,2.5,0\n3.5,4.5,1\n", "column '3', like ids or labels.*1-2"),
        ("a,b,c\n1.0,NA,NA\n2.0,3.0,4.0\n5.0,6.5,7.0\n", "line 2.*NA"),
        ("a,b\n" + "1.5,\n" * 250 + "1.5,2\n", "empty in the first rows only"),
        ("a,b\n", "no rows"),
        ("x\n1,5\n2,5\n", "decimals or part two columns"),
        ("0.5,1.5\n" + "0.5,1.5,2.5\n" * 3, "line 1.*Expected 3 columns"),
        ("a,b\nNA,NA\n" + "0.5,1.5\n" * 3, "line 2.*NA"),
        ("gr\xf6\xdfe,b\n1,2\n", "UTF-8"),
    ],
)
def test_a_csv_that_is_bad_or_ambiguous_names_the_cause(tmp_path, text, fault):
    (tmp_path / "a.csv").write_bytes(text.encode("latin-1"))
    with pytest.raises(vqkit.InputError, match=fault):
        vqkit.open_vectors(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "text", ["x,y\n0,1\n2.5,3.5\n", "x,y,sick\n0,1,no\n2.5,3.5,yes\n", "0.0,1.0\n2.5,3.5\n"]
)
def test_a_first_row_of_data_is_not_taken_for_a_header(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert vqkit.open_vectors(tmp_path / "a.csv")[:].tolist() == [[0, 1], [2.5, 3.5]]


@pytest.mark.parametrize("separator", "\t ,")
@pytest.mark.parametrize("quotes", [(3, 304), (3, 9), (250, 400), (0,)])
def test_a_word_that_is_a_quote_swallows_no_rows(tmp_path, separator, quotes):
    words = ['"' if number in quotes else f"w{number}" for number in range(500)]
    text = "".join(
        f"{w}{separator}{joined(r, separator)}\n" for w, r in zip(words, ROWS, strict=True)
    )
    vectors = opened(tmp_path, text + "  \n")
    assert np.array_equal(vectors[:], ROWS)
    assert vectors.column("1").tolist() == words


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("has_words", [False, True])
def test_a_first_line_of_counts_is_no_row(tmp_path, dim, has_words):
    rows = [f"{n * 3} " * has_words + joined(row[:dim], " ") for n, row in enumerate(ROWS)]
    vectors = opened(tmp_path, "\n".join([f"500 {dim}", *rows]), "a.txt")
    assert np.array_equal(vectors[:], ROWS[:, :dim])


def test_counts_are_checked(tmp_path):
    assert opened(tmp_path, "500 2\n0.5 1.5\n2.5 3.5\n", "a.txt").shape == (3, 2)
    with pytest.raises(vqkit.InputError, match="2 rows, but its first line says 500"):
        opened(tmp_path, "500 2\na 0.5 1.5\nb 2.5 3.5\n", "a.vec")
    with pytest.raises(vqkit.InputError, match="could be a row"):
        opened(tmp_path, "2 2\n5 1\n3 4\n", "a.txt")


@pytest.mark.parametrize("dim", [2, 3, 12])
@pytest.mark.parametrize(
    "form", ["{n};{bars}", "{n}\t{commas}", "w{n}\t{spaces}", "{n},{spaces}", "[{commas}]"]
)
def test_a_vector_with_a_separator_of_its_own_is_whole(tmp_path, form, dim):
    marks = {"bars": "|", "commas": ",", "spaces": " "}
    text = "\n".join(
        form.format(n=7 * n, **{name: joined(row[:dim], mark) for name, mark in marks.items()})
        for n, row in enumerate(ROWS)
    )
    assert np.array_equal(opened(tmp_path, text)[:], ROWS[:, :dim])


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize(
    ("names", "cells"), [("date", "1 May 2024"), ("", "w,1 May 2024"), ("name", "Apollo 13")]
)
def test_text_that_ends_in_a_number_starts_no_vector(tmp_path, separator, names, cells):
    text = [f"{names},a,b,c"] * bool(names) + [f"{cells},{joined(r[:3], ',')}" for r in ROWS]
    assert np.array_equal(opened(tmp_path, "\n".join(text).replace(",", separator))[:], ROWS[:, :3])


def test_vectors_that_numpy_printed_on_many_lines(tmp_path):
    rows = blobs(30, 768).round(3)
    text = "".join(f'"{row}",{n}\n' for n, row in enumerate(rows))
    assert np.allclose(opened(tmp_path, "embedding,n\n" + text)[:], rows)


def test_a_scale_beside_a_name_is_a_header_and_tabs_may_align(tmp_path):
    rows = [joined(row[:4], "\t") for row in ROWS]
    spectra = ["sample\t400.5\t401\t401.5\t402", *(f"s\t{row}" for row in rows)]
    rows[300] = rows[300].replace("\t", "\t\t", 1)
    for text in (spectra, rows):
        assert np.array_equal(opened(tmp_path, "\n".join(text))[:], ROWS[:, :4])


def test_a_row_of_totals_is_refused(tmp_path):
    rows = [f"w,{joined(row, ',')}" for row in [*ROWS[:, :2], ROWS[:, :2].sum(axis=0).round(4)]]
    for text in (rows, ["name,a,b", *rows]):
        with pytest.raises(vqkit.InputError, match="row of totals"):
            opened(tmp_path, "\n".join(text))


@pytest.mark.parametrize("form", ["w,[{}]", "w={}", "{},1:0.25"])
def test_values_that_are_stuck_to_other_text_are_not_dropped(tmp_path, form):
    with pytest.raises(vqkit.InputError, match="can't read as one vector"):
        opened(tmp_path, "\n".join(form.format(joined(row, ",")) for row in ROWS))


@pytest.mark.parametrize("rows", [ROWS, (ROWS * 10).astype(int)])
@pytest.mark.parametrize(("names", "cells"), [("file,start_time,", "a.wav,0.5,"), ("", "")])
def test_numbers_among_the_names_are_a_header(tmp_path, rows, names, cells):
    text = [names + joined(range(12), ","), *(cells + joined(row, ",") for row in rows)]
    assert np.array_equal(opened(tmp_path, "\n".join(text))[:], rows)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fmt": "%10.4f"},
        {"header": "a b c", "delimiter": " "},
        {"header": "a,b,c", "delimiter": ", "},
        {"header": "made by the id model\nin 2024", "newline": "\r\n"},
    ],
)
def test_what_savetxt_writes(tmp_path, options):
    np.savetxt(tmp_path / "a.txt", ROWS[:, :3], **options)
    assert np.array_equal(vqkit.open_vectors(tmp_path / "a.txt")[:], ROWS[:, :3])


@pytest.mark.parametrize(
    ("name", "good", "bad", "fault"),
    [
        ("a.csv", "0.5,1.5", "0.5,x", "line 3003: in the column '2', 'x' isn't a number"),
        ("a.txt", "w  0.5 1.5", "w 0.5", "line 3003: Expected 3 columns"),
        ("a.csv", '"a,b",0.5,1.5', '"a,b",0.5,x', "line 3003.*'x'"),
        ("a.tsv", "w\t[0.5, 1.5]", "w\t[0.5, x]", "row 3001: column 1 is 'x'"),
        ("a.jsonl", '{"v": [0.5, 1]}', '{"v": [0.5, 1]', "line 3003"),
        ("a.jsonl", '{"v": [0.5, 1]}', '{"v": "x"}', "row 3001"),
        ("a.jsonl", '{"v": [0.5, 1]}', '{"w": 1}', "row 3001 has no vector"),
        ("a.jsonl", '{"v": [0.5, 1]}', '{"v": [1]}', "row 3001 has 1 values"),
    ],
)
def test_a_fault_in_a_late_chunk_names_its_place(tmp_path, monkeypatch, name, good, bad, fault):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 1)
    with pytest.raises(vqkit.InputError, match=fault):
        opened(tmp_path, "\n".join([*[good] * 3000, "  ", good, bad, good]), name)


def test_a_cut_archive_and_an_endless_line_are_refused(tmp_path, monkeypatch):
    packed = gzip.compress("\n".join(joined(row, " ") for row in ROWS).encode())
    (tmp_path / "a.txt.gz").write_bytes(packed[:-100])
    with pytest.raises(vqkit.InputError, match="truncated"):
        vqkit.open_vectors(tmp_path / "a.txt.gz")
    monkeypatch.setattr(lines, "LONGEST_LINE", 50_000)
    with pytest.raises(vqkit.InputError, match="a line of over 50,000 bytes"):
        opened(tmp_path, "0.5 " * 50_000, "a.txt")


@pytest.mark.parametrize("first", [2**60, 2**63])
def test_json_fields_beside_the_vectors(tmp_path, first):
    records = [{"id": first + n, "w": n / 2 if n > 300 else 1, "v": [1, 2]} for n in range(400)]
    vectors = opened(tmp_path, "\n".join(map(json.dumps, records)), "a.jsonl")
    for name in ("id", "w"):
        assert vectors.column(name).tolist() == [record[name] for record in records]


DECIMALS = st.floats(-1e6, 1e6, allow_subnormal=False).filter(lambda value: value % 1)
TABLES = st.integers(2, 6).flatmap(
    lambda dim: st.lists(st.lists(DECIMALS, min_size=dim, max_size=dim), min_size=2, max_size=9)
)
WORDS = st.text("ab \"',;\t\né#|", max_size=6).map("x{}z".format)


@settings(max_examples=120)
@given(
    rows=TABLES,
    words=st.lists(WORDS, min_size=9, max_size=9),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    end=st.sampled_from(["\n", "\r\n"]),
    copies=st.sampled_from([1, 1, 300]),
)
def test_what_pythons_csv_writes_is_read_back(
    tmp_path, rows, words, delimiter, quoting, end, copies
):
    rows, words, text = rows * copies, words[: len(rows)] * copies, io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=end)
    writer.writerow(["word", *"abcdef"[: len(rows[0])]])
    writer.writerows([word, *row] for word, row in zip(words, rows, strict=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "CHUNK_BYTES", 1)
        vectors = opened(tmp_path, text.getvalue())
        assert (vectors[:].tolist(), vectors.column("word").tolist()) == (rows, words)


@given(rows=TABLES, words=st.lists(st.text(max_size=5), min_size=9, max_size=9))
def test_what_pythons_json_writes_is_read_back(tmp_path, rows, words):
    words = words[: len(rows)]
    records = [{"word": word, "v": row} for word, row in zip(words, rows, strict=True)]
    text = "\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    vectors = opened(tmp_path, text, "a.jsonl", key="v")
    assert (vectors[:].tolist(), vectors.column("word").tolist()) == (rows, words)


PIECES = [*',;\t |"[]{}:#\n\n\r\0²', "1", "2", "0.5", "1e9", "nan", "id", "a", '"v"', "True"]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
@settings(max_examples=200)
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=25), is_late=st.booleans())
def test_any_text_gives_rows_or_an_input_error(tmp_path, name, pieces, is_late):
    start = ("id,a,b\n" + "x,0.5,1.5\n" * 3 if name == "a.csv" else '{"v":[1]}\n') * is_late
    with contextlib.suppress(vqkit.InputError):
        vectors = opened(tmp_path, start + "".join(pieces), name)
        assert vectors[:].shape == vectors.shape
        assert len(vectors.column("1")) == len(vectors)


@pytest.mark.parametrize("word", ["", "sample,"])
@pytest.mark.parametrize(
    "names",
    [
        np.geomspace(9, 0.1, 12).round(2),
        [400.5, 433.1, 520.7],
        [1990, 2000, 2005, 2020],
        [7157, 672, 1956, 348],
        [0, 1, 2, 4, 5],
    ],
)
def test_numbers_that_could_name_the_columns_are_refused(tmp_path, word, names):
    text = "\n".join(word + joined(row[: len(names)], ",") for row in [names, *ROWS])
    with pytest.raises(vqkit.InputError, match="line 1 is unlike the rows below it"):
        opened(tmp_path, text)


@pytest.mark.parametrize(
    "rows",
    [
        np.r_[np.zeros((1, 12)), ROWS],
        np.sort(ROWS),
        np.r_[ROWS[:1] * 1000, ROWS],
        ROWS.round(),
    ],
)
def test_an_unusual_first_row_is_still_a_row(tmp_path, rows):
    np.savetxt(tmp_path / "a.txt", rows, "%.9g")
    assert np.allclose(vqkit.open_vectors(tmp_path / "a.txt")[:], rows)


def test_columns_of_one_name_are_all_read(tmp_path):
    one_level = [["emb"] * 12, *ROWS]
    two_levels = [["", *["emb"] * 12], ["", *range(12)], *(["w", *row] for row in ROWS)]
    for rows in (one_level, two_levels):
        assert np.array_equal(opened(tmp_path, "\n".join(joined(r, ",") for r in rows))[:], ROWS)


def test_a_header_of_numbers_is_never_a_row(tmp_path):
    rows = [joined(row, ",") for row in ROWS]
    with pytest.raises(vqkit.InputError, match="line 1 is unlike"):
        opened(tmp_path, "\n".join([joined(0.5 + np.arange(6), ","), joined(ROWS[0, :6], ",")]))
    with pytest.raises(vqkit.InputError, match="row 500 repeats the header"):
        opened(tmp_path, "\n".join([joined(range(12), ","), *rows] * 2))
    ramps = np.arange(60).reshape(5, 12) + 0.5
    assert np.array_equal(opened(tmp_path, "\n".join(joined(r, ",") for r in ramps))[:], ramps)


def test_a_json_field_that_begins_late_is_not_passed_over(tmp_path):
    text = '{"a": 0.5, "b": 1.5}\n' * 300 + '{"a": 0.5, "b": 1.5, "v": [0.5, 1.5, 2.5]}'
    with pytest.raises(vqkit.InputError, match="'v' is empty in the first rows"):
        opened(tmp_path, text, "a.jsonl")
    assert opened(tmp_path, text, "a.jsonl", key="a,b").shape == (301, 2)


def test_the_nan_that_pythons_json_writes_spoils_only_its_own_field(tmp_path):
    records = [{"id": n, "score": np.nan, "v": row} for n, row in enumerate(ROWS.tolist())]
    vectors = opened(tmp_path, "\n".join(map(json.dumps, records)), "a.jsonl")
    assert np.array_equal(vectors[:], ROWS)
    assert vectors.column("id").tolist() == list(range(500))


def test_a_word_in_the_first_vector_drops_no_column(tmp_path):
    records = [{"score": 0.5, "v": row} for row in [["n/a", 1.5], *ROWS[:, :2].tolist()]]
    with pytest.raises(vqkit.InputError, match=r"row 0.*n/a"):
        opened(tmp_path, "\n".join(map(json.dumps, records)), "a.jsonl")
