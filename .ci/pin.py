"""Writes a constraints file from pip's installation report: `python pin.py REPORT CONSTRAINTS`."""

import json
import sys
from pathlib import Path

report, constraints = map(Path, sys.argv[1:])
packages = [entry["metadata"] for entry in json.loads(report.read_bytes())["install"] if not entry["is_direct"]]
# A local version, such as torch's +cpu, exists on only some indexes.
pins = sorted(f"{package['name'].lower()}=={package['version'].partition('+')[0]}" for package in packages)
constraints.write_text("\n".join(["# Written by `make constraints`. `make` and CI install these versions.", *pins, ""]))
