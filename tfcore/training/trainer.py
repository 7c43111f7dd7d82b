"""The Trainer: the public entry to training, and the outer loop that calls the compiled one."""

import contextlib
import copy
import itertools
import math
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tqdm

from ..backends.backend import Backend, Mode
from ..backends.choice import BackendChoice
from ..data.array_source import ArraySource, BatchSampler
from ..data.chunks import BatchSource, Chunk
from ..data.dataset_reader import DatasetLike, DatasetReader, is_dataset, reporting_batch
from ..data.dataset_source import DatasetSource, dataset_position
from ..data.rows import ArraysLike, LabelledArrays, Rows
from ..data.sampler import Sampler
from ..data.steps import default_interval, next_multiple
from ..distribute.devices import Devices
from ..errors import Diverged, InputError, require_choice, require_whole
from ..graphs.fingerprint import moments
from ..graphs.precision import Precision
from ..losses import Loss, cross_entropy
from ..metrics.metric import Metric
from ..metrics.scores import Scores
from ..modules.variables import ModelSource, build_model, named_variables
from ..optimizers import Optimizer
from ..tf_internals import local_variables
from ..typing import JsonObject, MetricState, MetricValues, NamedArrays, PerExampleFunction, Tensors
from .checkpointer import Checkpointer
from .checks.checker import CodeChecker
from .checks.divergence import explain_divergence
from .checks.user_graph import PROBE_ROWS
from .evaluation import Evaluator, Predictions
from .loop import LastStep, Loop
from .objective import EncodeFunction, Objective, reporting_bad_rows
from .progress import Progress
from .state import TrainState
from .step import Reduction, Step, StepConfig

type Data = LabelledArrays | Rows | DatasetLike

# Arguments that are read once. Assigning to an attribute of such a name would do nothing.
_FIXED = {"model", "loss", "metrics", "encode", "reduction", "seed", "mode", "strategy", "precision", "accumulate"}
_MAX_BATCH_SHAPES = 64


class _Plan(NamedTuple):
    """The arguments of one call of `train`, and the checkpointer at that time."""

    source: BatchSource
    steps: int
    intervals: list[int]
    checkpointer: Checkpointer | None


class Trainer:
    """Trains and evaluates a `tf.Module`.

    Args:
      model: a class or function that builds the module, which then happens under `seed`; or a module. Its `__call__`
        maps a batch of inputs to outputs `[batch, ...]`, and gets `training` (a bool) and `seed` (int64 `[2]`, for
        stateless random ops) if it names them.
      optimizer: such as `tfcore.adam()`.
      loss: from `(labels, outputs)` to one value per example, `[batch]`. The default is cross-entropy on logits.
      metrics: by name, each a `Metric` or a per-example function to average. A cross-entropy has accuracy and AUC.
      encode: TensorFlow ops that turn a batch of stored inputs, such as uint8 pixels, into what the model takes. Like
        the model, it gets `training` and `seed` if it names them.
      reduction: whether the gradient is of the batch's "mean" loss or its "sum".
      seed: decides the initial weights, the order of the rows and the model's random draws.
      mode: the back end: "xla", "graph", "eager" (to debug), or "auto" to choose from the model's ops and the device.
      strategy: any synchronous `tf.distribute` strategy. The default is that of the enclosing scope.
      precision: "bfloat16" computes training's matrix products and convolutions in that type.
      accumulate: each replica takes its shard of a batch in this many microbatches, to need less memory.

    Attributes:
      model: the module.
      backend: what runs the loop, once `train` has been called.
      mode_reason: why mode "auto" passed over XLA, if it did.
      compile_seconds: the time spent checking, tracing and compiling for `train`.
      checkpointer: the `Run` that this trainer is in, if any.
    """

    _objective_type, _evaluator_type, _scores_type = Objective, Evaluator, Scores

    def __init__(
        self,
        model: ModelSource,
        optimizer: Optimizer,
        *,
        loss: PerExampleFunction | None = None,
        metrics: Mapping[str, Metric | PerExampleFunction] | None = None,
        encode: EncodeFunction | None = None,
        reduction: Reduction = "mean",
        seed: int = 0,
        mode: Mode = "auto",
        strategy: tf.distribute.Strategy | None = None,
        precision: Precision = "float32",
        accumulate: int = 1,
    ) -> None:
        require_choice("reduction", reduction, ("mean", "sum"))
        require_choice("precision", precision, ("float32", "bfloat16"))
        accumulate, seed = require_whole("accumulate", accumulate), require_whole("seed", seed, 0, below=2**31)
        _require_optimizer(optimizer)
        self._model_source, self.seed = model, seed
        self._config = StepConfig(optimizer, reduction, precision, accumulate)
        self.devices = Devices(strategy)
        self._backends = BackendChoice(mode, precision, self.devices)
        with self.devices.scope():
            self.model = self._build_model()
        self.initial_moments = moments(named_variables(self.model).values())
        loss = cross_entropy() if loss is None else loss if isinstance(loss, Loss) else Loss(loss)
        self._objective = self._objective_type(self.model, encode, loss, metrics, self.seed)
        self._state, self._progress = TrainState(self.model, optimizer.slots, self.devices), Progress()
        self._checker = CodeChecker(self._objective, optimizer.schedule, self._state, self.devices, self._backends)
        self._drop_compiled()
        # The dataset in use; or the position in one that a checkpoint held, until `train` is called.
        self._dataset: DatasetSource | None = None
        self._restored_position: NamedArrays = {}
        self._initial_weights: NamedArrays = {}
        self.requested_mode, self.mode_reason, self.compile_seconds = mode, "", 0.0
        self.backend: Backend | None = None
        self.diverged: Diverged | None = None
        self.checkpointer: Checkpointer | None = None

    def train(
        self,
        data: Data,
        *,
        batch_size: int | None = None,
        steps: int | None = None,
        epochs: float | None = None,
        every: int | Sequence[int] | None = None,
        progress_bar: bool = False,
    ) -> Iterator[Scores]:
        """Checks the data and compiles the loop, then returns an iterator that trains as you iterate over it.

        Args:
          data: `(inputs, labels)`, `(inputs, labels, weights)` or `Rows`; or a `tf.data.Dataset` of such tuples, or a
            function from the number of an epoch to one.
          batch_size: the rows in a step, over all devices. A dataset that is batched already needs none.
          steps, epochs: one of the two, as the total to reach. A trainer at step 100 takes 200 more for `steps=300`.
          every: the steps between yields, or several such intervals. The default gives at most 100 yields.
          progress_bar: shows one, if stderr is a terminal.

        Returns:
          An iterator of the scores of the batches since its last yield. It also yields after the last step.

        Raises:
          InputError: the data, the model or an argument cannot be used.
          Diverged: while iterating, the loss or the weights stopped being finite.
        """
        source = self._batch_source(data, batch_size)
        steps = source.count_steps(steps, epochs)
        intervals = [default_interval(steps)] if every is None else np.atleast_1d(every).tolist()
        for interval in intervals:
            require_whole("every", interval)
        if self.step <= steps:
            self._dataset = source if isinstance(source, DatasetSource) else None
            position, self._restored_position = self._restored_position, {}
            if self._dataset:
                self._dataset.restore(position, self.step)
        plan = _Plan(source, steps, intervals, self.checkpointer)
        self.devices.workers.require_same(lambda: self._describe(plan))
        reports = self._outer_loop(plan, self._prepare_loop(plan), progress_bar)
        if self.step < steps:
            return _warn_if_unused(reports)
        if self.step and not (self.checkpointer and self.checkpointer.had_reached(steps)):
            message = f"Nothing to train: the trainer is at step {self.step:,}, and the total to reach is {steps:,}"
            warnings.warn(f"{message}. For more, pass steps=trainer.step + N.", RuntimeWarning, stacklevel=2)
        return reports

    def _outer_loop(self, plan: _Plan, loop: Loop, progress_bar: bool) -> Iterator[Scores]:
        """Each turn fetches a chunk of batches, decides where to stop, and makes one call of the compiled loop."""
        source, steps, intervals, checkpointer = plan
        # The caller's code runs before the first turn and at each yield, and may change what the model reads.
        progress, checked_chunk, caller_has_run = self._progress, None, True
        hidden = None if progress_bar else True  # None hides it unless stderr is a terminal.
        with tqdm.tqdm(total=steps, initial=self.step, unit="step", leave=False, disable=hidden) as bar:
            while (step := self._step_to_continue_from(plan)) < steps:
                if caller_has_run and not self._is_current(loop):
                    loop, checked_chunk = self._prepare_loop(plan), None
                with checkpointer.around_call(step, steps) if checkpointer else contextlib.nullcontext(steps) as limit:
                    started = time.perf_counter()
                    chunk = source.chunk(step)
                    data_seconds = time.perf_counter() - started
                    if chunk.unchecked:  # It is from a dataset, whose rows are checked as they arrive.
                        self.devices.workers.require_same_shapes(chunk.shapes)
                        if chunk is not checked_chunk:
                            loop, checked_chunk = self._check_dataset_chunk(chunk, chunk.unchecked), chunk

                    stop, started = self._next_stop(plan, step, min(chunk.stop, limit)), time.perf_counter()
                    with reporting_bad_rows():
                        metric_state, last_step = loop(chunk, progress.on_device, stop, steps)
                    if not math.isfinite(last_step.loss_sum) or not last_step.weights_are_finite:
                        raise self._diverge(last_step, chunk)
                    progress.add_call(metric_state, stop - step, data_seconds + time.perf_counter() - started)
                bar.update(stop - step)
                is_report = stop == steps or any(stop % interval == 0 for interval in intervals)
                if is_report or stop % source.chunk_steps == 0:
                    progress.flush_to_host()
                if caller_has_run := is_report:
                    yield self._training_scores(last_step)
        if checkpointer:
            checkpointer.after_training()

    def _next_stop(self, plan: _Plan, step: int, limit: int) -> int:
        """Returns where a call ends: at `limit`, a report, a flush of the metrics, or after a quarter of a second."""
        fixed = [next_multiple(step, interval) for interval in (*plan.intervals, plan.source.chunk_steps)]
        stop = min(limit, plan.steps, *fixed, step + self._progress.steps_per_call)
        # Each worker times its own calls, but all must end them together.
        return min(self.devices.workers.all_gather(stop))

    def evaluate(self, data: Data, *, batch_size: int | None = None) -> Scores:
        """Returns the loss and the metrics over every row of `data`, which is as for `train`. It changes no variable.

        Args:
          batch_size: the rows to score at a time. The default follows the model's width.
        """
        with self._evaluating(DatasetReader(data, None) if is_dataset(data) else Rows.of(data)) as parts:
            return self._scores_type(self.step, self._evaluator.evaluate(parts, batch_size))

    def predict(self, inputs: ArraysLike | DatasetLike, *, batch_size: int | None = None) -> Predictions:
        """Returns the model's outputs for each row, as NumPy arrays `[rows, ...]` in the structure that it returns.

        Args:
          inputs: an array, or a dict or tuple of them; or a dataset of batches.
          batch_size: as for `evaluate`.
        """
        source = DatasetReader(inputs, None, has_labels=False) if is_dataset(inputs) else Rows(inputs)
        with self._evaluating(source) as parts:
            return self._evaluator.predict(parts, batch_size)

    def predict_function(self, sample: Rows) -> Callable[[Tensors], Tensors]:
        """Returns `predict` as TensorFlow ops, for a SavedModel. It takes float32 rows shaped like `sample`'s."""
        inputs = sample.sample(PROBE_ROWS).arrays.inputs
        rows = Rows(tf.nest.map_structure(lambda array: array.astype(np.float32), inputs))
        with self._evaluating(rows):
            return self._evaluator.predict_function(rows)

    @property
    def step(self) -> int:
        """How many updates the weights have had."""
        return int(self._state.counter.value().numpy())

    @property
    def mode(self) -> Mode:
        """The back end that runs the loop. Until `train` is called, it is the `requested_mode`."""
        return self.backend.name if self.backend else self.requested_mode

    @property
    def steps_per_second(self) -> float:
        """The speed over all steps so far, without compilation or the time spent in the caller's loop body."""
        return self.step / self._progress.seconds if self._progress.seconds else math.nan

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer. Assigning another takes effect at the next step, and one of the same kind keeps its state."""
        return self._config.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        _require_optimizer(optimizer)
        if self.checkpointer:
            raise InputError("The optimizer cannot change inside a Run; change it between two, or use a schedule.")
        self._config = self._config._replace(optimizer=optimizer)
        self._state.use_slots(optimizer.slots)
        self._checker.start_over(optimizer.schedule)
        self._drop_compiled()

    def __setattr__(self, name: str, value: object) -> None:
        is_built, is_subclass = hasattr(self, "checkpointer"), not type(self).__module__.startswith("tfcore.")
        if is_built and name in _FIXED and (name in vars(self) or not is_subclass):
            raise AttributeError(f"A Trainer's {name} is fixed; make a new Trainer, which may take trainer.model.")
        if is_built and name == "learning_rate" and not is_subclass:
            raise AttributeError("The rate is the optimizer's; assign trainer.optimizer, or give it a schedule.")
        super().__setattr__(name, value)

    def state(self) -> NamedArrays:
        """Returns copies of all that training needs to go on exactly, such as `model/PATH` for each variable."""
        position = self._dataset.state(self.step) if self._dataset else self._restored_position
        return self._state.values() | position | self._progress.state()

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Goes back to an earlier `state()`: its step, weights, optimizer state and position in a dataset."""
        if self.checkpointer:
            raise InputError("A run's step cannot go back; restore only the weights, with restore_weights.")
        slots_since = self._state.slots_since
        self._state.restore(state)
        if self._state.slots_since != slots_since:
            self._drop_compiled()
        self._progress.restore(state)
        self._dataset, self._restored_position, self.diverged = None, dataset_position(state), None

    def restore_weights(self, state: Mapping[str, np.ndarray]) -> None:
        """Sets the model's variables from an earlier `state()`, and leaves the step and the optimizer as they are."""
        self._state.restore_variables(state, ("model/",))

    def settings(self) -> JsonObject:
        """Returns the arguments that decide the weights, which a `Run` compares when it resumes."""
        optimizer, reduction, precision, _ = self._config
        return {
            "seed": self.seed,
            "optimizer": optimizer.name,
            "learning_rate": optimizer.schedule.name,
            "weight_decay": optimizer.weight_decay,
            "clip_norm": optimizer.clip_norm,
            "loss": self._objective.loss.name,
            "reduction": reduction,
            "precision": None if precision == "float32" else precision,
        }

    def code_digests(self, layout: str) -> dict[str, str]:
        """Returns digests of the user's model, loss and updates, traced on training rows of that `Rows.layout`."""
        with self._current_code():
            return self._checker.digests(layout)

    def seed_decides_initial_weights(self) -> bool:
        """Builds the model again to find out. It does not for a ready module, or with an unseeded generator."""
        if isinstance(self._model_source, tf.Module):
            return False
        with local_variables():
            return moments(named_variables(self._build_model()).values()) == self.initial_moments

    def _build_model(self) -> tf.Module:
        return build_model(self._model_source, self.seed)

    def _build_step(self, config: StepConfig, initial_metrics: MetricState) -> Step:
        return Step(self._objective, config, self._state, initial_metrics)

    def _sampler(self, rows: Rows, batch_size: int) -> BatchSampler:
        return Sampler(len(rows), batch_size, self.seed).batches

    def _batch_source(self, data: Data, batch_size: int | None) -> BatchSource:
        sub_batches = self._objective.sub_batches
        if not is_dataset(data):
            rows, batch_size = Rows.of(data), require_whole("batch_size", batch_size)
            return ArraySource(rows, batch_size, sub_batches, self._sampler(rows, batch_size), self.devices)
        if self._dataset and self._dataset.reader.source is data and self._dataset.reader.batch_size == batch_size:
            return self._dataset
        return DatasetSource(DatasetReader(data, batch_size), sub_batches, self.devices, self.step)

    def _describe(self, plan: _Plan) -> JsonObject:
        """Returns what must be the same on every worker."""
        shapes = {name: variable.shape.as_list() for name, variable in self._state.variables().items()}
        sizes = {"step": self.step, "steps": plan.steps, "batch_size": plan.source.batch_size, "variables": shapes}
        return self.settings() | sizes | {"accumulate": self._config.accumulate} | plan.source.sample.digests

    def _prepare_loop(self, plan: _Plan) -> Loop:
        """Checks the user's code against the data, and returns the compiled loop."""
        started, sample = time.perf_counter(), plan.source.sample
        with self._current_code():
            self._checker.check(sample, training=True)
            loop = self._loop_for(sample, plan.source.blank_chunk(), is_rare=False)
        self.compile_seconds += time.perf_counter() - started
        self.backend, self.mode_reason, self._rare_shapes = loop.backend, loop.backend_reason, 0
        self._state.finish_restoring()
        if self.step == 0:
            self._initial_weights = {name: each.numpy() for name, each in named_variables(self.model).items()}
        self._progress.begin(loop.step.initial_metrics)
        if plan.checkpointer:
            plan.checkpointer.before_training(plan.source, plan.steps, loop)
        return loop

    def _check_dataset_chunk(self, chunk: Chunk, rows: Rows) -> Loop:
        """Checks a dataset's rows as they arrive. Returns their loop, which is another if their batches are short."""
        loop = self._loops.get(chunk.shapes)
        with contextlib.nullcontext() if loop else self._current_code():
            with reporting_batch(chunk.batches_before):
                self._checker.check(rows, training=True)
            self._rare_shapes += not loop
            if self._rare_shapes > _MAX_BATCH_SHAPES:
                raise InputError(f"The dataset's batches have over {_MAX_BATCH_SHAPES} shapes; pad them to fewer.")
            return loop or self._loop_for(rows, chunk, is_rare=True)

    def _loop_for(self, rows: Rows, chunk: Chunk, is_rare: bool) -> Loop:
        loop = self._loops.get(chunk.shapes)
        # An eager loop costs nothing to make, and its model may have changed in ways that no trace showed.
        if not loop or not loop.backend.traces:
            config = self._config._replace(optimizer=copy.replace(self.optimizer, first_step=self._state.slots_since))
            step = self._build_step(config, self._objective.dry_runs[rows.layout].initial_metrics)
            self.devices.refuse_misplaced(step.variables)
            is_sharded = config.accumulate > 1 or self.devices.is_replicated
            merge_rules = self._checker.merge_rules(rows) if is_sharded else None
            loop = self._loops[chunk.shapes] = Loop(step, chunk, self.devices, self._backends, merge_rules, is_rare)
        return loop

    def _step_to_continue_from(self, plan: _Plan) -> int:
        if self.diverged:
            raise self.diverged
        if plan.checkpointer is not self.checkpointer:
            raise InputError("Call train() and iterate over it inside the run's `with` block.")
        return self.step

    def _diverge(self, last_step: LastStep, chunk: Chunk) -> Diverged:
        def explain() -> str:
            return explain_divergence(last_step.loss_sum, self._objective, self._initial_weights, chunk, step)

        with self.devices.scope():
            step = self.step
            self.diverged = Diverged(self.devices.on_first_replica(self._state.counter, explain), step)
        return self.diverged

    def _training_scores(self, last_step: LastStep) -> Scores:
        totals, speed = self._progress.take_report()
        extras = self._last_step_values(last_step) | {"steps_per_second": speed}
        return self._scores_type(self.step, lambda: self._objective.metric_values(totals) | extras)

    def _last_step_values(self, last_step: LastStep) -> MetricValues:
        return {"learning_rate": last_step.learning_rate, "gradient_norm": last_step.gradient_norm}

    @contextlib.contextmanager
    def _evaluating(self, source: Rows | DatasetReader) -> Iterator[Iterable[Rows]]:
        """Yields the rows, checked: a list of one for arrays, or an iterator over a dataset's parts."""
        parts = iter([source]) if isinstance(source, Rows) else source.parts()
        first = next(parts)
        with self._current_code():
            self._checker.check(first, training=False)
            self._state.finish_restoring()
            others = (self._checker.check(rows, training=False) for rows in parts)
            with self.devices.workers.reporting_lost_workers(), tf.device(self.devices.loop_device):
                yield [first] if first is source else itertools.chain([first], others)

    def _is_current(self, loop: Loop) -> bool:
        if self._checker.code_has_changed():
            self._drop_compiled()
        return loop in self._loops.values()

    @contextlib.contextmanager
    def _current_code(self) -> Iterator[None]:
        """Encloses work that may run the user's Python. Before it, drops what was compiled from older values."""
        if self._checker.code_has_changed():
            self._drop_compiled()
        yield
        self._checker.remember_values()  # A model may count its own calls.

    def _drop_compiled(self) -> None:
        self._loops: dict[str, Loop] = {}  # By `Chunk.shapes`.
        self._rare_shapes = 0
        backend = self._backends.for_evaluation
        self._evaluator = self._evaluator_type(self._objective, self.devices, backend, self._checker.mixes_rows)


def _warn_if_unused(reports: Iterator[Scores]) -> Iterator[Scores]:
    """Wraps `reports` in an iterator that warns if it is dropped without having been started."""

    def started() -> Iterator[Scores]:
        warning.detach()
        yield from reports

    message = "Nothing was trained: iterate over what train() returns, as in `for scores in ...`."
    warning = weakref.finalize(iterator := started(), warnings.warn, message, RuntimeWarning)
    return iterator


def _require_optimizer(optimizer: object) -> None:
    if not isinstance(optimizer, Optimizer):
        raise InputError(f"optimizer must be one of tfcore's, such as tfcore.adam(), not {optimizer!r}.")
