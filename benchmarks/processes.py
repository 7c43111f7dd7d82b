"""Runs and times commands in fresh processes."""

import os
import subprocess
import sys
import time

TFCORE = [sys.executable, "-m", "tfcore_trainers"]


def run_timed(*command):
    """Runs a command, and returns its seconds and its peak memory in MB."""
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024
