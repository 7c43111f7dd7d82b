"""Checks of the user's model, loss and metrics, mostly on their traced graph. None runs inside a training step."""
