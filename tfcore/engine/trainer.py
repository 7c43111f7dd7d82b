"""The Trainer: a model, a loss and an optimizer behind one compiled loop."""

import functools
import math
import time
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tqdm

from ..errors import Diverged, InputError, require_callable, require_choice, require_range, require_whole
from . import fingerprint
from .evaluation import Evaluation
from .intervals import count_steps, default_interval, next_multiple
from .lanes import Lanes
from .loop import Ending, Loop
from .losses import Loss, cross_entropy
from .metrics import Metric
from .objective import Objective, misfit
from .optimizers import Optimizer
from .order import Order
from .plan import Keeper, Plan
from .programs import Programs
from .progress import Progress
from .rows import Rows
from .scores import Scores
from .state import State
from .variables import seeded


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

    _OBJECTIVE, _EVALUATION, _SCORES = Objective, Evaluation, Scores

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
        if loss is not None:
            require_callable("The loss", loss, "labels", "outputs")
        self.optimizer, self.seed = optimizer, int(seed)
        self._source, self._reduction = model, reduction
        self.model = self._build_model()
        self.initial_moments = fingerprint.moments(self.model.variables)
        loss = cross_entropy() if loss is None else loss if isinstance(loss, Loss) else Loss(loss)
        self._objective = self._OBJECTIVE(self.model, encode, loss, metrics, self.seed)
        self._lanes = self._make_lanes()
        self._state, self._progress = State(self.model, optimizer.slots, self._lanes), Progress()
        self._programs = Programs(self._objective, optimizer, reduction, self._state, mode, self._EVALUATION)
        self.mode, self.mode_reason = mode, ""
        self.compile_seconds = 0.0
        self.diverged: Diverged | None = None
        self.keeper: Keeper | None = None

    @property
    def step(self) -> int:
        """How many updates the weights have had."""
        return int(self._state.counter.value().numpy())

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
        plan = Plan(rows, int(batch_size), steps, intervals, self.keeper)
        reports = self._reports(plan, self._prepare(plan), progress_bar)
        if self.step < steps:
            message = "Nothing was trained: iterate over what train() returns, as in `for scores in ...`."
            plan.reminder = weakref.finalize(reports, warnings.warn, message, RuntimeWarning)
        return reports

    def evaluate(self, data: Any, *, batch_size: int | None = None) -> Scores:
        """Scores every row once and changes no state."""
        rows = Rows.of(data)
        with self._programs.evaluation(rows) as evaluation:
            return self._SCORES(self.step, evaluation.evaluate(rows, batch_size))

    def predict(self, inputs: Any, *, batch_size: int | None = None) -> Any:
        """The model's outputs for each row, as NumPy arrays."""
        rows = Rows(inputs)
        with self._programs.evaluation(rows) as evaluation:
            return evaluation.predict(rows, batch_size)

    def forward(self, sample: Rows) -> Callable[[Any], Any]:
        """`predict` as TensorFlow ops, for a SavedModel. It takes any number of float32 rows shaped like `sample`'s."""
        rows = Rows(tf.nest.map_structure(lambda array: array[:1].astype(np.float32), sample.host.inputs))
        with self._programs.evaluation(rows) as evaluation:
            return evaluation.forward(rows)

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
        return {"step": np.array(self.step)} | self._progress.state() | self._state.values()

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        if self.keeper:
            raise InputError("A run's step cannot go back; restore only the weights, with restore_weights.")
        self._state.restore(state, ("model/", "optimizer/"))
        self._state.counter.assign(state["step"])
        self._progress.restore(state)
        self.diverged = None

    def restore_weights(self, state: Mapping[str, np.ndarray]) -> None:
        """Sets the model's variables from an earlier `state()`, and leaves the step and the optimizer as they are."""
        self._state.restore(state, ("model/",))

    def _build_model(self) -> tf.Module:
        return built(self._source, self.seed)

    def _make_lanes(self) -> Lanes:
        return Lanes()

    def _rows_per_step(self, plan: Plan) -> int:
        return plan.batch_size

    def _order(self, plan: Plan) -> Any:
        return Order(len(plan.rows), plan.batch_size, self.seed)

    def _prepare(self, plan: Plan) -> Loop:
        started = time.perf_counter()
        loop = self._programs.loop(plan.rows, self._rows_per_step(plan))
        self.compile_seconds += time.perf_counter() - started
        self.mode, self.mode_reason = loop.mode, loop.reason
        self._state.finish_restoring()
        self._progress.begin(self._objective.zero_sums(plan.rows))
        if plan.keeper:
            plan.keeper.before_training(plan, loop)
        return loop

    def _reports(self, plan: Plan, loop: Loop, progress_bar: bool) -> Iterator[Scores]:
        if plan.reminder:
            plan.reminder.detach()
        progress, order = self._progress, self._order(plan)
        window = functools.lru_cache(1)(lambda first, steps: tf.constant(order.batches(first, steps)))
        hidden = None if progress_bar else True  # None leaves it to whether stderr is a terminal.
        with tqdm.tqdm(total=plan.steps, initial=self.step, unit="step", leave=False, disable=hidden) as bar:
            while (step := self._checked_step(plan)) < plan.steps:
                if self._programs.are_stale():
                    loop = self._prepare(plan)
                if plan.keeper:
                    plan.keeper.before_call(step)
                report_at, window_end = plan.next_report(step), next_multiple(step, loop.window)
                stop = min(report_at, plan.next_checkpoint(step), window_end, step + progress.steps_per_call)
                started = time.perf_counter()
                sums, ending = self._call(loop, plan, window(window_end - loop.window, loop.window), stop)
                progress.add_call(sums, stop - step, time.perf_counter() - started)
                bar.update(stop - step)
                if stop in (report_at, window_end):
                    progress.move_to_host()
                if stop == report_at:
                    yield self._scores(stop, ending)
        if plan.keeper:
            plan.keeper.after_training()

    def _checked_step(self, plan: Plan) -> int:
        if self.diverged:
            raise self.diverged
        if plan.keeper is not self.keeper:
            raise InputError("Call train() and iterate over it inside the run's `with` block.")
        return self.step

    def _call(self, loop: Loop, plan: Plan, order: tf.Tensor, stop: int) -> tuple[Any, Ending]:
        try:
            sums, ending = loop(plan.rows, order, self._progress.carried, stop, plan.steps)
        except tf.errors.InvalidArgumentError as error:
            raise misfit(error) from error
        loss = ending.total_loss
        if math.isfinite(loss) and ending.weights_are_finite:
            return sums, ending
        what = "The weights were no longer finite by" if math.isfinite(loss) else f"The loss became {loss} at"
        fix = "start a new run with a lower learning rate or with clipping"
        self.diverged = Diverged(f"{what} step {self.step}; {fix}.", self.step)
        raise self.diverged

    def _scores(self, step: int, ending: Ending) -> Scores:
        totals, speed = self._progress.report()
        latest = self._lanes.latest(ending.learning_rate, ending.gradient_norm) | {"steps_per_second": speed}
        return self._SCORES(step, lambda: self._objective.figures(totals) | latest)


def built(model: tf.Module | Callable[[], tf.Module], seed: int) -> tf.Module:
    if not isinstance(model, tf.Module) and callable(model):
        with seeded(seed):
            model = model()
    if not isinstance(model, tf.Module) or not callable(model):
        raise InputError(f"The model must be a tf.Module with a __call__ method, not {type(model).__name__}.")
    return model
