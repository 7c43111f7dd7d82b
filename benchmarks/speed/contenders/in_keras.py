"""Keras `fit` on TensorFlow. It tracks accuracy, and is spared AUC and logging."""

import time

import keras
from keras import layers
from keras.src.trainers.data_adapters.array_data_adapter import ArrayDataAdapter

from . import scoring
from .in_tensorflow import batches, optimizer_for, without_autotuning

# Keras has no option for the pipeline that it makes of arrays.
_from_arrays = ArrayDataAdapter.get_tf_dataset
ArrayDataAdapter.get_tf_dataset = lambda adapter: without_autotuning(_from_arrays(adapter))


def model_for(work, takes_bytes=False):
    body = [keras.Input(work.row_shape)]
    if takes_bytes:
        body = [keras.Input(work.row_shape, dtype="uint8"), layers.Rescaling(1 / 255)]
    for side, channels in work.kernels:
        body += [layers.Conv2D(channels, side, padding="same"), layers.MaxPool2D(), layers.ReLU()]
    body += [layers.Flatten()] * bool(work.kernels)
    body += [*(layers.Dense(width, "relu") for width in work.widths[:-1]), layers.Dense(work.widths[-1])]
    model = keras.Sequential(body)
    model.set_weights([part for layer in work.layers() for part in layer])
    return model


def trainer(work, feed="arrays", **options):
    model = model_for(work, takes_bytes=feed == "dataset" and work.is_pixels)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer_for(work), loss, metrics=["accuracy"], **options)
    if feed == "dataset":
        data = {"x": batches(work), "steps_per_epoch": work.epoch_steps}
    else:
        inputs, labels = work.held_as("float32", next(work.orders()).ravel())
        data = {"x": inputs, "y": labels, "batch_size": work.batch_size}

    def train(epochs):
        marks = []
        clock = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: marks.append(time.perf_counter()))
        # The first epoch's rows are in everyone's order.
        shuffle = feed == "arrays" and bool(model.optimizer.iterations.numpy())
        history = model.fit(**data, epochs=epochs, shuffle=shuffle, verbose=0, callbacks=[clock]).history
        return history["loss"][0], time.perf_counter() - marks[0]

    return train


def scorer(work, evaluates, batch_size):
    model = model_for(work, takes_bytes=work.is_pixels)
    model.compile(steps_per_execution=16)
    return scoring(work, lambda inputs: model.predict(inputs, batch_size, verbose=0), evaluates)
