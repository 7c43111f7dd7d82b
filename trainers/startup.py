"""Loads libraries with settings that suit the command's own process. The library itself never applies them."""

import importlib
import os
import platform
import sys
import threading
from typing import TYPE_CHECKING

from absl import flags

if TYPE_CHECKING:
    from tfcore.distribute.devices import Devices


def import_in_background(*modules: str) -> threading.Thread:
    """Imports modules on another thread, which runs while this one is in code that releases the GIL."""
    thread = threading.Thread(target=lambda: list(map(importlib.import_module, modules)))
    thread.start()
    return thread


def start_devices(values: flags.FlagValues, small_nets: bool = False) -> "Devices":
    """Loads TensorFlow, and returns the devices that the flags and TF_CONFIG ask for."""
    if values.device == "cpu" and "tensorflow" not in sys.modules:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # Or TensorFlow would still take the GPUs' memory.
    load_tensorflow(small_nets)
    import tensorflow as tf

    from tfcore.distribute.devices import Devices
    from tfcore.distribute.strategies import is_in_cluster, strategy

    if is_in_cluster():
        print("Waiting for the other workers in TF_CONFIG.", flush=True)
    devices = Devices(strategy(values.device or "auto", values.tpu))
    if devices.device_type != "CPU":
        # GPUs and TPUs would otherwise round the inputs of float32 products to 10 bits or fewer.
        tf.config.experimental.enable_tensor_float_32_execution(False)
    return devices


def load_tensorflow(small_nets: bool = False) -> None:
    """Imports TensorFlow quietly and without Keras. With `small_nets`, XLA is set up to compile those faster."""
    if "tensorflow" in sys.modules:
        return
    if small_nets:
        # This halves the time that XLA takes to compile them for a CPU, and they run no slower.
        os.environ.setdefault("XLA_FLAGS", "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Spares TensorFlow loading Keras, which tfcore does not use.
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    if platform.machine() == "x86_64":
        # TensorFlow leaves oneDNN off on older processors, where it too runs convolutions over twice as fast.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # While it loads, TensorFlow writes notices to the process's stderr whatever the log level.
    sys.stderr.flush()
    stderr, silence = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(silence, 2)
        tensorflow = importlib.import_module("tensorflow")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
        os.close(silence)
    tensorflow.get_logger().setLevel("ERROR")
