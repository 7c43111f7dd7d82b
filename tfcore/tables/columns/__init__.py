"""Turns a table's raw columns into a model's inputs and labels."""
