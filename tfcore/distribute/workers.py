"""The processes that train together. Each runs the same program, and they must call these methods in the same order."""

import contextlib
import io
import json
import zlib
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import tensorflow as tf

from ..errors import InputError, WorkerLost
from ..typing import JsonObject

# Any other worker's failure reaches this one as the failure of its next collective op.
_NETWORK_ERRORS = (
    *(tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError),
    *(tf.errors.DeadlineExceededError, tf.errors.FailedPreconditionError),
)


class Workers:
    """Collective operations between worker processes. For a process that trains alone they cost nothing."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy, ids = strategy, list[int]()
        strategy.experimental_distribute_values_from_function(lambda at: ids.append(at.replica_id_in_sync_group))
        self.count, self.index = strategy.num_replicas_in_sync // len(ids), ids[0] // len(ids)
        self._first_replica, self.is_chief = ids[0], self.index == 0
        self._all_sum = tf.function(self.all_sum, input_signature=[tf.TensorSpec([None], tf.int64)], autograph=False)

    def all_sum(self, tensor: tf.Tensor) -> tf.Tensor:
        """Returns the sum of every worker's `tensor`."""

        def own(at: tf.distribute.experimental.ValueContext) -> tf.Tensor:
            return tf.identity(tensor) if at.replica_id_in_sync_group == self._first_replica else tf.zeros_like(tensor)

        each = self._strategy.experimental_distribute_values_from_function(own)
        return self._strategy.reduce("SUM", each, None)

    def all_gather(self, number: int) -> list[int]:
        """Returns every worker's `number`."""
        if self.count == 1:
            return [number]
        with self.reporting_lost_workers():
            return self._all_sum(np.eye(self.count, dtype=np.int64)[self.index] * number).numpy().tolist()

    def from_chief[Result](self, make: Callable[[], Result]) -> Result:
        """Calls `make` on the chief alone. All workers get its result, which must be JSON, or its `InputError`."""
        if self.count == 1:
            return make()
        outcome: JsonObject = {}
        failure = None
        if self.is_chief:
            try:
                outcome = {"result": make()}
            except (InputError, OSError) as error:
                outcome, failure = {"refusal": str(error)}, error
        outcome = json.loads(self._broadcast(json.dumps(outcome, default=np.generic.item).encode(), 0))
        if "refusal" in outcome:
            raise failure or InputError(f"The chief stopped: {outcome['refusal']}")
        return outcome["result"]

    def arrays_from_chief(self, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if self.count == 1:
            return arrays
        np.savez(file := io.BytesIO(), **arrays)  # type: ignore[arg-type]
        return dict(np.load(io.BytesIO(self._broadcast(file.getvalue(), 0))))

    def require_same(self, describe: Callable[[], Mapping[str, object]]) -> None:
        """Raises an `InputError` if the workers describe other data or settings, whose gradients must not be added."""
        if self.count == 1:
            return
        own = json.dumps(describe(), default=str).encode()
        chiefs, *others = (json.loads(self._broadcast(own, index)) for index in range(self.count))
        for index, theirs in enumerate(others, 1):
            if names := [name for name in chiefs | theirs if chiefs.get(name) != theirs.get(name)]:
                raise InputError(
                    f"Worker {index} differs from the chief in {', '.join(names)}; give every worker the same program, "
                    "flags and whole data, and seed any shuffle."
                )

    def require_same_shapes(self, shapes: str) -> None:
        if self.count > 1 and len(set(self.all_gather(zlib.crc32(shapes.encode())))) > 1:
            raise InputError("The workers' batches differ in shape; give each the same dataset, and seed any shuffle.")

    @contextlib.contextmanager
    def reporting_lost_workers(self) -> Iterator[None]:
        """Turns the failure of a collective op into `WorkerLost`."""
        try:
            yield
        except tf.errors.OpError as error:
            is_relayed = "from a previous operation" in error.message
            if self.count == 1 or not (is_relayed or isinstance(error, _NETWORK_ERRORS)):
                raise
            raise WorkerLost(
                "Another worker has stopped or cannot be reached. Start every worker again with the same command; the "
                "run goes on from the chief's last checkpoint."
            ) from error

    def _broadcast(self, content: bytes, sender: int) -> bytes:
        size = self.all_gather(len(content))[sender]
        words = np.zeros(size // 8 + 1, np.int64)
        if self.index == sender:
            words.view(np.uint8)[:size] = np.frombuffer(content, np.uint8)
        with self.reporting_lost_workers():
            return self._all_sum(words).numpy().tobytes()[:size]
