"""`--encoding` in each command that reads a table."""

import json
from pathlib import Path

import pytest
from helpers import loans, read_csv, write_csv
from tfcore_trainers.main import main

TOWNS = ["Köln", "Århus"]
TRAINING = ["--data=dos.csv", "--label=défaut", "--steps=20", "--mode=graph", "--run_dir=run"]
REPORT = ["report", "--data=dos.csv", "--label=défaut", "--score=debt", "--run_dir=report"]


@pytest.fixture(autouse=True)
def dos_file(monkeypatch):
    """Writes a table in cp850, which is never detected."""
    monkeypatch.setattr("tfcore.quality.plots.svg", lambda draw, report: "")
    columns = loans(100)
    write_csv("utf8.csv", {"défaut": columns["default"], "debt": columns["debt"], "town": TOWNS * 50})
    Path("dos.csv").write_bytes(Path("utf8.csv").read_text("utf-8").encode("cp850"))


def stored_towns(directory):
    return set(json.loads(Path(directory, "encoding.json").read_bytes())["columns"][1]["values"])


def test_table_keeps_it_in_the_flagfile_and_predict_takes_its_own():
    assert main(["table", *TRAINING, "--hidden=4"]) == 1
    assert main(["table", *TRAINING, "--hidden=4", "--encoding=cp850"]) == 0
    assert stored_towns("run") == {"köln", "århus"}
    assert main(["table", "--flagfile=run/flags.txt", "--run_dir=run"]) == 0
    assert main(["predict", "--run_dir=run", "--data=dos.csv", "--output=a.csv", "--encoding=cp850"]) == 0
    assert main(["predict", "--run_dir=run", "--data=utf8.csv", "--output=b.csv"]) == 0
    assert read_csv("a.csv") == read_csv("b.csv")
    assert read_csv("a.csv")["town"] == TOWNS * 50


def test_sweep():
    grid = ["--activations=tanh", "--widths=2", "--depths=1", "--seeds=1"]
    assert main(["sweep", *TRAINING, *grid, "--encoding=cp850"]) == 0
    assert stored_towns("run/best") == {"köln", "århus"}
    assert "--encoding=cp850" in Path("run/flags.txt").read_text("utf-8").split()


def test_report(capsys):
    assert main([*REPORT, "--encoding=IBM850"]) == 0
    assert 'The label is "défaut"' in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("klingon", 'no text encoding "klingon"'),
        ("base64", 'no text encoding "base64"'),
        ("", 'no text encoding ""'),
        ("utf-8", "dos.csv is not text in utf-8"),
        ("cp1252", "dos.csv is not text in cp1252"),
        ("utf-16", "dos.csv is not text in utf-16"),
    ],
)
def test_a_wrong_encoding_gets_one_line_with_the_fix(name, cause, capsys):
    assert main([*REPORT, f"--encoding={name}"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line and "--encoding" in line
