"""Metrics: state that is summed over batches on the device, and a function that computes the result from it."""
