"""Merging the changes that the shards of a batch make to a model's state, to give what the whole batch would."""

import enum

import numpy as np
import tensorflow as tf


class MergeRule(enum.Enum):
    """How a variable's new value follows from what each shard assigned to it."""

    MEAN = "the shards' values, weighted by their rows"
    FIRST = "the first shard's value"
    SUM = "the old value plus every shard's change"
    MAX = "the greatest of the shards' values"
    MIN = "the least of them"
    WRITTEN = "for each element, the mean over the shards that wrote to it"


def addend(
    rule: MergeRule, old: tf.Tensor, new: tf.Tensor, shard: tf.Tensor, shards: int, fraction: tf.Tensor
) -> tf.Tensor:
    """Returns one shard's part of a sum over all shards, from which `merged` makes the new value.

    It is `[2, ...]`: values, and whether they changed. Unchanged ones are kept, or a mean's rounding would move them.
    """
    value, is_changed, counts = new, tf.not_equal(new, old), fraction > 0
    if rule is MergeRule.SUM:
        value = new - old
    elif rule is MergeRule.MEAN:
        value = new * tf.cast(fraction, new.dtype)
    elif rule is MergeRule.WRITTEN:
        counts &= is_changed
    elif rule is MergeRule.FIRST:
        counts = tf.equal(shard, 0)
    else:
        is_changed = tf.ones_like(is_changed)
    pair = tf.where(counts, tf.stack([value, tf.cast(is_changed, new.dtype)]), 0)
    if rule not in (MergeRule.MAX, MergeRule.MIN):
        return pair
    # Replicas can only add, so each shard's values get a place of their own.
    places = np.arange(shards).reshape(shards, *[1] * new.shape.rank)
    return tf.where(tf.equal(places, shard), pair[:, None], 0)


def merged(rule: MergeRule, old: tf.Tensor, total: tf.Tensor) -> tf.Tensor:
    """Returns the new value, from the `total` of the shards' addends."""
    values, changes = tf.unstack(total)
    if rule in (MergeRule.MAX, MergeRule.MIN):
        return (tf.reduce_max if rule is MergeRule.MAX else tf.reduce_min)(
            tf.where(changes > 0, values, values[0]), axis=0
        )
    if rule is MergeRule.WRITTEN:
        values = (tf.divide if values.dtype.is_floating else tf.math.floordiv)(values, tf.maximum(changes, 1))
    return tf.where(changes > 0, old + values if rule is MergeRule.SUM else values, old)
