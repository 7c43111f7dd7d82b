"""The outcomes that a sweep has finished: one file for each group, written whole."""

import hashlib
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..utils.files import PARTIAL, replacing
from .groups import Outcome, Unit


class Store:
    """A damaged file is ignored, so its nets are trained again."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._paths = folder, dict[str, Path]()
        for partial in folder.glob(f"*{PARTIAL}"):
            partial.unlink()
        for path in sorted(folder.glob("*.npz")):
            try:
                with zipfile.ZipFile(path) as archive:
                    if archive.testzip() is None:
                        self._paths |= dict.fromkeys((name.partition("/")[0] for name in archive.namelist()), path)
            except zipfile.BadZipFile:
                continue

    def names(self) -> list[str]:
        return list(self._paths)

    def __getitem__(self, unit: Unit) -> Outcome:
        with np.load(self._paths[unit.name]) as arrays:
            return Outcome(*(arrays[f"{unit.name}/{part}"] for part in Outcome._fields))

    def add(self, outcomes: Mapping[Unit, Outcome]) -> None:
        arrays = {
            f"{unit.name}/{part}": array for unit, own in outcomes.items() for part, array in own._asdict().items()
        }
        path = self._folder / f"{hashlib.sha256(repr(list(arrays)).encode()).hexdigest()[:16]}.npz"
        with replacing(path) as file:
            np.savez(file, **arrays)
        self._paths.update(dict.fromkeys((unit.name for unit in outcomes), path))
