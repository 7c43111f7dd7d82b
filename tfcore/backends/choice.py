"""The choice of a back end, for the training loop and for everything else that runs a model."""

from collections.abc import Callable

from ..distribute.devices import Devices
from ..errors import InputError, require_choice
from ..graphs.precision import Precision
from ..typing import ConcreteFunction
from .backend import Backend, Compiled, Eager, Graph, Mode, Unsupported
from .xla import Xla

XLA, GRAPH, EAGER = Xla(), Graph(), Eager()
_BY_MODE = {backend.name: backend for backend in (XLA, GRAPH, EAGER)}
# Mode "auto" tries these in order, and falls back on a plain graph.
_PREFERRED = (XLA,)


class BackendChoice:
    """Picks back ends from a Trainer's `mode`, its devices and its traced step."""

    def __init__(self, mode: Mode, precision: Precision, devices: Devices) -> None:
        require_choice("mode", mode, ("auto", *_BY_MODE))
        self._traces = mode == "auto" or _BY_MODE[mode].traces
        if not self._traces and precision != "float32":
            raise InputError("bfloat16 needs a traced step; debug in float32, or use another mode.")
        if mode not in ("auto", "xla") and devices.is_tpu:
            raise InputError(f"A TPU runs only what XLA compiles; use mode auto, not {mode}.")
        self._mode, self._devices = mode, devices
        # Only training is compiled: large forward batches gain too little to repay a compilation.
        self.for_evaluation: Backend = GRAPH if self._traces else EAGER

    def for_training[Result](
        self, step: ConcreteFunction | None, compile: Callable[[Backend], Compiled[Result]], is_rare: bool
    ) -> tuple[Backend, Compiled[Result], str]:
        """Returns the first back end that takes the step, its compiled loop, and why any before it was passed over.

        Args:
          step: the traced training step. It is None only in mode "eager", for code that cannot be traced.
          compile: compiles the loop with a back end and calls it once, so that it raises any `Unsupported`.
          is_rare: few steps will have these shapes, so compiling would take longer than it saves.
        """
        is_tpu, reason = self._devices.is_tpu, ""
        if self._mode != "auto":
            candidates = [_BY_MODE[self._mode]]
        else:
            candidates = [XLA] if is_tpu else [GRAPH] if is_rare else [*_PREFERRED, GRAPH]
        for backend in candidates:
            try:
                if self._mode == "auto" and (objection := backend.objection(step, self._devices.device_type)):
                    raise Unsupported(objection)
                return backend, compile(backend), reason
            except Unsupported as error:
                reason = str(error)
        if is_tpu:
            fix = "change the model, or use mode xla" if self._mode == "auto" else "change the model"
            raise InputError(f"A TPU runs only what XLA compiles, but {reason}; {fix}.")
        raise InputError(f"{reason}; use mode auto or graph.")

    def for_loop_and_shards(self, backend: Backend) -> tuple[Backend, Backend]:
        """Returns the back ends for a loop that splits its batches, and for the work on each shard.

        One device compiles the whole loop. `strategy.run` cannot be compiled, so with replicas the loop is a graph
        around compiled shards; and a TPU's `strategy.run` compiles those by itself.
        """
        if not backend.traces:
            return backend, backend
        if not self._devices.is_replicated:
            return backend, GRAPH
        return GRAPH, GRAPH if self._devices.is_tpu else backend

    def try_tracing[Result](self, trace: Callable[[], Result]) -> Result | None:
        """Returns `trace()`, or None if that fails in mode "eager", where code may call `.numpy()`."""
        try:
            return trace()
        except Exception as error:
            if self._traces or isinstance(error, InputError):
                raise
            return None
