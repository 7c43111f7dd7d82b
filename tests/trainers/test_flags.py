"""Which flag wins among the command line and its flagfiles."""

from pathlib import Path

import pytest
from absl import flags
from tfcore_trainers import command_flags
from tfcore_trainers.parsing import FlagParser, given


def parsed(*arguments, define=command_flags.define_table):
    define(parser := FlagParser())
    values = parser.parse(arguments)
    return given(values, values)


@pytest.mark.parametrize(
    ("stored", "typed", "expected"),
    [
        ("--seed=1", "--seed=2", {"seed": 2}),
        ("--steps=10", "--epochs=2", {"epochs": 2}),
        ("--epochs=2", "--steps 10", {"steps": 10}),
        ("--test_share=0.2", "--train_rows=5", {"train_rows": 5}),
        ("--false_positive_cost=2 --false_negative_cost=3", "--threshold=0.1", {"threshold": 0.1}),
        ("--false_positive_cost=2", "--false_negative_cost=3", {"false_positive_cost": 2, "false_negative_cost": 3}),
        ("--threshold=0.1 --min_recall=0.9", "--seed=2", {"min_recall": 0.9, "seed": 2}),
        ("--drop=a", "--drop=b", {"drop": ["a", "b"]}),
    ],
)
def test_a_later_flag_wins_over_a_flagfile(stored, typed, expected):
    Path("flags.txt").write_text(stored.replace(" ", "\n"))
    assert parsed("--flagfile=flags.txt", *typed.split()) == expected


def test_a_later_flagfile_wins_over_a_flag_also_when_nested():
    Path("outer.txt").write_text("--steps=10\n--flagfile=inner.txt")
    Path("inner.txt").write_text("--epochs=2\n--test_data=a.csv")
    assert parsed("--steps=5", "--train_rows=5", "--flagfile", "outer.txt") == {"epochs": 2, "test_data": "a.csv"}


def test_typed_alternatives_are_an_error_except_steps_and_epochs():
    with pytest.raises(flags.Error, match="--min_recall and --threshold decide the same thing"):
        parsed("--threshold=0.1", "--min_recall=0.9")
    assert parsed("--epochs=2", "--steps=10") == {"steps": 10}


def test_a_value_that_looks_like_a_flag_displaces_nothing():
    found = parsed("--min_recall=0.9", "--score", "-threshold", define=command_flags.define_report)
    assert found == {"min_recall": 0.9, "score": ["-threshold"]}
