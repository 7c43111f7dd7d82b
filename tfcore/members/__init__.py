"""Several models in one training loop, on a leading axis of their variables."""
