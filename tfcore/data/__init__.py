"""Arrays and datasets as batches: their checks, their order, and their way to the device."""
