"""Exports a classifier as a SavedModel that maps raw inputs to probabilities and class names without tfcore."""

import keyword
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..data.rows import Rows
from ..errors import first_line
from ..modules.variables import leaves, named_variables
from ..runs.events import as_os_error
from ..tf_internals import local_variables
from ..training.trainer import Trainer
from ..typing import Arrays, JsonObject
from ..utils.files import remove, replacing_path, write_json
from .export_metadata import FORMAT, METADATA_FILE, SAVED_MODEL_DIR

# One tensor of images, or a tensor for each column of a table.
type RawInputs = tf.Tensor | dict[str, tf.Tensor]
type Unlabelled = Arrays | Callable[[int], tf.data.Dataset]


class ServingInputs(NamedTuple):
    """What a SavedModel takes, and how that becomes the trainer's input.

    Attributes:
      specs: The input signature: one tensor's spec, or a spec for each column.
      sample: Rows as the trainer takes them, on which the model is traced.
      metadata: Tells `tfcore.predict` how to read a file.
      preprocess: From raw inputs to rows like `sample`'s.
      count_unusual: From raw inputs to `[columns, 4]` counts of cells that are unlike the training data.
      resources: The lookup tables that those two functions use.
    """

    specs: tf.TensorSpec | dict[str, tf.TensorSpec]
    sample: Rows
    metadata: JsonObject
    preprocess: Callable[[RawInputs], tf.Tensor] = lambda raw: raw
    count_unusual: Callable[[RawInputs], tf.Tensor] = lambda raw: tf.zeros([0, 4], tf.int64)
    resources: Sequence[tf.lookup.StaticHashTable] = ()


class Postprocessing(NamedTuple):
    """How logits become probabilities and class names. Only a binary classifier has a `threshold`."""

    classes: Sequence[str]
    threshold: float | None
    temperature: float


def to_probabilities(logits: tf.Tensor | np.ndarray, temperature: float = 1.0) -> tf.Tensor:
    """Returns `softmax(logits / temperature)` in float64, since confident rows would tie at 1 in float32.

    Args:
      logits: `[rows, classes]`.
      temperature: A number above 0.

    Returns:
      `[rows, classes]`, or of two classes `[rows]`, for the second.
    """
    logits = tf.cast(logits, tf.float64) / temperature
    probabilities = tf.sigmoid(logits[:, 1] - logits[:, 0]) if logits.shape[1] == 2 else tf.nn.softmax(logits)
    # Rounded, because the last bit depends on a row's position, which would break the ties between equal rows.
    bits = tf.bitcast(probabilities, tf.int64)
    return tf.bitcast(tf.bitwise.bitwise_and(bits + 2**11, -(2**12)), tf.float64)


def predict_proba(trainer: Trainer, inputs: Unlabelled, temperature: float = 1.0) -> np.ndarray:
    """Returns the model's probabilities for `inputs`, as the SavedModel gives them."""
    return np.asarray(to_probabilities(trainer.predict(inputs), temperature))


def export_saved_model(
    directory: Path, step: int, trainer: Trainer, inputs: ServingInputs, outputs: Postprocessing
) -> str | None:
    """Writes the model of `trainer`, trained to `step`, as the SavedModel of the run in `directory`.

    Returns:
      None, or the reason why the model cannot be exported. It is not raised, so that the run still gets its report.
    """
    metadata = {"tfcore_export": FORMAT, "step": step, **outputs._asdict(), **inputs.metadata}
    if isinstance(inputs.specs, dict):
        metadata["signature_names"] = names = _signature_names(inputs.specs)
        specs = {name: tf.TensorSpec(spec.shape, spec.dtype, names[name]) for name, spec in inputs.specs.items()}
        inputs = inputs._replace(specs=specs)
    try:
        with local_variables():
            module = _serving_module(trainer, inputs, outputs)
        with replacing_path(directory / SAVED_MODEL_DIR) as partial:
            with as_os_error():
                tf.saved_model.save(module, str(partial.absolute()), module.__call__)
            (partial / METADATA_FILE).parent.mkdir()
            write_json(partial / METADATA_FILE, metadata)
    except (ValueError, TypeError, AttributeError, AssertionError, NotImplementedError, RuntimeError) as error:
        remove(directory / SAVED_MODEL_DIR)
        return first_line(error)
    return None


def _serving_module(trainer: Trainer, inputs: ServingInputs, outputs: Postprocessing) -> tf.Module:
    """Returns the module to save. The names of its attributes are part of the stored format."""
    classes, threshold, temperature = outputs
    module, forward = tf.Module(), trainer.predict_function(inputs.sample)
    # Only what the graph uses is tracked, since TensorFlow may be unable to save the model's other attributes.
    tables = leaves(trainer.model, tf.saved_model.experimental.TrackableResource)
    module.parts = [*named_variables(trainer.model).values(), *tables.values(), *inputs.resources]
    module.classes = tf.Variable(list(classes), trainable=False)
    if threshold is not None:
        module.threshold = tf.Variable(threshold, trainable=False, dtype=tf.float64)

    serving_function = tf.function(input_signature=[inputs.specs], autograph=False)
    probability = serving_function(lambda raw: to_probabilities(forward(inputs.preprocess(raw)), temperature))

    def classify(raw: RawInputs) -> dict[str, tf.Tensor]:
        scores = probability(raw)
        ids = tf.argmax(scores, axis=1) if threshold is None else tf.cast(scores >= module.threshold, tf.int64)
        is_nan = tf.math.is_nan(scores if threshold is not None else scores[:, 0])
        return {"probability": scores, "prediction": tf.where(is_nan, "", tf.gather(module.classes, ids))}

    module.__call__, module.probability = serving_function(classify), probability
    module.oddities = serving_function(inputs.count_unusual)
    return module


def _signature_names(columns: Iterable[str]) -> dict[str, str]:
    """Returns a distinct Python name for each column, as a signature needs. A column that is one keeps it."""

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
