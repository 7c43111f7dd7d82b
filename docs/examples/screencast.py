"""The screencast's MNIST model. Run it with `python screencast.py [DATA]`."""

import sys

import tensorflow as tf

import tfcore


class Lesson(tf.Module):
    def __init__(self):
        limit = (6 / (784 + 10)) ** 0.5
        self.w = tf.Variable(tf.random.uniform([784, 10], -limit, limit))
        self.b = tf.Variable(tf.fill([10], 0.1))

    def __call__(self, pixels):
        x = tf.reshape(tf.cast(pixels, tf.float32) / 255, [-1, 784])
        return tf.nn.relu(x @ self.w + self.b)


mnist = tfcore.load_images(sys.argv[1] if len(sys.argv) > 1 else "mnist")
trainer = tfcore.Trainer(Lesson, tfcore.sgd(0.001), reduction="sum")
with tfcore.Run("runs/screencast", trainer) as run:
    for scores in trainer.train(mnist.train, batch_size=100, steps=50, every=10):
        test = trainer.evaluate(mnist.test)
        run.record(train=scores, test=test)
        print(f"step {scores.step}: test accuracy {test['accuracy']:.4f}")
