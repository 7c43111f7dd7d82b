"""The ways to run a function of tensors: XLA, a plain graph, or eagerly. `choice.py` picks one."""
