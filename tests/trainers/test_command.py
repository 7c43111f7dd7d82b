"""`tfcore images` and `tfcore bench`. Tests that need no process of their own call `main` directly."""

import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import COMMAND, command, contents, event_steps, lines, summary, weights, write_idx_folder
from tfcore_trainers.main import main

SMALL = ["images", "--data=idx", "--hidden=8", "--batch_size=10", "--mode=graph"]
NET = """
import tensorflow as tf
import tfcore

class Net(tf.Module):
    def __init__(self, classes):
        self.first, self.last = tfcore.MLP([16, 32], "tanh"), tfcore.Dense(32, classes)

    def __call__(self, x, training, seed):
        x = tf.tanh(self.first(x))
        return self.last(tf.nn.experimental.stateless_dropout(x, 0.2, seed) if training else x)
"""


@pytest.fixture(autouse=True)
def small_files(tmp_path, monkeypatch):
    # Plots are slow to draw. The tests here that start a process still draw them.
    monkeypatch.setattr("tfcore.quality.plots.svg", lambda draw, report: "")
    write_idx_folder(tmp_path / "idx")
    (tmp_path / "net.py").write_text(NET)


def test_the_defaults_learn_the_bundled_digits_quietly():
    result = command("images")
    assert (result.returncode, result.stderr) == (0, "")
    [directory] = Path("runs").iterdir()
    assert f"tensorboard --logdir {directory}" in result.stdout
    assert summary(directory)["test"]["accuracy"] >= 0.97
    assert summary(directory)["test"].keys() >= {"rows", "loss", "accuracy", "auc", "auc_interval", "errors"}
    assert (directory / "report.html").read_text().count("<img") == summary(directory)["test"]["errors"]


@pytest.mark.parametrize(
    "arguments", [[], ["table", "--help"], ["sweep", "--help"], ["bench", "--help"], ["images", "--stpes=1"]]
)
def test_help_and_mistyped_flags_do_not_load_tensorflow(arguments):
    code = f"import sys, tfcore_trainers.main as m; m.main({arguments}); sys.exit('tensorflow' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0
    assert 1 <= len((result.stdout + result.stderr).splitlines()) <= 50


def test_the_flagfile_repeats_the_run_from_anywhere(tmp_path, monkeypatch):
    assert main(["images", "--data=idx", "--model=net.py:Net", "--epochs=40", "--seed=4", "--run_dir=first"]) == 0
    monkeypatch.chdir("idx")
    assert main(["images", f"--flagfile={tmp_path}/first/flags.txt", f"--run_dir={tmp_path}/again"]) == 0
    assert summary(tmp_path / "again")["steps"] == 19
    assert weights(tmp_path / "again") == weights(tmp_path / "first")
    assert main(["bench", f"--flagfile={tmp_path}/first/flags.txt"]) == 0


def test_a_flag_overrides_the_preset(capsys):
    assert main(["images", "--data=idx", "--preset=screencast", "--learning_rate=0.01", "--run_dir=run"]) == 0
    assert re.findall(r"step +(\d+) .*test: .*accuracy", capsys.readouterr().out) == ["10", "20", "30", "40", "50"]
    flags = set(Path("run/flags.txt").read_text().split())
    assert {"--learning_rate=0.01", "--batch_size=100", "--hidden=", "--optimizer=sgd"} <= flags


def test_resuming_takes_more_steps_and_other_intervals_but_no_other_change(capsys):
    same = [*SMALL, "--run_dir=run", "--steps=20"]
    assert main(same) == 0
    assert main([*same, "--steps=40", "--log_every=5", "--eval_every=15", "--checkpoint_every=7"]) == 0
    assert [(line["step"], "test" in line) for line in lines("run")] == [(n, n % 10 == 0) for n in range(20, 41, 5)]
    before = contents("run")
    for change, cause in [
        ("--steps=30", "already at step 40"),
        ("--hidden=9", "hidden was [8], now [9]"),
        ("--learning_rate=0.3", "learning_rate was"),
        ("--data=digits", "test/inputs was"),
    ]:
        assert main([*same, "--steps=50", change]) == 1
        assert cause in capsys.readouterr().err
    assert contents("run") == before


def test_an_edited_model_file_is_refused_but_a_new_comment_is_not(capsys):
    same = ["images", "--data=idx", "--model=net.py:Net", "--run_dir=run", "--steps=5", "--mode=graph"]
    assert main(same) == 0
    Path("net.py").write_text("# A comment.\n" + NET)
    assert main(same) == 0
    Path("net.py").write_text(NET.replace("0.2", "0.3"))
    assert main(same) == 1
    assert "the model's code has changed" in capsys.readouterr().err


def test_stored_weights_are_evaluated_and_fine_tuned_only_in_the_same_net(capsys):
    assert main([*SMALL, "--run_dir=run", "--steps=20", "--activation=tanh"]) == 0
    assert main([*SMALL, "--run_dir=check", "--steps=0", "--init_from=run"]) == 1
    assert "has activation tanh, and this one relu" in capsys.readouterr().err
    same = ["images", "--flagfile=run/flags.txt", "--run_dir=check", "--init_from=run"]
    assert main([*same, "--steps=0"]) == 0
    assert summary("check")["test"]["loss"] == summary("run")["test"]["loss"]
    Path("run").rename("moved")
    assert main(["images", "--flagfile=check/flags.txt", "--run_dir=check", "--epochs=2"]) == 0
    assert summary("check")["steps"] == 12


def test_bench_prints_a_row_for_each_batch_size(capsys):
    assert main(["bench", *SMALL[1:], "--batch_sizes=4,32", "--steps=50"]) == 0
    header, *rows = capsys.readouterr().out.splitlines()
    assert header.split()[:4] == ["batch", "steps/s", "examples/s", "compile"]
    assert [row.split()[0] for row in rows] == ["4", "32"]
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--optimizer=lbfgs"], "sgd|momentum|adam"),
        (["--hidden=12,x"], "positive whole numbers"),
        (["--batch_size=0"], "batch_size"),
        (["--learning_rate=nan"], "learning_rate"),
        (["--hidden=10000000000000000"], "Out of memory"),
        (["--stpes=3"], "Did you mean: steps"),
        (["mnist"], "Unexpected argument"),
        (["--flagfile=absent.txt"], "absent.txt"),
        (["--data=mnsit"], "no data at 'mnsit'"),
        (["--data=net.py"], "Cannot read net.py"),
        (["--run_dir=net.py/run"], "Cannot write"),
        (["--run_dir=idx"], "no tfcore run"),
        (["--init_from=idx"], "no checkpoint"),
        (["--model=net.py"], "FILE.py:NAME"),
        (["--model=net.py:Absent"], "no class or function"),
        (["--model=net.py:Net", "--hidden=3"], "no effect"),
        (["--model=net.py:Net", "--data=digits"], "net.py, line 10: A layer made for 16 inputs got 64"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(arguments, cause, capsys):
    assert main(["images", "--data=idx", *arguments]) != 0
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize(
    ("source", "cause"), [("def Net(:", "1: SyntaxError"), (NET.replace("tf.tanh", "tan"), "10: Name")]
)
def test_a_fault_in_the_model_file_is_located(source, cause, capsys):
    Path("net.py").write_text(source)
    assert main(["images", "--data=idx", "--model=net.py:Net"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert f"net.py, line {cause}" in line


def test_divergence_names_the_step(capsys):
    assert main([*SMALL, "--learning_rate=1e20"]) == 1
    assert re.fullmatch(r"tfcore: The loss became \w+ at step \d+;.* step 0 is kept.\n", capsys.readouterr().err)


def test_no_network_for_a_download(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        result = command("images", "--data=mnist", https_proxy=proxy, no_proxy="", XDG_CACHE_HOME=str(tmp_path))
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert "Cannot download" in line


def logged_step(directory):
    path = Path(directory, "metrics.jsonl")
    steps = re.findall(r'"step": (\d+),', path.read_text()) if path.exists() else []
    return int(steps[-1]) if steps else 0


def test_kills_and_signals_end_in_the_undisturbed_result(capsys):
    """TFCORE_KILLS sets how many times it is killed."""
    kills = int(os.environ.get("TFCORE_KILLS", 2))
    stops = [signal.SIGINT, signal.SIGTERM, *[signal.SIGKILL] * kills]
    same = ["images", "--data=idx", "--model=net.py:Net", f"--steps={3000 * len(stops)}", "--log_every=100"]
    same += ["--eval_every=1000", "--checkpoint_every=37"]
    assert main([*same, "--run_dir=calm", "--checkpoint_every=1000000"]) == 0
    chance = random.Random(0)
    for stop in stops:
        target = logged_step("run") + chance.randrange(100, 1500)
        with subprocess.Popen(
            [*COMMAND, *same, "--run_dir=run"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as process:
            while logged_step("run") < target and process.poll() is None:
                time.sleep(0.005)
            if stop == signal.SIGINT:
                process.send_signal(signal.SIGSTOP)
                assert main([*same, "--run_dir=run"]) == 1
                process.send_signal(signal.SIGCONT)
                assert "Another process" in capsys.readouterr().err
            time.sleep(chance.uniform(0, 0.03))
            process.send_signal(stop)
            said = process.communicate()[1].decode()
        if stop == signal.SIGKILL:
            assert process.returncode == -stop
        else:
            assert process.returncode == 128 + stop
            assert re.fullmatch(rf"Stopped, with step {summary('run')['steps']} saved\..*\n", said)
    assert main([*same, "--run_dir=run", "--checkpoint_every=5000"]) == 0
    assert weights("run") == weights("calm")
    assert lines("run") == lines("calm")
    for group in ("train", "test"):
        assert event_steps(f"run/{group}")["loss"] == event_steps(f"calm/{group}")["loss"]
        assert all(steps == sorted(set(steps)) for steps in event_steps(f"run/{group}").values())


def test_xla_compiles_once_for_a_whole_run(tmp_path):
    """A recompilation does not show in trace counts, but each leaves a module in XLA's dump."""
    intervals = ["--steps=5000", "--log_every=700", "--eval_every=1100", "--checkpoint_every=333"]
    assert command(*SMALL, "--mode=xla", *intervals, XLA_FLAGS=f"--xla_dump_to={tmp_path}/dump").returncode == 0
    assert len(list(tmp_path.glob("dump/*before_optimizations.txt"))) == 1
