"""Fresh processes that run one at a time, a fraction of a second each, with clocks that stand still in between.

A shared machine's speed changes twofold from one minute to the next. Short turns give every process the same machine.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import time

_CONTEXT = multiprocessing.get_context("spawn")


class Runner:
    """Runs the generator `stages(*arguments)`, from one yield to the next when asked. The first needs no asking."""

    def __init__(self, stages, arguments, turn_seconds):
        self._name, self._turn_seconds = " ".join(map(str, arguments)), turn_seconds
        self._paused = _CONTEXT.RawValue("d")
        self._pipe, far_end = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(target=_serve, args=(stages, arguments, far_end, self._paused))
        self._process.start()
        far_end.close()

    def result(self):
        try:
            return self._pipe.recv()
        except EOFError:
            sys.exit(f"{self._name} failed.")

    def ask(self):
        self._stop()
        self._pipe.send(None)

    def finishes_in_turn(self):
        self._paused.value += time.monotonic() - self._stopped_at
        os.kill(self._process.pid, signal.SIGCONT)
        if self._pipe.poll(self._turn_seconds):
            return True
        self._stop()
        return False

    def end(self):
        self._pipe.send(None)
        self._process.join()

    def close(self):
        self._process.kill()

    def _stop(self):
        os.kill(self._process.pid, signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)
        self._stopped_at = time.monotonic()


@contextlib.contextmanager
def started(stages, each):
    """Starts a Runner for each `(arguments, turn_seconds)`, and waits for their first stages, which run in parallel."""
    with contextlib.ExitStack() as stack:
        runners = [stack.enter_context(contextlib.closing(Runner(stages, *own))) for own in each]
        for runner in runners:
            runner.result()
        yield runners
        for runner in runners:
            runner.end()


def in_turns(runners):
    """Runs each runner's next stage in alternating turns, and returns what each yields."""
    for runner in runners:
        runner.ask()
    busy = runners
    while busy:
        busy = [runner for runner in busy if not runner.finishes_in_turn()]
    return [runner.result() for runner in runners]


def _serve(stages, arguments, pipe, paused):
    # Python's errors are shown, but not the notices that TensorFlow's C++ prints whatever its log level.
    sys.stderr = os.fdopen(os.dup(2), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    real = time.monotonic

    def running_time():
        while True:
            before, now = paused.value, real()
            # A pause between the two readings would be subtracted from a time that does not include it.
            if paused.value == before:
                return now - before

    # tfcore paces its calls and checkpoints by these too.
    time.monotonic = time.perf_counter = running_time
    for result in stages(*arguments):
        pipe.send(result)
        pipe.recv()
