"""Behaviour under kills and oversized input."""
