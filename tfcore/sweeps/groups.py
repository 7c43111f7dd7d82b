"""Divides a sweep's nets into groups that each fit one `MemberTrainer`, and trains such a group."""

import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..distribute.devices import Devices
from ..errors import InputError
from ..jobs.stopping import EarlyStopping, MemoryStorage, check_interval
from ..layers import MLP
from ..members.blocks import are_worth_padding
from ..members.member import Member
from ..members.member_mlp import MemberMLP
from ..members.member_trainer import MemberTrainer
from ..tables.table_recipe import TableRecipe
from .folds import Folds
from .grid import Trial

# A group holds at most this many members, and about this many float32 values.
MAX_MEMBERS, MAX_VALUES = 256, 2**26
# XLA never frees what it has compiled, about 7 MB a group, so any further groups run as plain graphs.
MAX_XLA_GROUPS = 64
COPIES_OF_WEIGHTS, PROGRESS_INTERVAL = 8, 500


class Replicate(NamedTuple):
    """A trial with one seed. It has a member for each fold."""

    trial: Trial
    seed: int

    @property
    def name(self) -> str:
        return f"{self.trial.name}@{self.seed}"


class ValidationOutput(NamedTuple):
    """What a sweep keeps of a trained replicate. The names of the fields are part of the stored format.

    Attributes:
      logits: `[rows, classes]` for the validation rows of each fold in turn. Two classes have one column.
      diverged: `[folds]`, whether each fold's member diverged.
    """

    logits: np.ndarray
    diverged: np.ndarray


@dataclasses.dataclass(frozen=True)
class GroupTrainer:
    """Plans and trains groups of replicates. `recipe` has the hyperparameters that the grid does not vary."""

    folds: Folds
    classes: int
    recipe: TableRecipe
    devices: Devices

    def plan(self, replicates: Sequence[Replicate]) -> list[list[Replicate]]:
        """Returns the groups, slowest first so that the cores finish together. The machine has no part in it."""
        groups: list[list[Replicate]] = []
        for replicate in sorted(replicates, key=lambda each: (each.trial.depth, each.trial.width, each)):
            if groups and self._fit_together([*groups[-1], replicate]):
                groups[-1].append(replicate)
            else:
                groups.append([replicate])
        # Each activation then covers one slice of the stack.
        return sorted(map(sorted, groups), key=lambda group: -len(group) * max(map(self._weight_count, group)))

    def make_trainer(self, group: Sequence[Replicate], index: int) -> MemberTrainer:
        """Returns the trainer of the group at `index` in the plan. Not thread-safe: it seeds a global generator."""
        recipe, folds, nets = self.recipe, self.folds, dict[tuple[tuple[int, ...], int], MLP]()

        def build(replicate: Replicate) -> MemberMLP:
            # Variables are slow to make, so nets with the same shape and seed share their initial ones.
            if (key := (replicate.trial.hidden, replicate.seed)) not in nets:
                nets[key] = dataclasses.replace(recipe, hidden=key[0]).build_model((folds.width,), self.classes)
            if type(nets[key]) is not MLP:
                raise InputError("A sweep trains MLPs; for other models use a tfcore.MemberTrainer.")
            return MemberMLP.sharing(nets[key], replicate.trial.activation)

        members = [
            Member(replicate.seed, replicate.trial.learning_rate, model=functools.partial(build, replicate))
            for replicate in group
            for _ in range(folds.count)
        ]
        options = recipe.trainer_options(self.devices.strategy) | {"metrics": {}, "reduction": recipe.reduction}
        options["encode"] = lambda rows: folds.encode(rows.shape[0] // len(members), rows)
        if recipe.mode == "auto" and index >= MAX_XLA_GROUPS and not self.devices.is_tpu:
            options["mode"] = "graph"
        return MemberTrainer(None, dataclasses.replace(recipe, learning_rate=1.0).make_optimizer(), members, **options)

    def train(
        self, trainer: MemberTrainer, on_progress: Callable[[float], None], cancel: threading.Event
    ) -> Iterator[ValidationOutput]:
        """Trains a group, and yields the output of each of its replicates.

        Args:
          trainer: From `make_trainer`.
          on_progress: Gets the share of the group's work that was done since the last call.
          cancel: Once it is set, training ends and nothing is yielded.
        """
        recipe, folds, done = self.recipe, self.folds, 0.0
        assert recipe.steps is not None
        interval = check_interval(folds.rows_per_member, recipe.batch_size)
        stopping = EarlyStopping(MemoryStorage(), trainer, recipe.patience, interval)
        every = interval if recipe.patience else PROGRESS_INTERVAL
        for scores in trainer.train(folds.train, batch_size=recipe.batch_size, steps=recipe.steps, every=every):
            if cancel.is_set():
                return
            on_progress(scores.step / recipe.steps - done)
            done = scores.step / recipe.steps
            if recipe.patience:
                stopping.update(trainer.evaluate(folds.validation))
                if stopping.should_stop:
                    break
        on_progress(1 - done)
        diverged = trainer.diverged_members
        stopping.restore_best_weights()
        outputs = trainer.own_outputs(folds.validation)
        diverged |= [not np.isfinite(logits).all() for logits in outputs]
        for start in range(0, len(outputs), folds.count):
            members = slice(start, start + folds.count)
            yield ValidationOutput(np.concatenate(outputs[members]), diverged[members])

    def _layer_sizes(self, replicate: Replicate) -> list[int]:
        return [self.folds.width, *replicate.trial.hidden, self.classes]

    def _weight_count(self, replicate: Replicate) -> int:
        return sum(inputs * outputs for inputs, outputs in itertools.pairwise(self._layer_sizes(replicate)))

    def _fit_together(self, group: Sequence[Replicate]) -> bool:
        """Returns whether one trainer can hold the group with little padding. Its last replicate is the largest."""
        count, largest = self.folds.count, group[-1]
        activations = 3 * max(64, self.recipe.batch_size) * sum(self._layer_sizes(largest))
        outputs = 3 * len(self.folds.labels[0]) * self.classes
        values = COPIES_OF_WEIGHTS * self._weight_count(largest) + activations + outputs
        return (
            group[0].trial.depth == largest.trial.depth
            and len(group) * count <= min(MAX_MEMBERS, MAX_VALUES / values)
            and are_worth_padding([self._layer_sizes(replicate) for replicate in group] * count)
        )
