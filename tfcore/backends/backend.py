"""The interface of a back end, and the two that need no compiler: a TensorFlow graph, and eager execution."""

import abc
import dataclasses
from collections.abc import Callable
from typing import ClassVar, Literal

import tensorflow as tf

from ..graphs.tracing import trace
from ..typing import ConcreteFunction, Nest

type Mode = Literal["auto", "xla", "graph", "eager"]


class Unsupported(Exception):
    """A back end cannot run a function. The message is the reason."""


@dataclasses.dataclass(frozen=True)
class Compiled[Result]:
    """A function that is ready to call. `traced` is its graph, unless it runs eagerly."""

    run: Callable[..., Result]
    traced: ConcreteFunction | None

    def __call__(self, *arguments: Nest[tf.Tensor]) -> Result:
        return self.run(*arguments)


class Backend(abc.ABC):
    """Turns a function of tensors into a callable, or says why it cannot.

    To add one, subclass this, and list it in `Mode` and in `choice.py`.
    """

    # The `mode` that asks for it.
    name: ClassVar[Mode]
    # Ends the sentence "The loop runs ...".
    description: ClassVar[str]
    # Whether it runs a traced graph, and not the Python itself.
    traces: ClassVar[bool] = True
    # How much data the loop fetches at a time for several small steps.
    max_burst_bytes: ClassVar[int] = 2**23

    def objection(self, traced: ConcreteFunction, device_type: str) -> str | None:
        """Returns why it would run this function wrongly or slowly, or None. Only mode "auto" asks.

        The answer comes from the graph and the device, never from a stopwatch, so that two runs agree.
        """
        return None

    @abc.abstractmethod
    def compile[Result](self, function: Callable[..., Result], *specs: Nest[tf.TensorSpec]) -> Compiled[Result]:
        """Returns `function`, ready for arguments of these shapes and types.

        Raises:
          Unsupported: here, or at the result's first call.
        """


class Graph(Backend):
    """Runs the traced graph with TensorFlow's own kernels, as `tf.function` does."""

    name, description = "graph", "as a plain graph"

    def compile[Result](self, function: Callable[..., Result], *specs: Nest[tf.TensorSpec]) -> Compiled[Result]:
        traced = trace(function, *specs)
        return Compiled(traced, traced)


class Eager(Backend):
    """Runs the Python op by op, so that breakpoints and `.numpy()` work."""

    name, description, traces = "eager", "eagerly", False

    def compile[Result](self, function: Callable[..., Result], *specs: Nest[tf.TensorSpec]) -> Compiled[Result]:
        return Compiled(function, None)
