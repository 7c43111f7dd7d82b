"""A module for each subcommand, with a `run(values)` function, and what they share. Only the chosen one is loaded."""
