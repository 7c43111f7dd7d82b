"""Checks of a table: duplicates, leaks, drift, and a baseline to compare with."""
