"""Training, evaluation and prediction speed beside Keras, PyTorch and JAX."""
