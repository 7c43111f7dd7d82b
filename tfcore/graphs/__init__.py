"""Tracing functions to TensorFlow graphs, and reading, copying and comparing those graphs."""
