"""The interface of a back end: it turns a function of tensors into a callable, or says why it cannot."""

import abc
import dataclasses
from collections.abc import Callable
from typing import ClassVar

import tensorflow as tf

from ..typing import ConcreteFunction, Mode, Nest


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
    """A way to run functions of tensors. To add one, subclass this, and list it in `choice.py` and in `Mode`."""

    # The `mode` that asks for it.
    name: ClassVar[Mode]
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
