"""Whatever is done to a file, reading it ends in its true content or in a one-line cause."""

import contextlib
import csv
import gzip
import io
import resource
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import blobs, idx_bytes, lines, small_trainer, weights

import tfcore
from tfcore.images.idx import read_idx
from tfcore.runs import checkpoints
from tfcore.tables.io.cells import ParseOptions
from tfcore.tables.io.reader import Reader


def damaged(content, random):
    at = int(random.integers(len(content)))
    noise = random.bytes(int(random.integers(1, 4)))
    start, end = content[:at], content[at:]
    return [start, start + noise + end, start + noise + end[len(noise) :], start + end[len(noise) :]][
        random.integers(4)
    ]


@contextlib.contextmanager
def refusal_allowed(outcomes):
    try:
        yield
        outcomes.append("read")
    except tfcore.InputError as error:
        assert "\n" not in str(error) and len(str(error)) < 600
        outcomes.append("refused")


def random_table(random):
    """Its numbers, and its text as somebody might save it."""
    rows, separator = int(random.integers(3, 40)), random.choice(list(",;\t|"))
    values = (random.normal(size=(rows, 3)) * 10.0 ** random.integers(0, 7, 3)).round(2)
    values[1:][random.random((rows - 1, 3)) < 0.1] = np.nan
    marks = str.maketrans(",.", random.choice([",.", ".,", " ,", "'."]))
    shapes = random.choice(["{:.2f}", "{:,.2f}", "{:,.2f} €", " ${:,.2f} ", "{:.2f}%"], 3)
    gap, text = random.choice(["", " ", "NA", "n/a", "?", "NULL", "."]), io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=random.choice(["\n", "\r\n"]))
    writer.writerows([["Loans by month"], [], ["X1", "X2", "X3"]][: random.integers(4)])
    writer.writerow(random.choice([["a", "b", "c"], [" A", "B ", "c"]]))
    for row in values:
        pairs = zip(shapes, row, strict=True)
        writer.writerow(gap if np.isnan(value) else shape.format(value).translate(marks) for shape, value in pairs)
        writer.writerows([[]] * int(random.random() < 0.1))
    return values, text.getvalue().encode(random.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


def numbers_in(content):
    Path("table").write_bytes(content)
    cells = Reader("table", list("abc"), ParseOptions()).read_all()
    return np.column_stack([cells.numbers(name) for name in cells.find(list("abc"), "")])


def test_any_way_of_saving_gives_the_numbers():
    random = np.random.default_rng(0)
    for _ in range(60):
        values, content = random_table(random)
        np.testing.assert_array_equal(numbers_in(content), values, err_msg=repr(content))


def test_damaged_text_is_refused_or_changes_only_the_rows_that_it_touched():
    random, outcomes = np.random.default_rng(1), []
    for _ in range(80):
        values, content = random_table(random)
        broken = damaged(content, random)
        with refusal_allowed(outcomes):
            found = {repr(row) for row in numbers_in(broken).tolist()}
            true = {repr(row) for row in values.tolist()}
            assert len(found - true) <= 2, broken
            assert len(true - found) <= 2 or content.startswith(broken), broken
    assert set(outcomes) == {"read", "refused"}


@pytest.mark.parametrize("kind", ["gzip", "xlsx", "parquet"])
def test_a_damaged_container_is_refused_or_read_whole(kind):
    values, file = np.arange(60.0).reshape(20, 3), io.BytesIO()
    if kind == "xlsx":
        book = openpyxl.Workbook()
        for row in [list("abc"), *values.tolist()]:
            book.active.append(row)
        book.save(file)
    elif kind == "parquet":
        pyarrow.parquet.write_table(pa.table(list(values.T), list("abc")), file)
    else:
        np.savetxt(file, values, delimiter=",", header="a,b,c", comments="")
    content = gzip.compress(file.getvalue(), mtime=0) if kind == "gzip" else file.getvalue()
    random, outcomes = np.random.default_rng(2), []
    for _ in range(30):
        with refusal_allowed(outcomes):
            found = numbers_in(damaged(content, random))
            # Parquet has no checksum unless its writer adds one.
            assert kind == "parquet" or np.array_equal(found, values)
    assert "refused" in outcomes


@pytest.mark.parametrize("zipped", [False, True])
def test_a_damaged_idx_file_is_refused_or_keeps_its_size(zipped):
    random, outcomes = np.random.default_rng(3), []
    for _ in range(300):
        shape = random.integers(1, 5, random.integers(1, 4))
        array = random.integers(0, 99, shape).astype(random.choice(["u1", "i2", "i4", "f4", "f8"]))
        content = gzip.compress(idx_bytes(array), mtime=0) if zipped else idx_bytes(array)
        Path("whole").write_bytes(content)
        np.testing.assert_array_equal(read_idx(Path("whole")), array)
        Path("broken").write_bytes(damaged(content, random))
        with refusal_allowed(outcomes):
            found = read_idx(Path("broken"))
            assert np.array_equal(found, array) if zipped else found.shape == array.shape
    assert set(outcomes) == {"read", "refused"}


def test_a_damaged_checkpoint_is_never_taken_for_a_whole_one():
    arrays = {"step": np.array(1), "model/w": np.arange(12.0).reshape(3, 4), "run": np.zeros(3, np.uint8)}
    checkpoints.save(Path(), arrays)
    [path], random, outcomes = Path("checkpoints").iterdir(), np.random.default_rng(4), []
    content = path.read_bytes()
    for _ in range(1000):
        path.write_bytes(damaged(content, random))
        with refusal_allowed(outcomes):
            np.testing.assert_equal(checkpoints.newest(Path())[0], arrays)
    assert set(outcomes) == {"read", "refused"}


def test_a_run_that_cannot_write_resumes_from_its_last_checkpoint():
    trainer, usual = small_trainer(mode="graph", metrics={}), resource.getrlimit(resource.RLIMIT_FSIZE)
    start = trainer.state()

    def run_in(directory, full_at=None, room=0):
        trainer.restore(start)
        with tfcore.Run(directory, trainer, checkpoint_every=4) as run:
            for scores in trainer.train(blobs(), batch_size=8, steps=12, every=2):
                if scores.step == full_at:
                    resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
                run.record(train=scores)
        return run.resumed_from

    run_in("calm")
    for room in (0, 600):
        try:
            with pytest.raises(OSError):
                run_in(f"full{room}", 6, room)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert run_in(f"full{room}") == 4
        assert (weights(f"full{room}"), lines(f"full{room}")) == (weights("calm"), lines("calm"))
