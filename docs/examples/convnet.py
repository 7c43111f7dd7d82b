"""A convolutional net with dropout: `tfcore images --data=mnist --model=convnet.py:ConvNet --epochs=5`."""

import math

import tensorflow as tf


def weights(*shape):
    fan_in = math.prod(shape[:-1])
    return tf.Variable(tf.random.truncated_normal(shape, stddev=fan_in**-0.5))


class ConvNet(tf.Module):
    def __init__(self, shape, classes):
        height, width, channels = shape
        self.features = (height // 4) * (width // 4) * 32
        self.kernels = [weights(5, 5, channels, 16), weights(3, 3, 16, 32)]
        self.kernel_biases = [tf.Variable(tf.zeros(16)), tf.Variable(tf.zeros(32))]
        self.w1, self.b1 = weights(self.features, 128), tf.Variable(tf.zeros(128))
        self.w2, self.b2 = weights(128, classes), tf.Variable(tf.zeros(classes))

    def __call__(self, x, training, seed):
        for kernel, bias in zip(self.kernels, self.kernel_biases, strict=True):
            x = tf.nn.max_pool2d(tf.nn.conv2d(x, kernel, 1, "SAME"), 2, 2, "VALID")
            x = tf.nn.relu(tf.nn.bias_add(x, bias))  # After the pooling: the same result for a quarter of the work.
        x = tf.nn.relu(tf.reshape(x, [-1, self.features]) @ self.w1 + self.b1)
        if training:
            x = tf.nn.experimental.stateless_dropout(x, 0.25, seed)
        return x @ self.w2 + self.b2
