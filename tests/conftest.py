from pathlib import Path

import pytest
from tfcore_trainers.startup import load_tensorflow


def pytest_configure(config):
    if config.getoption("numprocesses") and not hasattr(config, "workerinput"):
        return  # This process only hands out the tests.
    # As in the command, so that runs in this process and in others agree to the bit.
    load_tensorflow(small_nets=True)
    import tensorflow as tf

    # Two logical CPUs stand in for two GPUs. They must be set up before any op runs.
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


def shared(name):
    folder = Path(__file__).resolve().parents[2] / "shared" / "data" / name
    if not folder.is_dir():
        pytest.skip(f"the public data is not in ../shared/data/{name}")
    return folder


@pytest.fixture
def mnist():
    return shared("mnist")


@pytest.fixture
def public_tables():
    return shared("tables")


@pytest.fixture(autouse=True)
def own_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
