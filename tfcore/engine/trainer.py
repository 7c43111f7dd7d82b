"""The Trainer: a model, a loss and an optimizer behind one compiled loop."""

import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
import tqdm

from ..errors import Diverged, InputError, require_choice, require_range, require_whole
from . import fingerprint
from .evaluation import Evaluation
from .intervals import count_steps, default_interval, next_multiple
from .loop import Ending, Loop
from .losses import Loss, cross_entropy
from .metrics import Metric
from .objective import Objective, misfit
from .optimizers import Optimizer
from .order import Order
from .progress import Progress
from .rows import Rows
from .scores import Scores
from .step import Step
from .variables import assign, named_variables, seeded


class Keeper(Protocol):
    """What a Trainer needs from the run directory that keeps it."""

    checkpoint_every: int | None

    def before_training(self, rows: Rows, batch_size: int, loop: Loop) -> None: ...

    def before_call(self, step: int) -> None: ...


class Trainer:
    """Trains and evaluates a `tf.Module`.

    Args:
      model: a class or function that builds the module, which then happens under `seed`; or a module. Its `__call__`
        takes a batch of inputs, and gets `training` (a bool) and `seed` (for stateless random ops) if it names them.
      optimizer: from `sgd`, `momentum` or `adam`.
      loss: `(labels, outputs)` to one value per example. The default is cross-entropy on logits.
      metrics: by name, each a `Metric` or a per-example function to average. A cross-entropy has accuracy and AUC.
      encode: TensorFlow ops that turn a batch of stored inputs, such as uint8 pixels, into what the model takes.
      reduction: whether the gradient is of the batch's "mean" loss or its "sum".
      seed: decides the initial weights, the order of the rows and the model's random draws.
      mode: "xla", "graph", "eager" (to debug), or "auto" to choose from the model's ops and the device.
    """

    def __init__(
        self,
        model: tf.Module | Callable[[], tf.Module],
        optimizer: Optimizer,
        *,
        loss: Callable[[Any, Any], tf.Tensor] | None = None,
        metrics: Mapping[str, Metric | Callable[[Any, Any], tf.Tensor]] | None = None,
        encode: Callable[[Any], Any] | None = None,
        reduction: str = "mean",
        seed: int = 0,
        mode: str = "auto",
    ) -> None:
        require_choice("reduction", reduction, ("mean", "sum"))
        require_choice("mode", mode, ("auto", "xla", "graph", "eager"))
        require_whole("seed", seed, least=0)
        require_range("seed", seed, below=2**31)
        if not isinstance(optimizer, Optimizer):
            raise InputError(f"optimizer must come from tfcore.sgd, momentum or adam, not be {optimizer!r}.")
        self.optimizer, self.seed = optimizer, int(seed)
        self._source, self._reduction, self._mode = model, reduction, mode
        self.model = self._build_model()
        self.initial_moments = fingerprint.moments(self.model.variables)
        loss = cross_entropy() if loss is None else loss if isinstance(loss, Loss) else Loss(loss)
        self._objective = Objective(self.model, encode, loss, metrics, self.seed)
        self._evaluation = Evaluation(self._objective, eager=mode == "eager")
        self._counter = tf.Variable(0, trainable=False, dtype=tf.int64)
        self._progress = Progress()
        self._step: Step | None = None
        self._loops: dict[tuple[str, int, int], Loop] = {}
        self._unassigned: dict[str, np.ndarray] = {}
        self.mode, self.mode_reason = mode, ""
        self.compile_seconds = 0.0
        self.diverged: Diverged | None = None
        self.keeper: Keeper | None = None

    @property
    def step(self) -> int:
        """How many updates the weights have had."""
        return int(self._counter.value().numpy())

    @property
    def steps_per_second(self) -> float:
        """Over all steps so far, without compilation or the time spent in the caller's loop body."""
        return self.step / self._progress.seconds if self._progress.seconds else math.nan

    def train(
        self,
        data: Any,
        *,
        batch_size: int,
        steps: int | None = None,
        epochs: float | None = None,
        every: int | Sequence[int] | None = None,
        progress_bar: bool = False,
    ) -> Iterator[Scores]:
        """Checks and compiles, then returns an iterator that trains until `self.step` reaches `steps`.

        It yields the scores of the batches since the last yield: at each multiple of `every` (or of any of several
        intervals) and at the end. `data` is `(inputs, labels)`, `(inputs, labels, weights)` or `Rows`.
        """
        rows = Rows.of(data)
        require_whole("batch_size", batch_size)
        steps = count_steps(len(rows), batch_size, steps, epochs)
        intervals = [default_interval(steps)] if every is None else np.atleast_1d(every).tolist()
        for interval in intervals:
            require_whole("every", interval)
        started = time.perf_counter()
        loop = self._loop(rows, int(batch_size))
        loop.compile(rows)
        self.compile_seconds += time.perf_counter() - started
        self.mode, self.mode_reason = loop.mode, loop.reason
        if self.keeper:
            self.keeper.before_training(rows, int(batch_size), loop)
        self._assign_restored()
        self._progress.begin(self._objective.zero_sums(rows))
        return self._reports(loop, rows, Order(len(rows), batch_size, self.seed), steps, intervals, progress_bar)

    def evaluate(self, data: Any, *, batch_size: int | None = None) -> Scores:
        """Scores every row once and changes no state."""
        rows = Rows.of(data)
        self._prepare_pass(rows, batch_size)
        self._objective.check_labels(rows, self._objective.sample_outputs(rows))
        return Scores(self.step, self._evaluation.evaluate(rows, batch_size))

    def predict(self, inputs: Any, *, batch_size: int | None = None) -> Any:
        """The model's outputs for each row, as NumPy arrays."""
        rows = Rows(inputs)
        self._prepare_pass(rows, batch_size)
        return self._evaluation.predict(rows, batch_size)

    def settings(self) -> dict[str, Any]:
        """The arguments that shape the weights."""
        return {
            "seed": self.seed,
            "optimizer": self.optimizer.name,
            "learning_rate": self.optimizer.schedule.name,
            "weight_decay": self.optimizer.weight_decay,
            "clip_norm": self.optimizer.clip_norm,
            "loss": self._objective.loss.name,
            "reduction": self._reduction,
        }

    def starts_alike(self) -> bool:
        """Whether the seed decides the initial weights. It does not for a ready module or an unseeded generator."""
        if isinstance(self._source, tf.Module):
            return False
        return fingerprint.moments(self._build_model().variables) == self.initial_moments

    def state(self) -> dict[str, np.ndarray]:
        """All that training needs in order to go on exactly, as copies. `restore` takes it back."""
        variables = {name: variable.numpy() for name, variable in self.variables().items()}
        return {"step": np.array(self.step)} | self._progress.state() | variables | self._unassigned

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        stored = {name: value for name, value in state.items() if name.startswith(("model/", "optimizer/"))}
        variables = self.variables()
        # Slots, and variables that the model makes on its first call, may not exist until there is data.
        ready = stored if self._step else {name: value for name, value in stored.items() if name in variables}
        assign(variables, ready)
        self._unassigned = {name: value for name, value in stored.items() if name not in ready}
        self._counter.assign(state["step"])
        self._progress.restore(state)
        self.diverged = None

    def variables(self) -> dict[str, tf.Variable]:
        """The model's and the optimizer's variables, under their names in a checkpoint."""
        if self._step:
            return self._step.variables
        return {f"model/{name}": variable for name, variable in named_variables(self.model).items()}

    def _build_model(self) -> tf.Module:
        model = self._source
        if not isinstance(model, tf.Module) and callable(model):
            with seeded(self.seed):
                model = model()
        if not isinstance(model, tf.Module) or not callable(model):
            raise InputError(f"The model must be a tf.Module with a __call__ method, not {type(model).__name__}.")
        return model

    def _try_out(self, rows: Rows) -> None:
        if self._step:
            self._objective.try_out(rows)
            return
        existing = set(self.variables())
        with seeded(self.seed):
            self._objective.try_out(rows)
        self._step = Step(self._objective, self.optimizer, self._reduction)
        if self._unassigned:
            self._unassigned |= {name: self._step.variables[name].numpy() for name in existing}

    def _assign_restored(self) -> None:
        if self._unassigned:
            assign(self.variables(), self._unassigned)
            self._unassigned = {}

    def _prepare_pass(self, rows: Rows, batch_size: int | None) -> None:
        if batch_size is not None:
            require_whole("batch_size", batch_size)
        if not self._objective.has_tried(rows):
            self._try_out(rows)
        self._assign_restored()

    def _loop(self, rows: Rows, batch_size: int) -> Loop:
        self._try_out(rows)
        assert self._step is not None
        key = (rows.layout, len(rows), batch_size)
        if key not in self._loops:
            zeros = self._objective.zero_sums(rows)
            self._loops[key] = Loop(self._step, self._counter, rows, batch_size, zeros, self._mode)
        return self._loops[key]

    def _reports(
        self, loop: Loop, rows: Rows, order: Order, steps: int, intervals: list[int], progress_bar: bool
    ) -> Iterator[Scores]:
        progress = self._progress
        window_from = functools.lru_cache(1)(lambda first: tf.constant(order.batches(first, loop.window)))
        hidden = None if progress_bar else True  # None leaves it to whether stderr is a terminal.
        with tqdm.tqdm(total=steps, initial=self.step, unit="step", leave=False, disable=hidden) as bar:
            while (step := self.step) < steps:
                if self.diverged:
                    raise self.diverged
                report_at = min([steps, *(next_multiple(step, interval) for interval in intervals)])
                window_end = next_multiple(step, loop.window)
                stop = min(report_at, window_end, step + progress.steps_per_call)
                if self.keeper:
                    self.keeper.before_call(step)
                    stop = min(stop, next_multiple(step, self.keeper.checkpoint_every or steps))
                started = time.perf_counter()
                sums, ending = self._call(loop, rows, window_from(window_end - loop.window), stop, steps)
                progress.add_call(sums, stop - step, time.perf_counter() - started)
                bar.update(stop - step)
                if stop in (report_at, window_end):
                    progress.move_to_host()
                if stop == report_at:
                    yield self._scores(stop, ending)

    def _call(self, loop: Loop, rows: Rows, order: tf.Tensor, stop: int, steps: int) -> tuple[Any, Ending]:
        try:
            sums, ending = loop(rows, order, self._progress.carried, stop, steps)
        except tf.errors.InvalidArgumentError as error:
            raise misfit(error) from error
        loss = ending.total_loss
        if math.isfinite(loss) and ending.weights_are_finite:
            return sums, ending
        what = "The weights were no longer finite by" if math.isfinite(loss) else f"The loss became {loss} at"
        self.diverged = Diverged(f"{what} step {self.step}; lower the learning rate or clip the gradients.", self.step)
        raise self.diverged

    def _scores(self, step: int, ending: Ending) -> Scores:
        totals, speed = self._progress.report()
        rate, norm = ending.learning_rate, ending.gradient_norm
        latest = {"learning_rate": rate, "gradient_norm": norm, "steps_per_second": speed}
        return Scores(step, lambda: self._objective.figures(totals) | latest)
