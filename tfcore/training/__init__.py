"""Training and evaluation of one model. Read `trainer.py`, `loop.py` and `step.py` in that order."""
