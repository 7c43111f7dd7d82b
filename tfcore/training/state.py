"""The variables that training advances: the step counter, the model's variables and the optimizer's slots."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from ..distribute.devices import Devices
from ..modules.variables import assign, named_variables, refuse_other_shapes
from ..typing import NamedArrays


class TrainState:
    """Finds those variables under their names in a checkpoint, and saves and restores their values.

    Attributes:
      counter: the number of steps taken.
      slots_since: the step at which the optimizer's slots were last zeroed.
      other_variables: any more that a checkpoint must hold, by name.
    """

    def __init__(self, model: tf.Module, slot_names: tuple[str, ...], devices: Devices) -> None:
        with devices.scope():
            self.counter = tf.Variable(0, trainable=False, dtype=tf.int64)
        self._model, self._slot_names, self._devices, self.slots_since = model, slot_names, devices, 0
        self._slots: dict[object, list[tf.Variable]] = {}
        self.other_variables: dict[str, tf.Variable] = {}
        # Restored values wait here for a model that makes its variables on its first call.
        self._deferred: NamedArrays = {}
        self._assigned: set[str] = set()
        self._prefixes: tuple[str, ...] = ()
        self.create_slots_together()

    def create_slots_together(self) -> None:
        """Creates the missing slots now if there are other workers, as a mirrored variable needs them all."""
        if self._devices.workers.count > 1:
            self.variables()

    def use_slots(self, names: tuple[str, ...]) -> None:
        """Switches to another optimizer's slots. They keep their values if their names are the same."""
        if names != self._slot_names:
            self._slot_names, self._slots, self.slots_since = names, {}, int(self.counter.value())
            self.create_slots_together()

    def slots(self, variable: tf.Variable) -> list[tf.Variable]:
        """Returns the optimizer's state for this variable, which starts as zeros."""
        if variable.ref() not in self._slots:
            with self._devices.scope():
                self._slots[variable.ref()] = [tf.Variable(tf.zeros_like(variable), False) for _ in self._slot_names]
        return self._slots[variable.ref()]

    def variables(self) -> dict[str, tf.Variable]:
        """Returns `model/PATH` for each variable that the model holds now, and `optimizer/PATH/SLOT` for its slots."""
        found = dict(self.other_variables)
        for name, variable in named_variables(self._model).items():
            found[f"model/{name}"] = variable
            if variable.trainable:
                names = [f"optimizer/{name}/{slot}" for slot in self._slot_names]
                found |= dict(zip(names, self.slots(variable), strict=True))
        return found

    def values(self) -> NamedArrays:
        """Returns copies of the step and of every variable."""
        values = {"step": np.array(self.counter.value())} | self._deferred
        if self.slots_since:
            values["slots_since"] = np.array(self.slots_since)
        for name, variable in self.variables().items():
            value = np.asarray(variable.numpy())
            # NumPy could store text objects only by pickling them.
            values[name] = value.astype(bytes) if value.dtype == object else value
        return values

    def restore(self, values: Mapping[str, np.ndarray]) -> None:
        """Takes back the result of `values()`."""
        self.restore_variables(values, ("model/", "optimizer/"))
        self.counter.assign(values["step"])
        self.slots_since = int(values.get("slots_since", 0))

    def restore_variables(self, values: Mapping[str, np.ndarray], prefixes: tuple[str, ...]) -> None:
        """Sets the variables whose names have one of the `prefixes`. `finish_restoring` sets those made later."""
        self._deferred = {name: value for name, value in values.items() if name.startswith(prefixes)}
        self._prefixes = prefixes
        variables = self._restorable()
        assign(variables, {name: value for name, value in self._deferred.items() if name in variables})
        self._assigned = set(variables)
        if self._assigned == self._deferred.keys():
            self._deferred = {}

    def finish_restoring(self) -> None:
        """Sets the variables that the model's first call has made, and refuses values that are still left over."""
        if self._deferred:
            variables = self._restorable()
            refuse_other_shapes(variables, self._deferred)
            late = variables.keys() - self._assigned
            assign({name: variables[name] for name in late}, {name: self._deferred[name] for name in late})
            self._deferred = {}

    def _restorable(self) -> dict[str, tf.Variable]:
        return {name: variable for name, variable in self.variables().items() if name.startswith(self._prefixes)}
