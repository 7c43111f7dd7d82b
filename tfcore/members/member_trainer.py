"""The MemberTrainer: many models through the one training loop."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict, Unpack

import numpy as np
import tensorflow as tf

from ..backends.backend import Mode
from ..data.array_source import BatchSampler
from ..data.rows import LabelledArrays, Rows
from ..errors import InputError, require_whole
from ..graphs.precision import Precision
from ..metrics.metric import Metric
from ..metrics.scores import StackedScores
from ..modules.variables import build_model
from ..optimizers import Optimizer
from ..tf_internals import local_variables
from ..training.loop import LastStep
from ..training.objective import EncodeFunction
from ..training.step import Reduction, StepConfig
from ..training.trainer import Trainer
from ..typing import JsonObject, MetricState, MetricValues, NamedArrays, PerExampleFunction
from .member import Member
from .member_evaluation import MemberEvaluator
from .member_objective import MemberObjective
from .member_sampler import MemberSampler
from .member_step import MemberHyperparameters, MemberStep
from .stack import Stack


class TrainerOptions(TypedDict, total=False):
    """The keyword arguments of `Trainer`."""

    loss: PerExampleFunction | None
    metrics: Mapping[str, Metric | PerExampleFunction] | None
    encode: EncodeFunction | None
    reduction: Reduction
    seed: int
    mode: Mode
    strategy: tf.distribute.Strategy | None
    precision: Precision
    accumulate: int


class MemberTrainer(Trainer):
    """Trains several models at once. Each trains as it would alone, and each metric has a value per member.

    Example weights may be `[rows, folds]`: member `i` then has column `i % folds`, and only the rows that it weights
    above 0. `predict` returns `[rows, members, ...]`.

    Args:
      model: builds one member, with no member axis. It may be None if each `Member` has its own.
      optimizer: for all the members. A `Member` may replace its learning rate and weight decay.
      members: their number, or a `Member` for each.
      **options: as for `Trainer`.
    """

    _objective_type, _evaluator_type, _scores_type = MemberObjective, MemberEvaluator, StackedScores
    _evaluator: MemberEvaluator
    model: Stack

    def __init__(
        self,
        model: Callable[[], tf.Module] | None,
        optimizer: Optimizer,
        members: int | Sequence[Member],
        **options: Unpack[TrainerOptions],
    ) -> None:
        if not isinstance(members, Sequence):
            members = [Member()] * require_whole("members", members)
        if not members or not all(isinstance(member, Member) for member in members):
            raise InputError("members must be a number, or a list with a tfcore.Member for each model.")
        self.members = list(members)
        super().__init__(model, optimizer, **options)
        with self.devices.scope():
            self._hyperparameters = MemberHyperparameters(self.members, optimizer)
        self._state.other_variables = {
            "optimizer/members/stops": self._hyperparameters.stop_steps,
            "optimizer/members/diverged": self._hyperparameters.diverged,
        }
        self._checker.may_create_variables = False

    def __setattr__(self, name: str, value: object) -> None:
        if name == "optimizer":
            raise AttributeError("The members' rates come from the first optimizer; use a schedule to change them.")
        super().__setattr__(name, value)

    @property
    def active(self) -> np.ndarray:
        """Bool `[members]`: which the next step would train."""
        return (self._hyperparameters.stop_steps.numpy() > self.step) & ~self.diverged_members

    @property
    def diverged_members(self) -> np.ndarray:
        """Bool `[members]`: whose loss or weights have stopped being finite. They stop, and the others go on."""
        diverged = self._hyperparameters.diverged.numpy() > 0
        # The last update may have left weights that no loss has shown yet.
        for block, span in self.model.spans():
            for variable in block.trainable_variables:
                diverged[span] |= ~np.isfinite(variable.numpy()).reshape(block.size, -1).all(axis=1)
        return diverged

    def stop(self, members: int | Sequence[int] | np.ndarray) -> None:
        """Ends the training of these members, given by index or as a bool mask."""
        stop_steps, chosen = self._hyperparameters.stop_steps.numpy(), np.atleast_1d(members)
        if chosen.dtype != bool and len(set(chosen.tolist())) < len(chosen):
            raise InputError("stop takes distinct indices, or a mask of True and False.")
        chosen = chosen if chosen.dtype == bool else chosen.astype(int)
        stop_steps[chosen] = np.minimum(stop_steps[chosen], self.step)
        self._hyperparameters.stop_steps.assign(stop_steps)

    def member(self, index: int) -> tf.Module:
        """Returns a model of its own, with that member's present weights."""
        index = range(len(self.members))[index]
        module = self._build_member(self.members[index])
        [(block, span)] = [(block, span) for block, span in self.model.spans() if span.start <= index < span.stop]
        block.copy_to(module, index - span.start)
        return module

    def own_outputs(self, data: LabelledArrays | Rows) -> list[np.ndarray]:
        """Returns each member's outputs on its own rows: with a column of weights per fold, those of its fold."""
        rows = Rows.of(data)
        with self._evaluating(rows):
            return self._evaluator.own_outputs(rows)

    def updated_weights(self, chosen: np.ndarray, weights: NamedArrays) -> NamedArrays:
        """Returns `weights`, from an earlier `state()`, with the present ones for the members in the mask `chosen`."""
        result = {}
        for index, (block, span) in enumerate(self.model.spans()):
            for path, variable in block.stacked.items():
                name, now = f"model/blocks/{index}/stacked/{path}", variable.numpy()
                result[name] = np.where(chosen[span].reshape(-1, *[1] * (now.ndim - 1)), now, weights.get(name, now))
        return result

    def settings(self) -> JsonObject:
        each = [[member.seed, member.learning_rate, member.weight_decay, member.steps] for member in self.members]
        return super().settings() | {"members": each}

    def _build_model(self) -> Stack:
        self._seeds = [self.seed + at if member.seed is None else member.seed for at, member in enumerate(self.members)]
        self.members = [dataclasses.replace(m, seed=seed) for m, seed in zip(self.members, self._seeds, strict=True)]
        return Stack([self._build_member(member) for member in self.members], self._seeds)

    def _build_member(self, member: Member) -> tf.Module:
        source = member.model or self._model_source
        if isinstance(source, tf.Module):
            raise InputError("Members need a class or function that builds the model, not a ready module.")
        with local_variables():
            return build_model(source, member.seed or 0)

    def _build_step(self, config: StepConfig, initial_metrics: MetricState) -> MemberStep:
        return MemberStep(self._objective, config, self._state, initial_metrics, self._hyperparameters)

    def _sampler(self, rows: Rows, batch_size: int) -> BatchSampler:
        return MemberSampler(rows, batch_size, self._seeds).batches

    def _last_step_values(self, last_step: LastStep) -> MetricValues:
        return {}
