"""The SavedModel: raw inputs in, probabilities and answers out, with no need of tfcore."""

import dataclasses
import keyword
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from ..data.rows import Rows
from ..errors import first_line
from ..modules.variables import leaves, named_variables, unmirrored
from ..runs.events import as_os_error
from ..training.trainer import Trainer
from ..utils.files import remove, replacing_path, write_json
from .exported import ABOUT, FOLDER, FORMAT


@dataclasses.dataclass(frozen=True)
class Inputs:
    """`specs` is one tensor's or a dict of them by column, `compact` makes those into the Trainer's rows, and `about`
    tells `predict` how to read a file. `oddities` counts unfamiliar cells, and `resources` are what these two use."""

    specs: Any
    compact: Callable[[Any], tf.Tensor]
    about: dict[str, Any]
    oddities: Callable[[Any], tf.Tensor] = lambda raw: tf.zeros([0, 4], tf.int64)
    resources: Sequence[Any] = ()


class Answers(NamedTuple):
    """How logits become probabilities and class names. Only two classes have a `threshold`."""

    classes: Sequence[str]
    threshold: float | None
    temperature: float


def probabilities(logits: Any, temperature: float = 1.0) -> tf.Tensor:
    """`[rows]` for the second of two classes, else `[rows, classes]`. In float32, confident rows would tie at 1."""
    logits = tf.cast(logits, tf.float64) / temperature
    shares = tf.sigmoid(logits[:, 1] - logits[:, 0]) if logits.shape[1] == 2 else tf.nn.softmax(logits)
    # The last bit depends on a row's position, which would break the ties between equal rows.
    bits = tf.bitcast(shares, tf.int64)
    return tf.bitcast(tf.bitwise.bitwise_and(bits + 2**11, -(2**12)), tf.float64)


def export(directory: Path, step: int, trainer: Trainer, sample: Rows, inputs: Inputs, answers: Answers) -> str | None:
    """Returns the reason if the model cannot be exported, which must not cost the user the rest of the run."""
    about = {"tfcore_export": FORMAT, "step": step, **answers._asdict(), **inputs.about}
    specs = inputs.specs
    if isinstance(specs, dict):
        about["signature_names"] = names = _signature_names(specs)
        specs = {name: tf.TensorSpec(spec.shape, spec.dtype, names[name]) for name, spec in specs.items()}
    try:
        with unmirrored():
            module = _module(trainer, sample, dataclasses.replace(inputs, specs=specs), answers)
        with replacing_path(directory / FOLDER) as partial:
            with as_os_error():
                tf.saved_model.save(module, str(partial.absolute()), module.__call__)
            (partial / ABOUT).parent.mkdir()
            write_json(partial / ABOUT, about)
    except (ValueError, TypeError, AttributeError, AssertionError, NotImplementedError, RuntimeError) as error:
        remove(directory / FOLDER)
        return first_line(error)
    return None


def _module(trainer: Trainer, sample: Rows, inputs: Inputs, answers: Answers) -> tf.Module:
    classes, threshold, temperature = answers
    module, forward = tf.Module(), trainer.forward(sample)
    # Only what the graph uses is tracked: the model's other attributes need not be such as TensorFlow can save.
    tables = leaves(trainer.model, tf.saved_model.experimental.TrackableResource)
    module.parts = [*named_variables(trainer.model).values(), *tables.values(), *inputs.resources]
    module.classes = tf.Variable(list(classes), trainable=False)
    if threshold is not None:
        module.threshold = tf.Variable(threshold, trainable=False, dtype=tf.float64)

    def function(body: Callable[[Any], Any]) -> Any:
        return tf.function(body, input_signature=[inputs.specs], autograph=False)

    score = function(lambda raw: probabilities(forward(inputs.compact(raw)), temperature))

    def answer(raw: Any) -> dict[str, tf.Tensor]:
        shares = score(raw)
        ids = tf.argmax(shares, axis=1) if threshold is None else tf.cast(shares >= module.threshold, tf.int64)
        is_nan = tf.math.is_nan(shares if threshold is not None else shares[:, 0])
        return {"probability": shares, "prediction": tf.where(is_nan, "", tf.gather(module.classes, ids))}

    module.__call__, module.probability, module.oddities = function(answer), score, function(inputs.oddities)
    return module


def _signature_names(columns: Iterable[str]) -> dict[str, str]:
    """A signature's inputs must be distinct Python names. A column that has such a name keeps it."""

    def is_usable(name: str) -> bool:
        return bool(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)) and not keyword.iskeyword(name) and name != "self"

    names: dict[str, str] = {}
    taken = set()  # TensorFlow compares them in lower case.
    for column in sorted(columns, key=lambda column: not is_usable(column)):
        name = re.sub(r"\W", "_", column, flags=re.ASCII)
        name = name if name[0].isalpha() else f"column_{name}"
        while not is_usable(name) or name.lower() in taken:
            name += "_"
        names[column] = name
        taken.add(name.lower())
    return names
