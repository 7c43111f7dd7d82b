"""The two back ends that need no compiler: a TensorFlow graph, and eager execution."""

from collections.abc import Callable

import tensorflow as tf

from ..graphs.tracing import trace
from ..typing import Nest
from .backend import Backend, Compiled


class Graph(Backend):
    """Runs the traced graph with TensorFlow's own kernels, as `tf.function` does."""

    name = "graph"

    def compile[Result](self, function: Callable[..., Result], *specs: Nest[tf.TensorSpec]) -> Compiled[Result]:
        traced = trace(function, *specs)
        return Compiled(traced, traced)


class Eager(Backend):
    """Runs the Python op by op, so that breakpoints and `.numpy()` work."""

    name = "eager"
    traces = False

    def compile[Result](self, function: Callable[..., Result], *specs: Nest[tf.TensorSpec]) -> Compiled[Result]:
        return Compiled(function, None)
