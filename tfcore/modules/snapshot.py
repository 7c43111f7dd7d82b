"""The Python values that a trace may have turned into constants, recorded so that a later change to one is noticed."""

import argparse
import collections
import contextlib
import dis
import functools
import sys
import types
import zlib
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import tensorflow as tf
from absl import flags

from ..tf_internals import clear_traces, is_module_bookkeeping

# What these hold inside is not the user's to change.
_LIBRARIES = sys.stdlib_module_names | {"tensorflow", "tfcore", "numpy", "scipy", "pandas", "sklearn", "absl", "wrapt"}
_PLAIN = (int, float, complex, str, bytes, np.generic, types.NoneType)
_TfFunction = tf.types.experimental.PolymorphicFunction


class Snapshot:
    """A record of every value that `roots` reach through attributes, containers, closures and globals.

    Two snapshots are equal if they found the same numbers, text and array contents, and the very same other objects.
    """

    def __init__(self, *roots: object) -> None:
        self._values: list[object] = []
        # Keeps each object alive, so that no other can take its id.
        self._objects: dict[int, object] = {}
        waiting = list(roots)
        while waiting:
            value = waiting.pop()
            self._values.append(repr(value) if isinstance(value, _PLAIN) else id(value))
            if not isinstance(value, _PLAIN) and id(value) not in self._objects:
                self._objects[id(value)] = value
                waiting += _referents(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._values == other._values

    def clear_tf_functions(self) -> None:
        """Makes each `tf.function` that was found trace again, as its own traces hold the old values too."""
        for value in self._objects.values():
            if isinstance(value, _TfFunction):
                clear_traces(value)


def _referents(value: object) -> list[object]:
    """Returns the values that this one refers to, and that a user could change."""
    match value:
        case tf.Variable() | tf.Tensor():
            return []
        case types.ModuleType():
            return _settings_in(value)
        case np.ndarray() if value.dtype.hasobject:
            return value.ravel().tolist()
        case np.ndarray():
            return [str(value.shape), zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)]
        case dict() | types.MappingProxyType():
            return [*value.keys(), *value.values()]
        case list() | tuple() | set() | frozenset() | collections.deque():
            return list(value)
        case types.FunctionType():
            return list(_values_used_by(value))
        case types.MethodType():
            return [value.__func__, value.__self__]
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case property():
            return [value.fget]
        case staticmethod() | classmethod():
            return [value.__func__]
        case _TfFunction():
            return [value.python_function]
        case type():
            return [] if _is_library(value.__module__, "keras") else [*vars(value).values(), *value.__bases__]
    return _attributes(value)


def _attributes(value: object) -> list[object]:
    own = getattr(value, "__dict__", {})
    is_open = isinstance(value, tf.Module | types.SimpleNamespace | argparse.Namespace)
    if _is_library(type(value).__module__) and not is_open:
        return [own.get("__wrapped__")]
    slots_and_methods = [getattr(value, name, None) for name in _descriptor_names(type(value))]
    kept = [part for name, part in own.items() if not is_module_bookkeeping(name)]
    return [type(value), *kept, *slots_and_methods]


def _settings_in(module: types.ModuleType) -> list[object]:
    """Returns the data in a module of the user's own project, which may serve as a configuration."""
    own = vars(module)
    if _is_library(module.__name__) or "site-packages" in str(own.get("__file__")):
        return []
    return [part for name, part in own.items() if not name.startswith("__") and not callable(part)]


def _values_used_by(function: types.FunctionType) -> Iterator[object]:
    yield getattr(function, "__wrapped__", None)
    module = function.__globals__.get("__name__", "")
    is_own = not _is_library(module, "keras")
    if not is_own and not module.startswith("tfcore."):
        return
    global_names, attribute_names = _names_in(function.__code__) if is_own else ((), ())
    used = [function.__defaults__, function.__kwdefaults__, *map(function.__globals__.get, global_names)]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The cell is empty.
            used.append(cell.cell_contents)
    for value in used:
        yield value
        yield from _named_attributes(value, attribute_names)


def _named_attributes(value: object, names: Collection[str]) -> list[object]:
    """Returns just these attributes, of an object that is not searched whole, as in `config.RATE` or `run.state`."""
    if isinstance(value, flags.FlagValues):
        return [value[name].value for name in names if name in value]
    own = getattr(value, "__dict__", None)
    is_library_module = isinstance(value, types.ModuleType) and _is_library(value.__name__, "keras")
    return [own[name] for name in names if name in own] if isinstance(own, Mapping) and not is_library_module else []


@functools.lru_cache(1024)
def _names_in(code: types.CodeType) -> tuple[list[str], list[str]]:
    """Returns the globals that the code reads, and all the names that it uses, with those of its inner functions."""
    inner = [_names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    read = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return sorted(read.union(*(own for own, _ in inner))), sorted({*code.co_names}.union(*(own for _, own in inner)))


def _descriptor_names(kind: type) -> list[str]:
    """Returns a class's `__slots__`, and its `tf.function` methods, of which each instance has its own."""
    own = [base for base in kind.__mro__ if not _is_library(base.__module__, "keras")]
    return [
        name
        for base in own
        for name, part in vars(base).items()
        if isinstance(part, _TfFunction | types.MemberDescriptorType)
    ]


def _is_library(module: str, *others: str) -> bool:
    package = str(module).partition(".")[0]
    return package in _LIBRARIES or package in others
