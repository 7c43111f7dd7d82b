"""Runs the command as `python -m tfcore_trainers`."""

import sys

from .main import main

sys.exit(main())
