"""Run directories: logs, checkpoints and resumption."""
