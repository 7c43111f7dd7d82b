"""The Trainer: a model, a loss and an optimizer behind one compiled loop."""

import contextlib
import itertools
import math
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tqdm

from ..data.array_source import Block, RowsFeed
from ..data.dataset_reader import Stream
from ..data.dataset_source import StreamFeed, stream_state
from ..data.rows import Rows
from ..data.sampler import Order
from ..data.steps import default_interval, next_multiple
from ..distribute.devices import Devices
from ..errors import Diverged, InputError, require_choice, require_range, require_whole
from ..graphs import fingerprint
from ..graphs.precision import PRECISIONS
from ..losses import Loss, cross_entropy
from ..metrics.metric import Metric
from ..metrics.scores import Scores
from ..modules.variables import named_variables, seeded, unmirrored
from ..optimizers import Optimizer
from .checkpointer import Keeper, Plan
from .checks.checker import Programs
from .checks.divergence import other_cause
from .checks.user_graph import ROWS
from .evaluation import Evaluation
from .lanes import Lanes
from .loop import Ending, Loop
from .objective import Objective, misfit
from .progress import Progress
from .state import State
from .step import Method

# Arguments that are read once. Assigning to an attribute of such a name would do nothing.
_FIXED = {"model", "loss", "metrics", "encode", "reduction", "seed", "mode", "strategy", "precision", "accumulate"}


class Trainer:
    """Trains and evaluates a `tf.Module`.

    Args:
      model: a class or function that builds the module, which then happens under `seed`; or a module. Its `__call__`
        takes a batch of inputs, and gets `training` (a bool) and `seed` (for stateless random ops) if it names them.
      optimizer: from `sgd`, `momentum` or `adam`.
      loss: `(labels, outputs)` to one value per example. The default is cross-entropy on logits.
      metrics: by name, each a `Metric` or a per-example function to average. A cross-entropy has accuracy and AUC.
      encode: TensorFlow ops that turn a batch of stored inputs, such as uint8 pixels, into what the model takes. Like
        the model, it gets `training` and `seed` if it names them.
      reduction: whether the gradient is of the batch's "mean" loss or its "sum".
      seed: decides the initial weights, the order of the rows and the model's random draws.
      mode: "xla", "graph", "eager" (to debug), or "auto" to choose from the model's ops and the device.
      strategy: any `tf.distribute` strategy that trains in step. The default is that of the enclosing scope.
      precision: "bfloat16" computes training's matrix products and convolutions in that type.
      accumulate: each replica takes its share of a batch in this many parts, to need less memory.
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
        strategy: tf.distribute.Strategy | None = None,
        precision: str = "float32",
        accumulate: int = 1,
    ) -> None:
        require_choice("reduction", reduction, ("mean", "sum"))
        require_choice("mode", mode, ("auto", "xla", "graph", "eager"))
        require_choice("precision", precision, PRECISIONS)
        require_whole("accumulate", accumulate)
        require_whole("seed", seed, least=0)
        require_range("seed", seed, below=2**31)
        _require_optimizer(optimizer)
        self._optimizer, self.seed = optimizer, int(seed)
        self._source, self._method = model, Method(optimizer, reduction, precision, int(accumulate))
        self.devices = Devices(strategy)
        if mode == "eager" and precision != "float32":
            raise InputError("bfloat16 needs a traced step; debug in float32, or use another mode.")
        if mode in ("eager", "graph") and self.devices.is_tpu:
            raise InputError(f"A TPU runs only what XLA compiles; use mode auto, not {mode}.")
        with self.devices.scope():
            self.model = self._build_model()
            self._lanes = self._make_lanes()
        self.initial_moments = _moments(self.model)
        loss = cross_entropy() if loss is None else loss if isinstance(loss, Loss) else Loss(loss)
        self._objective = self._OBJECTIVE(self.model, encode, loss, metrics, self.seed)
        self._state, self._progress = State(self.model, optimizer.slots, self._lanes, self.devices), Progress()
        self._programs = Programs(self._objective, self._method, self._state, self.devices, mode, self._EVALUATION)
        # The dataset in use, or the stored place in one, for the `train` call that reaches that step.
        self._stream_feed: StreamFeed | None = None
        self._stored_place: dict[str, np.ndarray] = {}
        self.chosen_mode, self._mode, self.mode_reason = mode, mode, ""
        # The step at which the optimizer's slots were new, and the weights at step 0.
        self._slots_since, self._initial_weights = 0, dict[str, np.ndarray]()
        self.compile_seconds = 0.0
        self.diverged: Diverged | None = None
        self.keeper: Keeper | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        is_built = hasattr(self, "keeper")
        if is_built and name in _FIXED and (name in vars(self) or type(self).__module__.startswith("tfcore.")):
            raise AttributeError(f"A Trainer's {name} is fixed; make a new Trainer, which may take trainer.model.")
        if is_built and name == "learning_rate" and type(self).__module__.startswith("tfcore."):
            raise AttributeError("The rate is the optimizer's; assign trainer.optimizer, or give it a schedule.")
        super().__setattr__(name, value)

    @property
    def optimizer(self) -> Optimizer:
        """Assigning another takes effect at the next step. One of the same kind keeps its state, such as momentum."""
        return self._optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        _require_optimizer(optimizer)
        if self.keeper:
            raise InputError("The optimizer cannot change inside a Run; change it between two, or use a schedule.")
        self._optimizer = optimizer
        self._start_slots(self.step if self._state.use_slots(optimizer.slots) else self._slots_since)

    @property
    def mode(self) -> str:
        """How the loop runs: "xla", "graph" or "eager". Until `train` is called, it is the `chosen_mode`."""
        return self._mode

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
        batch_size: int | None = None,
        steps: int | None = None,
        epochs: float | None = None,
        every: int | Sequence[int] | None = None,
        progress_bar: bool = False,
    ) -> Iterator[Scores]:
        """Checks and compiles, then returns an iterator that trains until `self.step` reaches `steps`.

        It yields the scores of the batches since the last yield: at each multiple of `every` (or of any of several
        intervals) and at the end. `data` is `(inputs, labels)`, `(inputs, labels, weights)` or `Rows`; or a
        `tf.data.Dataset` of such tuples, or a function from the number of an epoch to one.
        """
        feed = self._feed(data, batch_size)
        steps = feed.count_steps(steps, epochs)
        intervals = [default_interval(steps)] if every is None else np.atleast_1d(every).tolist()
        for interval in intervals:
            require_whole("every", interval)
        if self.step <= steps:
            self._take_up(feed)
        plan = Plan(feed, steps, intervals, self.keeper)
        self.devices.workers.require_alike(lambda: self._shared_choices(plan))
        reports = self._reports(plan, self._prepare(plan), progress_bar)
        if self.step < steps:
            message = "Nothing was trained: iterate over what train() returns, as in `for scores in ...`."
            plan.reminder = weakref.finalize(reports, warnings.warn, message, RuntimeWarning)
        elif self.step and not (self.keeper and self.keeper.had_reached(steps)):
            message = f"Nothing to train: the trainer is at step {self.step:,}, and the total to reach is {steps:,}"
            warnings.warn(f"{message}. For more, pass steps=trainer.step + N.", RuntimeWarning, stacklevel=2)
        return reports

    def evaluate(self, data: Any, *, batch_size: int | None = None) -> Scores:
        """Scores every row once and changes no state."""
        with self._evaluating(Stream(data, None) if Stream.takes(data) else Rows.of(data)) as (evaluation, pieces):
            return self._SCORES(self.step, evaluation.evaluate(pieces, batch_size))

    def predict(self, inputs: Any, *, batch_size: int | None = None) -> Any:
        """The model's outputs for each row, as NumPy arrays."""
        source = Stream(inputs, None, labelled=False) if Stream.takes(inputs) else Rows(inputs)
        with self._evaluating(source) as (evaluation, pieces):
            return evaluation.predict(pieces, batch_size)

    def forward(self, sample: Rows) -> Callable[[Any], Any]:
        """`predict` as TensorFlow ops, for a SavedModel. It takes any number of float32 rows shaped like `sample`'s."""
        rows = Rows(tf.nest.map_structure(lambda array: array.astype(np.float32), sample.sample(ROWS).host.inputs))
        with self._programs.evaluation(rows) as evaluation:
            return evaluation.forward(rows)

    def code_digests(self, layout: str) -> dict[str, str]:
        """Of the user's model, loss and updates, on training rows of that `Rows.layout`."""
        return self._programs.digests(layout)

    def settings(self) -> dict[str, Any]:
        """The arguments that shape the weights."""
        return {
            "seed": self.seed,
            "optimizer": self.optimizer.name,
            "learning_rate": self.optimizer.schedule.name,
            "weight_decay": self.optimizer.weight_decay,
            "clip_norm": self.optimizer.clip_norm,
            "loss": self._objective.loss.name,
            "reduction": self._method.reduction,
            "precision": None if self._method.precision == "float32" else self._method.precision,
        }

    def starts_alike(self) -> bool:
        """Whether the seed decides the initial weights. It does not for a ready module or an unseeded generator."""
        if isinstance(self._source, tf.Module):
            return False
        with unmirrored():
            return _moments(self._build_model()) == self.initial_moments

    def state(self) -> dict[str, np.ndarray]:
        """All that training needs in order to go on exactly, as copies. `restore` takes it back."""
        place = self._stream_feed.state(self.step) if self._stream_feed else self._stored_place
        since = {"slots_since": np.array(self._slots_since)} if self._slots_since else {}
        return {"step": np.array(self.step)} | since | place | self._progress.state() | self._state.values()

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        if self.keeper:
            raise InputError("A run's step cannot go back; restore only the weights, with restore_weights.")
        self._state.restore(state, ("model/", "optimizer/"))
        self._state.counter.assign(state["step"])
        if (since := int(state.get("slots_since", 0))) != self._slots_since:
            self._start_slots(since)
        self._progress.restore(state)
        self._stream_feed, self._stored_place = None, stream_state(state)
        self.diverged = None

    def restore_weights(self, state: Mapping[str, np.ndarray]) -> None:
        """Sets the model's variables from an earlier `state()`, and leaves the step and the optimizer as they are."""
        self._state.restore(state, ("model/",))

    def _start_slots(self, step: int) -> None:
        self._slots_since, self._method = step, self._method._replace(optimizer=self._optimizer.started_at(step))
        self._programs.use(self._method)

    def _build_model(self) -> tf.Module:
        return built(self._source, self.seed)

    def _make_lanes(self) -> Lanes:
        return Lanes()

    def _order(self, rows: Rows, batch_size: int) -> Any:
        return Order(len(rows), batch_size, self.seed)

    def _feed(self, data: Any, batch_size: Any) -> RowsFeed | StreamFeed:
        if Stream.takes(data):
            feed = self._stream_feed
            if feed and feed.stream.source is data and feed.stream.batch_size == batch_size:
                return feed
            return StreamFeed(Stream(data, batch_size), self._lanes.size, self.devices, self.step)
        rows = Rows.of(data)
        require_whole("batch_size", batch_size)
        return RowsFeed(rows, int(batch_size), self._lanes.size, self._order(rows, int(batch_size)), self.devices)

    def _take_up(self, feed: RowsFeed | StreamFeed) -> None:
        self._stream_feed, place, self._stored_place = None, self._stored_place, {}
        if isinstance(feed, StreamFeed):
            feed.restore(place, self.step)
            self._stream_feed = feed

    def _shared_choices(self, plan: Plan) -> dict[str, Any]:
        shapes = {name: variable.shape.as_list() for name, variable in self._state.variables().items()}
        own = {"step": self.step, "steps": plan.steps, "batch_size": plan.feed.batch_size, "variables": shapes}
        return self.settings() | own | {"accumulate": self._method.accumulate} | plan.feed.sample.digests

    @contextlib.contextmanager
    def _evaluating(self, source: Rows | Stream) -> Iterator[tuple[Evaluation, Iterable[Rows]]]:
        pieces = iter([source]) if isinstance(source, Rows) else source.pieces()
        first = next(pieces)
        with self._programs.evaluation(first) as evaluation:
            others = map(self._programs.checked, pieces)
            yield evaluation, [first] if first is source else itertools.chain([first], others)

    def _prepare(self, plan: Plan) -> Loop:
        started, feed = time.perf_counter(), plan.feed
        loop = self._programs.loop(feed.sample, feed.blank())
        self.compile_seconds += time.perf_counter() - started
        self._mode, self.mode_reason = loop.mode, loop.reason
        self._state.finish_restoring()
        if self.step == 0:
            self._initial_weights = {name: own.numpy() for name, own in named_variables(self.model).items()}
        self._progress.begin(self._objective.zero_sums(feed.sample))
        if plan.keeper:
            plan.keeper.before_training(plan, loop)
        return loop

    def _reports(self, plan: Plan, loop: Loop, progress_bar: bool) -> Iterator[Scores]:
        if plan.reminder:
            plan.reminder.detach()
        progress, feed, checked, has_paused = self._progress, plan.feed, None, True
        hidden = None if progress_bar else True  # None leaves it to whether stderr is a terminal.
        with tqdm.tqdm(total=plan.steps, initial=self.step, unit="step", leave=False, disable=hidden) as bar:
            while (step := self._checked_step(plan)) < plan.steps:
                if has_paused and not self._programs.is_current(loop):
                    loop, checked = self._prepare(plan), None
                with plan.keeper.calling(step) if plan.keeper else contextlib.nullcontext(False) as is_single:
                    started = time.perf_counter()
                    block = feed.block(step)
                    waited = time.perf_counter() - started
                    if isinstance(feed, StreamFeed):
                        self.devices.workers.require_same_batches(block.shapes)
                        if block is not checked:
                            loop, checked = self._programs.stream_loop(block, feed.batches_before(block)), block
                    fixed = plan.next_report(step), next_multiple(step, feed.window)
                    by_clock = step + (1 if is_single else progress.steps_per_call)
                    own_stop = min(*fixed, plan.next_checkpoint(step), block.stop, by_clock)
                    # Each worker has its own clock, but all must end their calls together.
                    stop = min(self.devices.workers.gathered(own_stop))
                    started = time.perf_counter() - waited
                    sums, ending = self._call(loop, plan, block, stop)
                    progress.add_call(sums, stop - step, time.perf_counter() - started)
                bar.update(stop - step)
                if stop in fixed:
                    progress.move_to_host()
                if has_paused := stop == fixed[0]:
                    yield self._scores(stop, ending)
        if plan.keeper:
            plan.keeper.after_training()

    def _checked_step(self, plan: Plan) -> int:
        if self.diverged:
            raise self.diverged
        if plan.keeper is not self.keeper:
            raise InputError("Call train() and iterate over it inside the run's `with` block.")
        return self.step

    def _call(self, loop: Loop, plan: Plan, block: Block, stop: int) -> tuple[Any, Ending]:
        try:
            sums, ending = loop(block, self._progress.carried, stop, plan.steps)
        except tf.errors.InvalidArgumentError as error:
            raise misfit(error) from error
        loss = ending.total_loss
        if math.isfinite(loss) and ending.weights_are_finite:
            return sums, ending
        what = "The weights were no longer finite by" if math.isfinite(loss) else f"The loss became {loss} at"
        with self.devices.scope():
            cause = self.devices.on_first(
                self._state.counter, lambda: other_cause(self._objective, self._initial_weights, block, self.step)
            )
        fix = cause or "start a new run with a lower learning rate or with clipping"
        self.diverged = Diverged(f"{what} step {self.step}; {fix}.", self.step)
        raise self.diverged

    def _scores(self, step: int, ending: Ending) -> Scores:
        totals, speed = self._progress.report()
        latest = self._lanes.latest(ending.learning_rate, ending.gradient_norm) | {"steps_per_second": speed}
        return self._SCORES(step, lambda: self._objective.figures(totals) | latest)


def _require_optimizer(optimizer: object) -> None:
    if not isinstance(optimizer, Optimizer):
        raise InputError(f"optimizer must come from tfcore.sgd, momentum or adam, not be {optimizer!r}.")


def _moments(model: tf.Module) -> list[float]:
    return fingerprint.moments(named_variables(model).values())


def built(model: tf.Module | Callable[[], tf.Module], seed: int) -> tf.Module:
    if not isinstance(model, tf.Module) and callable(model):
        with seeded(seed):
            model = model()
    if not isinstance(model, tf.Module) or not callable(model):
        raise InputError(f"The model must be a tf.Module with a __call__ method, not {type(model).__name__}.")
    return model
