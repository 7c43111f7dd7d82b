"""Helpers that know nothing of TensorFlow: safe file writes, memory limits and names for nested values."""
