"""Tables as people save them give the clean file's values, or a message that names the cause."""

import gzip
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import loans, write_csv

import tfcore
from tfcore.tables.io import database, reader
from tfcore.tables.io.cells import ParseOptions
from tfcore.tables.io.training_statistics import TrainingStatistics
from tfcore.tables.split import stratified
from tfcore.utils import limits

COLUMNS = {name: values for name, values in loans(120).items() if name != "comment"}


def text(separator=",", missing="", spell=str):
    def cell(value):
        return missing if value is None else spell(value) if isinstance(value, float) else str(value)

    return "".join(separator.join(map(cell, row)) + "\n" for row in [COLUMNS, *zip(*COLUMNS.values(), strict=True)])


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


FORMS = {
    "tabs": text("\t"),
    "pipes": text("|"),
    "spaces": text(" ", "NA"),
    "padded": text(" , ", "?"),
    "aligned": "".join("".join(f"{cell:>11}" for cell in line.split()) + "\n" for line in text(" ", "NA").splitlines()),
    "currency codes": text(";", "", lambda value: f"{german(value)} EUR"),
    "labels as words": re.sub(r"([01])\n", lambda found: ["no\n", "YES\n"][int(found[1])], text()),
    "decimal commas": text(";", ".", german),
    "currency": text(",", "n/a", lambda value: f'"${value:,}"'),
    "percent": text(",", "NULL", lambda value: f"{value}%"),
    "CRLF and a BOM": "\ufeff" + text().replace("\n", "\r\n"),
    "mixed line ends": text().replace("\n", "\r\n", 7),
    "blank lines": "\n" + text().replace("\n", "\n \n\n", 3) + "  \n",
    "titles": "Loans, all branches\n,,,,,,\nA,B,C,D,E,F,G\n" + text(),
    "trailing separators": text().replace("\n", ",\n").replace(",\n", "\n", 1),
    "upper case": text().replace("default", "DEFAULT").replace("rent", "Rent", 9),
    "labels as floats": re.sub(r"(\d)\n", r"\1.0\n", text()),
    "labels from NumPy": re.sub(r"(\d)\n", r"\1.000000e+00\n", text()),
    "UTF-16": text("\t").encode("utf-16"),
    "Windows-1252": text().encode("cp1252"),
    "gzip": gzip.compress(text().encode()),
}


def load(content, label="default", **options):
    Path("a=[1]*.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return tfcore.load_table("a=[1]*.csv", label, **options)


def assert_is_the_clean_table(table):
    assert table.kinds == {"income": "number", "debt": "number", "home": "category", "noise": "number"}
    rows = table.train.cells.row_numbers - 1
    np.testing.assert_array_equal(rows, stratified(np.array(COLUMNS["default"]), 0.2)[0])
    np.testing.assert_array_equal(table.train.labels, np.array(COLUMNS["default"])[rows])
    for name in ("income", "debt"):
        np.testing.assert_array_equal(table.train.cells.numbers(name), np.array(COLUMNS[name], float)[rows])
    distinct, at = table.train.cells.texts("home")
    assert [distinct[index].lower() for index in at] == [COLUMNS["home"][row] for row in rows]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_table(form):
    assert_is_the_clean_table(load(FORMS[form]))


def test_parquet_and_columns_in_memory_give_the_clean_table():
    pyarrow.parquet.write_table(pa.table(COLUMNS), "loans.parquet")
    assert_is_the_clean_table(tfcore.load_table("loans.parquet", "default"))
    assert_is_the_clean_table(tfcore.load_table(COLUMNS, "default"))


def test_a_file_without_a_header_loses_no_row():
    table = load(text().partition("\n")[2], "column7")
    assert len(table.train.labels) + len(table.test.labels) == 120


@pytest.mark.parametrize("seed", range(8))
def test_random_cells_come_back_across_batches(seed, monkeypatch):
    monkeypatch.setattr(database, "_CELLS_PER_BATCH", 1)
    random = np.random.default_rng(seed)
    cells = ["".join(random.choice(list("ab1,;\t|\"'#é\\ \n"), random.integers(0, 5))) for _ in range(2500)]
    columns = {
        "a": [f"x{cell}" for cell in cells],
        "b": [f"y{cell}" for cell in cells[::-1]],
        "n": list(map(str, range(2500))),
    }
    write_csv("any.csv", columns, delimiter=",;\t|"[seed % 4])
    assert reader.Reader("any.csv", ["a", "n"], ParseOptions()).read_all().table.to_pydict() == columns


def with_row(row, replacement):
    lines = text().splitlines()
    return "\n".join([*lines[:row], replacement, *lines[row + 1 :]])


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (with_row(5, "1,2,3"), {}, "line 6 .* fewer than the 7 cells"),
        (with_row(5, "1,2,000,3,own,4,nl,"), {}, "line 6 .* more than the 7 cells"),
        (with_row(5, '1,2,3,"own,4,nl,1'), {}, "line 6 .* fewer"),
        (with_row(5, '1,2,3,"own,4,nl,1\n1,2,3,"own,4,nl,1'), {}, "line 6: a quote"),
        (with_row(5, '1,2,3,"own" flat,4,nl,1'), {}, "line 6: a quote"),
        (with_row(5, "1,2,3,own,4,nl,1,2,3"), {}, "line 6: it has more cells"),
        ("a,b,default\n" + '1.234,"1,2",0\n5.000,3,1\n' * 9, {}, "could be 1.234 or 1234"),
        (with_row(5, "1,2,3,own,1O,nl,1"), {"train_rows": 110}, '"noise" holds "1O"'),
        (text(), {"relabel": {"yes": 1}}, "which no row has"),
        (with_row(5, '"1,2,3,own,4,nl,1'), {}, "line 6 .* never closed"),
        (
            with_row(5, "1,refused,3,own,4,nl,1"),
            {"train_rows": 90},
            'line 6: the column "income" holds "refused".*--missing',
        ),
        (with_row(5, "1,2,3,own,4,nl,2"), {}, 'line 6: .* "2", a class with fewer than 3 rows.*--relabel=2:'),
        (with_row(110, "1,2,3,own,4,nl,2"), {"train_rows": 90}, "line 111: .* the training rows lack"),
        ("a;default\n" + "1,234;0\n5;1\n" * 9, {}, "could be 1234 or 1.234; pass --decimal"),
        (text(), {"label": "debt"}, "looks like a quantity"),
        (text(), {"label": "country"}, "in every row"),
        (text(), {"label": None}, "Say which column"),
        (text(), {"label": "defualt"}, 'Did you mean "default"'),
        (text(), {"drop": ["salary"]}, 'no column "salary", which --drop names'),
        (text(), {"features": ["default"]}, "cannot be one of"),
        (text(), {"features": ["country"]}, "no column to learn from"),
        (text(), {"train_rows": 120}, "leaves no test rows"),
        (text(), {"test_data": "./a=[1]*.csv"}, "is the training data"),
        (text().partition("\n")[0], {}, "no rows"),
        ("", {}, "is empty"),
        (gzip.compress(text().encode())[:-30], {}, "Cannot read"),
        (b"PAR1 and no more", {}, "Cannot read"),
        (b"PK\3\4", {}, "workbook"),
        ('Loans\n\na,b,default\n"x\ny",1,0\n \nz,1\n', {}, "line 7 .* fewer than the 3 cells"),
        (with_row(5, f"1,2,3,{'x' * 1_000_001},4,nl,1"), {}, "line 6: .* over 1 MB"),
        (with_row(5, f"1,2,3,{'x' * 2_100_000},4,nl,1"), {}, "line 6: a row is over 2 MB"),
        ("a,default\n" + "".join(f"1,{at}\n" for at in range(20_000)), {}, "one of 20,000 or more values"),
        ('a,b,default\n1,"x,0\n2,y,1\n3,z",0\n', {}, "line 2 .* stray quote"),
        ("a,default\n#DIV/0!,1\n" + "1,0\n2,1\n" * 9, {"train_rows": 15}, 'line 2: .* "#DIV/0!"'),
        ("default" + ",a" * 10_000, {}, "over 10,000 columns"),
        (bytes(range(256)), {}, "not text"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 70 else "",
)
def test_a_fault_is_named(content, options, cause):
    with pytest.raises(tfcore.InputError, match=cause):
        load(content, **options)


def test_a_file_that_would_not_fit_is_refused_from_its_start(monkeypatch):
    monkeypatch.setattr(limits, "_ALWAYS_UNPACKED", 0)
    with pytest.raises(tfcore.InputError, match="unpacks to over 200 times"):
        load(gzip.compress(b"1,0\n" * 10**6))
    monkeypatch.setattr(limits, "memory_size", lambda: 10**4)
    for content in (text(), FORMS["gzip"]):
        with pytest.raises(tfcore.InputError, match="would need about"):
            load(content)


def test_the_flags_that_errors_name_settle_them():
    assert load(with_row(5, "1,refused,3,own,4,nl,1"), missing=["Refused"]).kinds["income"] == "number"
    assert load(with_row(5, "1,2,3,own,4,nl,2"), relabel={"2": ""}).classes == ("0", "1")
    assert load("a;default\n" + "1,234;0\n5;1\n" * 9, decimal=".").train.cells.numbers("a").max() == 1234


@pytest.mark.parametrize(
    ("common", "rare", "positive"),
    [
        ("1", "0", "1"),
        ("Yes", "no", "Yes"),
        ("TRUE", "FALSE", "TRUE"),
        ("Y", "N", "Y"),
        ("good", "bad", "bad"),
        ("+", "-", "-"),
    ],
)
def test_the_positive_class(common, rare, positive):
    assert tfcore.load_table({"x": range(12), "y": [common, common, rare] * 4}, "y").classes[1] == positive


def test_what_is_left_out_is_said():
    columns = loans()
    columns["default"][:3] = [None] * 3
    columns["salary"] = np.random.default_rng(0).choice(10**6, 400, replace=False)
    table = tfcore.load_table(write_csv("loans.csv", columns), "default")
    assert table.left_out == {"id": "an ID", "comment": "free text", "country": "constant"}
    assert "Left out 3 unlabelled rows of loans.csv." in table.notes
    assert tfcore.load_table().classes == ("benign", "malignant")


def test_a_number_for_missing_matches_by_value():
    assert_is_the_clean_table(load(text(missing="-999.0"), missing=["-999"]))


@pytest.mark.parametrize(("content", "value"), [("a,b\n1.250,2", 1.25), ("a;b\n1.250;2", 1250), ("a;b\n1,250;2", 1.25)])
def test_one_row_after_training_on_decimal_commas(content, value):
    Path("one.csv").write_text(content)
    assert reader.Reader("one.csv", ["a"], ParseOptions(), TrainingStatistics(",")).read_all().numbers(
        "a"
    ).tolist() == [value]


def test_copies_of_a_row_stay_on_one_side_but_common_rows_do_not():
    copied = {name: values * 3 for name, values in loans(100).items()}
    table = tfcore.load_table(copied, "default")
    assert len(table.test.labels) == 60
    assert not set(table.train.cells.numbers("id")) & set(table.test.cells.numbers("id"))
    assert "100 of the 100 test rows are copies" in tfcore.load_table(copied, "default", train_rows=200).warnings[0]
    coarse = tfcore.load_table({name: loans()[name] for name in ("home", "noise", "default")}, "default")
    assert len(set(coarse.train.groups)) == 320


def test_the_split_is_the_same_in_every_release():
    assert stratified(np.arange(20) % 2, 0.2)[1].tolist() == [1, 8, 18, 19]


@pytest.mark.parametrize(
    ("file", "label", "rows", "positive", "numbers", "left_out"),
    [
        ("bankloanData.csv", "default", 700, "1", 11, []),
        ("bankloan_fr.csv", "defaut", 700, "1", 7, []),
        ("creditset.csv", "default10yr", 2000, "1", 4, ["clientid"]),
        ("hmeq.csv", "BAD", 5960, "1", 10, []),
        ("adult_train.csv", "target", 32561, ">50K", 6, []),
        ("bank-additional.csv", "y", 4119, "yes", 10, []),
        ("lendingclub_2007_2011.csv", "loan_status", 39786, "Charged Off", 9, []),
        ("titanic_train.csv", "Survived", 891, "1", 5, ["PassengerId", "Name", "Ticket", "Cabin"]),
        ("pima.csv", "column9", 768, "1", 8, []),
    ],
)
def test_public_tables(public_tables, file, label, rows, positive, numbers, left_out):
    table = tfcore.load_table(public_tables / file, label)
    assert (len(table.train.labels) + len(table.test.labels), table.classes[1]) == (rows, positive)
    assert (list(table.kinds.values()).count("number"), list(table.left_out)) == (numbers, left_out)
