"""Every variable that training advances: the step, the model's, and the optimizer's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ..distribute.devices import Devices
from ..modules.variables import assign, named_variables, refuse_other_shapes
from .lanes import Lanes


class State:
    def __init__(self, model: tf.Module, slot_names: tuple[str, ...], lanes: Lanes, devices: Devices) -> None:
        with devices.scope():
            self.counter = tf.Variable(0, trainable=False, dtype=tf.int64)
        self._model, self._slot_names, self.lanes, self._devices = model, slot_names, lanes, devices
        self._slots: dict[Any, list[tf.Variable]] = {}
        # Stored values wait here for a model that makes its variables on its first call.
        self._waiting: Mapping[str, np.ndarray] = {}
        self._assigned: set[str] = set()
        self._prefixes: tuple[str, ...] = ()
        self.complete()

    def complete(self) -> None:
        """Making a mirrored variable takes every worker, so none may be left for the chief's next save to make."""
        if self._devices.workers.count > 1:
            self.variables()

    def use_slots(self, names: tuple[str, ...]) -> bool:
        """For another optimizer. Returns whether the slots start anew, which they do unless it has the same ones."""
        is_other = names != self._slot_names
        if is_other:
            self._slot_names, self._slots = names, {}
            self.complete()
        return is_other

    def slots(self, variable: tf.Variable) -> list[tf.Variable]:
        if variable.ref() not in self._slots:
            with self._devices.scope():
                self._slots[variable.ref()] = [tf.Variable(tf.zeros_like(variable), False) for _ in self._slot_names]
        return self._slots[variable.ref()]

    def variables(self) -> dict[str, tf.Variable]:
        """Those that the model holds now and their slots, under their names in a checkpoint."""
        found = self.lanes.variables()
        for name, variable in named_variables(self._model).items():
            found[f"model/{name}"] = variable
            if variable.trainable:
                names = [f"optimizer/{name}/{slot}" for slot in self._slot_names]
                found |= dict(zip(names, self.slots(variable), strict=True))
        return found

    def values(self) -> dict[str, np.ndarray]:
        values = {name: np.asarray(variable.numpy()) for name, variable in self.variables().items()}
        # NumPy could store text objects only by pickling them.
        storable = {name: value.astype(bytes) if value.dtype == object else value for name, value in values.items()}
        return {**self._waiting, **storable}

    def restore(self, values: Mapping[str, np.ndarray], prefixes: tuple[str, ...]) -> None:
        """Sets the variables whose names have one of the `prefixes`. `finish_restoring` sets those made later."""
        self._waiting = {name: value for name, value in values.items() if name.startswith(prefixes)}
        self._prefixes = prefixes
        variables = self._restorable()
        assign(variables, {name: value for name, value in self._waiting.items() if name in variables})
        self._assigned = set(variables)
        if self._assigned == self._waiting.keys():
            self._waiting = {}

    def finish_restoring(self) -> None:
        if self._waiting:
            variables = self._restorable()
            refuse_other_shapes(variables, self._waiting)
            late = variables.keys() - self._assigned
            assign({name: variables[name] for name in late}, {name: self._waiting[name] for name in late})
            self._waiting = {}

    def _restorable(self) -> dict[str, tf.Variable]:
        return {name: variable for name, variable in self.variables().items() if name.startswith(self._prefixes)}
