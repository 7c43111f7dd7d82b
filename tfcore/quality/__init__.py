"""How good a classifier is: figures, thresholds, a verdict and a page. Nothing here imports TensorFlow."""
