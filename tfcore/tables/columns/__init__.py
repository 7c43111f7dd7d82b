"""From a table's raw columns to a model's inputs and labels."""
