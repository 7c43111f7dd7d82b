"""The MemberTrainer: many models through the one training loop."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.rows import Rows
from ..errors import InputError, require_whole
from ..metrics.scores import MemberScores
from ..modules.variables import unmirrored
from ..optimizers import Optimizer
from ..training.trainer import Trainer, built
from .member import Member
from .member_evaluation import MemberEvaluation
from .member_objective import MemberObjective
from .member_sampler import MemberOrder
from .member_step import MemberLanes
from .stack import Stack


class MemberTrainer(Trainer):
    """A `Trainer` of several models at once. Each trains as it would alone, and each figure has a value per member.

    `members` is their number, or a `Member` for each. `model` builds one of them, with no member axis; it may be None
    if each has its own. Example weights may be `[rows, folds]`: member `i` then has column `i % folds`, and only the
    rows that it weights above 0.
    """

    _OBJECTIVE, _EVALUATION, _SCORES = MemberObjective, MemberEvaluation, MemberScores
    _lanes: MemberLanes

    def __init__(
        self,
        model: Callable[[], tf.Module] | None,
        optimizer: Optimizer,
        members: int | Sequence[Member],
        **options: Any,
    ) -> None:
        if not isinstance(members, Sequence):
            require_whole("members", members)
            members = [Member()] * members
        if not members or not all(isinstance(member, Member) for member in members):
            raise InputError("members must be a number, or a list with a tfcore.Member for each model.")
        self._given = members
        super().__init__(model, optimizer, **options)
        self._programs.makes_variables = False

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "optimizer":
            raise AttributeError("The members' rates come from the first optimizer; use a schedule to change them.")
        super().__setattr__(name, value)

    @property
    def active(self) -> np.ndarray:
        """Which members the next step would train."""
        return (self._lanes.stops.numpy() > self.step) & ~self.diverged_members

    @property
    def diverged_members(self) -> np.ndarray:
        """Which have reached a loss or weights that are not finite. They stop, and the others go on."""
        return self._lanes.have_diverged()

    def stop(self, members: Any) -> None:
        """Ends the training of these members, given by index or as a mask."""
        stops, members = self._lanes.stops.numpy(), np.atleast_1d(members)
        if members.dtype != bool and len(set(members.tolist())) < len(members):
            raise InputError("stop takes distinct indices, or a mask of True and False.")
        members = members if members.dtype == bool else members.astype(int)
        stops[members] = np.minimum(stops[members], self.step)
        self._lanes.stops.assign(stops)

    def member(self, index: int) -> tf.Module:
        """A model of its own, with that member's present weights."""
        index = range(len(self.members))[index]
        module = self._build_member(self.members[index])
        [(block, span)] = [(block, span) for block, span in self.model.spans() if span.start <= index < span.stop]
        block.copy_to(module, index - span.start)
        return module

    def own_outputs(self, data: Any) -> list[np.ndarray]:
        """For each member, its outputs on its own rows: with a column of weights per fold, those of its fold."""
        rows = Rows.of(data)
        with self._programs.evaluation(rows) as evaluation:
            return evaluation.own_outputs(rows)  # type: ignore[attr-defined]

    def merged(self, chosen: np.ndarray, weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """`weights`, from an earlier `state()`, with the `chosen` members' replaced by their present ones."""
        result = {}
        for index, (block, span) in enumerate(self.model.spans()):
            for path, variable in block.stacked.items():
                name, now = f"model/blocks/{index}/stacked/{path}", variable.numpy()
                result[name] = np.where(chosen[span].reshape(-1, *[1] * (now.ndim - 1)), now, weights.get(name, now))
        return result

    def settings(self) -> dict[str, Any]:
        own = [[member.seed, member.learning_rate, member.weight_decay, member.steps] for member in self.members]
        return super().settings() | {"members": own}

    def _build_model(self) -> tf.Module:
        self.members = [
            dataclasses.replace(member, seed=self.seed + index) if member.seed is None else member
            for index, member in enumerate(self._given)
        ]
        self._seeds = [member.seed or 0 for member in self.members]
        return Stack([self._build_member(member) for member in self.members], self._seeds)

    def _build_member(self, member: Member) -> tf.Module:
        source = member.model or self._source
        if isinstance(source, tf.Module):
            raise InputError("Members need a class or function that builds the model, not a ready module.")
        with unmirrored():
            return built(source, member.seed or 0)

    def _make_lanes(self) -> MemberLanes:
        return MemberLanes(self.model, self.members, self.optimizer)

    def _order(self, rows: Rows, batch_size: int) -> MemberOrder:
        return MemberOrder(rows, batch_size, self._seeds)
