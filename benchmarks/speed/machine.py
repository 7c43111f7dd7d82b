"""Prints the processor, the versions and the best rate of a large float32 matrix product, as JSON."""

import importlib.metadata
import json
import os
import platform
import re
import timeit
from pathlib import Path

import jax
import numpy as np
import tensorflow as tf

SIDE = 2048
LIBRARIES = ("tfcore", "tensorflow", "keras", "torch", "jax", "optax", "scikit-learn")

matrix = np.random.default_rng(0).standard_normal((SIDE, SIDE), "f")
in_tensorflow, in_jax = tf.constant(matrix), jax.device_put(matrix)
products = [
    lambda: in_tensorflow @ in_tensorflow,
    lambda: (in_jax @ in_jax).block_until_ready(),
    lambda: matrix @ matrix,
]
seconds = min(min(timeit.repeat(product, number=1, repeat=20)) for product in products)

about = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else f"model name: {platform.processor()}"
name = re.search(r"model name\s*: (.*)", about)
processor = (name[1] if name else platform.machine()) + " with AVX-512" * ("avx512f" in about)
versions = {"Python": platform.python_version()} | {name: importlib.metadata.version(name) for name in LIBRARIES}
print(
    json.dumps({"processor": processor, "cores": os.cpu_count(), "flops": 2 * SIDE**3 / seconds, "versions": versions})
)
