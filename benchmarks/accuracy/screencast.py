"""The screencast's experiments over 5 seeds: `python -m benchmarks screencast [DATA]`."""

import dataclasses
import sys

import numpy as np

import tfcore

mnist = tfcore.load_images(sys.argv[1] if len(sys.argv) > 1 else "mnist")
train, test = tfcore.Rows(*mnist.train), tfcore.Rows(*mnist.test)
print("| Rate | Steps | Median | Range | Median every 10 steps | Dead outputs |\n|---|---|---|---|---|---|")
for rate, steps in [(0.1, 50), (0.01, 50), (0.001, 50), (0.1, 100)]:
    curves, dead = [], []
    for seed in range(5):
        recipe = dataclasses.replace(tfcore.ImageRecipe.screencast(), learning_rate=rate, seed=seed)
        trainer = recipe.trainer(mnist)
        reports = trainer.train(train, batch_size=recipe.batch_size, steps=steps, every=10)
        curves.append([trainer.evaluate(test)["accuracy"] for _ in reports])
        # An output that is 0 on 99% of the training images passes almost no gradient.
        dead.append(np.sum(np.mean(trainer.predict(mnist.train[0]) > 0, axis=0) < 0.01))
    final, curve = np.array(curves)[:, -1], " ".join(f"{value:.2f}" for value in np.median(curves, axis=0))
    spread = f"{final.min():.3f} to {final.max():.3f}"
    print(f"| {rate} | {steps} | {np.median(final):.3f} | {spread} | {curve} | {np.median(dead):.0f} of 10 |")
