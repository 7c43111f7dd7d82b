"""Cutting a grid into groups that each fit one stack, and training one such group."""

import dataclasses
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..distribute.devices import Devices
from ..errors import InputError
from ..jobs.stopping import EarlyStopping, Memory, check_interval
from ..layers import MLP, SlimMLP
from ..members.blocks import are_worth_padding
from ..members.member import Member
from ..members.member_trainer import MemberTrainer
from ..tables.table_recipe import TableRecipe
from .folds import Folds
from .grid import Trial

# A group holds at most this many members, and about this many float32 values.
_MAX_MEMBERS, _MAX_VALUES = 256, 2**26
# XLA never frees what it has compiled, about 7 MB a group, so any further groups run as plain graphs.
_MAX_COMPILED = 64
_COPIES_OF_WEIGHTS, _STEPS_BETWEEN_NEWS = 8, 500


class Unit(NamedTuple):
    """A member for each fold."""

    trial: Trial
    seed: int

    @property
    def name(self) -> str:
        return f"{self.trial.name}@{self.seed}"


class Outcome(NamedTuple):
    """The logits of every fold's held-out rows in turn, and for each fold whether its member diverged."""

    logits: np.ndarray
    diverged: np.ndarray


@dataclasses.dataclass(frozen=True)
class Groups:
    folds: Folds
    classes: int
    recipe: TableRecipe
    devices: Devices

    def plan(self, units: Sequence[Unit]) -> list[list[Unit]]:
        """The slowest first, so that the cores finish together. It depends on nothing but the grid and the data."""
        groups: list[list[Unit]] = []
        for unit in sorted(units, key=lambda unit: (unit.trial.depth, unit.trial.width, unit)):
            if groups and self._fit_together([*groups[-1], unit]):
                groups[-1].append(unit)
            else:
                groups.append([unit])
        # Each activation then covers one slice of the stack.
        return sorted(map(sorted, groups), key=lambda group: -len(group) * max(map(self._weight_count, group)))

    def trainer(self, group: Sequence[Unit], place: int) -> MemberTrainer:
        """For the group at that `place` in the plan. Only one thread may call it, as it seeds a global generator."""
        recipe, folds, nets = self.recipe, self.folds, dict[tuple[tuple[int, ...], int], MLP]()

        def build(unit: Unit) -> SlimMLP:
            # Variables are slow to make, and a seed gives nets of one shape the same ones.
            if (key := (unit.trial.hidden, unit.seed)) not in nets:
                nets[key] = dataclasses.replace(recipe, hidden=key[0]).build((folds.width,), self.classes)
            if type(nets[key]) is not MLP:
                raise InputError("A sweep trains MLPs; for other models use a tfcore.MemberTrainer.")
            return SlimMLP.sharing(nets[key], unit.trial.activation)

        members = [
            Member(unit.seed, unit.trial.learning_rate, model=lambda unit=unit: build(unit))  # type: ignore[misc]
            for unit in group
            for _ in range(folds.count)
        ]
        return MemberTrainer(
            None,
            dataclasses.replace(recipe, learning_rate=1.0).make_optimizer(),
            members,
            metrics={},
            encode=lambda rows: folds.encode(rows.shape[0] // len(members), rows),
            reduction=recipe.reduction,
            mode="graph"
            if recipe.mode == "auto" and place >= _MAX_COMPILED and not self.devices.is_tpu
            else recipe.mode,
            strategy=self.devices.strategy,
            precision=recipe.precision,
            accumulate=recipe.accumulate,
        )

    def train(self, trainer: MemberTrainer, tell: Callable[[float], None], halt: threading.Event) -> Iterator[Outcome]:
        """`tell` gets each further share of the work as it is done. Yields nothing if `halt` is set meanwhile."""
        recipe, folds, told = self.recipe, self.folds, 0.0
        assert recipe.steps is not None
        stopping = EarlyStopping(Memory(), trainer, recipe.patience, check_interval(folds.rows_each, recipe.batch_size))
        every = stopping.interval if recipe.patience else _STEPS_BETWEEN_NEWS
        for scores in trainer.train(folds.train, batch_size=recipe.batch_size, steps=recipe.steps, every=every):
            if halt.is_set():
                return
            tell(scores.step / recipe.steps - told)
            told = scores.step / recipe.steps
            if recipe.patience:
                stopping.check(trainer.evaluate(folds.validation)["loss"])
                if stopping.is_done:
                    break
        tell(1 - told)
        diverged = trainer.diverged_members
        stopping.keep_best()
        outputs = trainer.own_outputs(folds.validation)
        diverged |= [not np.isfinite(own).all() for own in outputs]
        for start in range(0, len(outputs), folds.count):
            yield Outcome(np.concatenate(outputs[start : start + folds.count]), diverged[start : start + folds.count])

    def _sizes(self, unit: Unit) -> list[int]:
        return [self.folds.width, *unit.trial.hidden, self.classes]

    def _weight_count(self, unit: Unit) -> int:
        return sum(inputs * outputs for inputs, outputs in itertools.pairwise(self._sizes(unit)))

    def _fit_together(self, group: Sequence[Unit]) -> bool:
        """The last unit is the largest."""
        count, largest = self.folds.count, group[-1]
        activations = 3 * max(64, self.recipe.batch_size) * sum(self._sizes(largest))
        outputs = 3 * len(self.folds.labels[0]) * self.classes
        values = _COPIES_OF_WEIGHTS * self._weight_count(largest) + activations + outputs
        return (
            group[0].trial.depth == largest.trial.depth
            and len(group) * count <= min(_MAX_MEMBERS, _MAX_VALUES / values)
            and are_worth_padding([self._sizes(unit) for unit in group] * count)
        )
