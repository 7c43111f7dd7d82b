"""Dates, yes and no, code pages and workbooks; and a later file, read as training understood its own."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from helpers import loans, read_csv, write_csv

import tfcore
from tfcore.tables.io import dates

RANDOM = np.random.default_rng(0)
DAYS = [datetime.datetime(1955, 1, 1) + datetime.timedelta(days) for days in RANDOM.integers(0, 20_000, 60).tolist()]
LABELS = [0, 1] * 30


def loaded(cells, name="x", saved_as="utf-8", **options):
    write_csv("table.csv", {name: cells, "y": LABELS})
    Path("table.csv").write_bytes(Path("table.csv").read_text("utf-8").encode(saved_as))
    return tfcore.load_table("table.csv", "y", train_rows=50, **options)


def since_1970(moments):
    return [(moment - datetime.datetime(1970, 1, 1)).total_seconds() / 86_400 for moment in moments]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m/%d/%y", "%d-%b-%y", "%d%b%Y", "%d %B %Y"),
        *("%B %d, %Y", "%b-%Y", "%b-%y", "%Y-%m", "%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%a, %d %b %Y %H:%M"),
    ],
)
def test_dates_become_days_since_1970(form):
    moments = [day + datetime.timedelta(minutes=97 * at % 1440) * ("%M" in form) for at, day in enumerate(DAYS)]
    moments = moments if "%d" in form else [moment.replace(day=1) for moment in moments]
    table = loaded(["NA", *(moment.strftime(form) for moment in moments[1:])])
    assert table.kinds == {"x": "number"}
    found = np.r_[table.train.cells.numbers("x"), table.test.cells.numbers("x")]
    np.testing.assert_allclose(found, [np.nan, *since_1970(moments[1:])], rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("1st Sept. 2024", "2024-09-01"),
        ("Thursday, August 22nd, 2024", "2024-08-22"),
        ("15MAR24:10:30:05", "2024-03-15 10:30:05"),
        ("29. 2. 2024", "2024-02-29"),
        ("29.02.00", "2000-02-29"),
        ("3/2024", "2024-03-01"),
        ("2024-03-15 24:00", "2024-03-16"),
        ("2024-03-15 12:05 am", "2024-03-15 00:05"),
        ("2024-03-15 13:30 PM", "2024-03-15 13:30"),
        ("2016-12-31T23:59:60Z", "2017-01-01"),
        ("2024-03-15T01:02:03.5-0330", "2024-03-15 04:32:03.5"),
        *((cell, None) for cell in ["29.2.2023", "31 Apr 2024", "2024-13", "2024-3", "March 24th", "2024-03-15 25:00"]),
    ],
)
def test_rarer_dates_and_near_misses(cell, moment):
    [days], [is_invalid] = dates.parse_dates(pa.array([cell]), ()).to_days("dmy", 2000)
    assert is_invalid == (moment is None)
    assert is_invalid or days == pytest.approx(since_1970([datetime.datetime.fromisoformat(moment)])[0], abs=1e-9)


def test_typed_dates_and_time_zones():
    for cells in (DAYS, [day.date() for day in DAYS], [f"{day:%F} 02:30+02:30" for day in DAYS]):
        table = tfcore.load_table({"x": cells, "y": LABELS}, "y", train_rows=50)
        assert table.train.cells.numbers("x").tolist() == since_1970(DAYS[:50])


def test_a_date_that_reads_both_ways_or_not_at_all_is_named():
    cells = [f"0{1 + at % 9}/02/{1990 + at // 2}" for at in range(60)]
    with pytest.raises(
        tfcore.InputError, match=r'line 2: .* "01/02/1990", which could be 1990-02-01 or 1990-01-02.*=dmy'
    ):
        loaded(cells)
    assert loaded(cells, date_order="mdy").train.cells.numbers("x")[0] == since_1970([datetime.datetime(1990, 1, 2)])[0]
    with pytest.raises(tfcore.InputError, match=r'line 3: .* "30/02/1990", which is not a date'):
        loaded([cells[0], "30/02/1990", *cells[2:]])


@pytest.mark.parametrize("words", [["10-19", "20-29"], ["may", "june"], ["1.2.10", "1.3.11"], ["married", "divorced"]])
def test_what_only_resembles_a_date_stays_a_category(words):
    assert loaded(words * 30).kinds == {"x": "category"}


@pytest.mark.parametrize("pair", [("no", "Yes"), ("FALSE", "TRUE"), ("0.0", "1.0"), ("N", "Y"), ("5-", "R$ 7,5")])
def test_two_words_or_amounts_become_numbers(pair):
    expected = [-5, 7.5] if "$" in pair[1] else [0, 1]
    assert loaded([*pair] * 30).train.cells.numbers("x")[:2].tolist() == expected


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["£120", "£5"]),
        ("cp1254", ["İstanbul", "Eskişehir"]),
        ("cp1252", ["Malmö", "Århus", "Tromsø"]),
        ("cp1252", ["crème", "señor", "não"]),
        ("cp1250", ["Łódź", "Kraków", "własność"]),
        ("cp1251", ["Москва", "аренда"]),
        ("cp1253", ["Αθήνα", "ενοίκιο"]),
        ("cp932", ["東京", "賃貸", "持ち家"]),
        ("gbk", ["北京", "租房", "上海"]),
        ("utf-16-le", ["own", "rent"]),
        ("utf-8", ["£1", "own"]),
    ],
)
def test_code_pages(encoding, words):
    cells = (words * 30)[:60]
    assert loaded(cells, saved_as=encoding).train.cells.table["x"].to_pylist() == cells[:50]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["£120", "€5"]),
        ("latin-1", ["naïve", "own"]),
        ("koi8-r", ["Москва", "аренда"]),
        ("utf-16-be", ["東京", "own"]),
        ("utf-32", ["café", "own"]),
        ("UTF8", ["café", "own"]),
    ],
)
def test_a_named_encoding_overrules_detection(encoding, words):
    assert loaded(words * 30, saved_as=encoding, encoding=encoding).train.cells.table["x"].to_pylist() == words * 25


@pytest.mark.parametrize(("encoding", "cause"), [("utf-8", "line 51: it is not all in one"), ("ascii", "in ascii")])
def test_bytes_past_the_head_that_do_not_decode_are_named(encoding, cause):
    with pytest.raises(tfcore.InputError, match=f"{cause}.*--encoding"):
        loaded(["x" * 30_000] * 49 + ["café"] * 11, saved_as="cp1252", encoding=encoding)


def test_an_accent_that_first_occurs_past_the_head():
    cells = ["x" * 30_000] * 49 + ["café"] * 11
    assert loaded(cells, saved_as="cp1252").test.cells.table["x"].to_pylist() == ["café"] * 10


def write_workbook(path, columns, formats):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the next sheet"])
    sheet = book.create_sheet("Loans")
    for row in [["All branches"], [], list(columns), *zip(*columns.values(), strict=True)]:
        sheet.append(row)
    for name, own in formats.items():
        for row in sheet.iter_rows(min_row=4):
            row[list(columns).index(name)].number_format = own
    book.save(path)
    return path


def test_a_workbook_names_its_own_row():
    columns = {"x": [*range(30), "#DIV/0!", *range(29)], "y": LABELS}
    with pytest.raises(tfcore.InputError, match=r'line 34: the column "x" holds "#DIV/0!"'):
        tfcore.load_table(write_workbook("a.xlsx", columns, {}), "y", train_rows=50)


def test_a_workbook_ignores_the_named_encoding():
    path = write_workbook("a.xlsx", {"x": ["café", "own"] * 30, "y": LABELS}, {})
    assert tfcore.load_table(path, "y", train_rows=50, encoding="cp850").train.cells.table["x"][0].as_py() == "café"


def test_a_formula_without_a_result_is_not_a_missing_value():
    with pytest.raises(tfcore.InputError, match="the formula in A5 has no stored result"):
        tfcore.load_table(write_workbook("a.xlsx", {"x": [1, "=1+1"] * 30, "y": LABELS}, {}), "y")


def test_a_short_year_may_come_first():
    days = [day.replace(year=2020) for day in DAYS]
    with pytest.raises(tfcore.InputError, match="the year could be first or last"):
        loaded([f"{day:%y/%m/%d}" for day in days])
    table = loaded([f"{day:%y/%m/%d}" for day in days], date_order="ymd")
    assert table.test.cells.numbers("x").tolist() == since_1970(days[50:])


@pytest.mark.parametrize(("train", "test"), [("50%", "0.5"), ("0.5", "50%")])
def test_a_share_is_not_taken_for_a_percentage(train, test):
    with pytest.raises(tfcore.InputError, match=r"line 52: .* write them all in one way"):
        loaded([train, train.replace("5", "4")] * 25 + [test] * 10).test.cells.numbers("x")
    assert loaded(["50%", "40%"] * 25 + ["45"] * 10).test.cells.numbers("x").max() == 45


def test_scores_in_percent_are_probabilities():
    shares = RANDOM.integers(1, 1000, 60)
    clean = tfcore.report_scores({"y": LABELS, "p": shares / 1000}, "y", "p")
    percent = tfcore.report_scores({"y": LABELS, "p": [f"{share / 10}%" for share in shares]}, "y", "p")
    assert str(percent) == str(clean)


def test_a_later_file_saved_another_way_gets_the_same_predictions():
    columns = {name: loans(60)[name] for name in ("default", "income", "debt")}
    columns |= {"opened": DAYS, "insured": [at % 3 == 0 for at in range(60)], "town": ["Łódź", "Kraków"] * 30}

    def spelled(form, yes, no, **more):
        own = {
            "opened": [f"{day:{form}}" for day in DAYS],
            "insured": [yes if own else no for own in columns["insured"]],
        }
        return columns | own | {"debt": [f"{value}%" for value in columns["debt"]]} | more

    clean = write_csv("clean.csv", spelled("%m/%d/%Y", "yes", "no"))
    with tfcore.TableJob(tfcore.load_table(clean, "default"), "run", tfcore.TableRecipe(steps=20, mode="graph")) as job:
        job.finish()
    assert any(note.startswith('Dates (1): "opened" (195') for note in job.notes)

    def predicted(path, **options):
        tfcore.predict("run", path, "out.csv", **options)
        return read_csv("out.csv")["probability"]

    Path("out.csv.4194305.partial").write_text("Of a killed process: no process has so high a number.")
    expected = predicted(clean)
    assert not list(Path().glob("*.partial"))
    shares = columns | {"debt": [value / 100 for value in columns["debt"]]}
    assert predicted(write_workbook("a.xlsx", shares, {"debt": "0.0%"})) == expected
    assert predicted(write_csv("other.csv", spelled("%d/%m/%y", "1", "0"), delimiter=";")) == expected
    # One row without a header or a label, with a date that reads both ways, in a named code page.
    row = next(at for at, day in enumerate(DAYS) if day.month != day.day <= 12 and at % 2)
    line = Path(clean).read_text("utf-8").splitlines()[1 + row].partition(",")[2]
    Path("one.csv").write_bytes(line.encode("cp1250"))
    assert float(predicted("one.csv", encoding="cp1250")[0]) == pytest.approx(float(expected[row]), abs=1e-6)

    words = write_csv(
        "test.csv", spelled("%F", "TRUE", "FALSE", default=["TRUE" if y else "FALSE" for y in columns["default"]])
    )
    test = tfcore.load_table(clean, "default", test_data=words).test
    assert (test.labels.tolist(), test.cells.numbers("insured").tolist()) == (columns["default"], columns["insured"])
    with pytest.raises(tfcore.InputError, match="did not write it"):
        tfcore.predict("run", words, clean)
