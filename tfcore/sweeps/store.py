"""Stores the validation outputs of a sweep's finished nets, in one `.npz` file for each group."""

import contextlib
import hashlib
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..typing import NamedArrays
from ..utils.files import PARTIAL, replacing
from .groups import Replicate, ValidationOutput


class OutputStore:
    """The outputs in `folder`, by replicate. A damaged file is ignored, so its nets are trained again."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._paths = folder, dict[str, Path]()
        for partial in folder.glob(f"*{PARTIAL}"):
            partial.unlink()
        for path in sorted(folder.glob("*.npz")):
            with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
                if archive.testzip() is None:
                    self._paths |= dict.fromkeys((name.partition("/")[0] for name in archive.namelist()), path)

    def names(self) -> list[str]:
        """Returns the names of the stored replicates."""
        return list(self._paths)

    def __getitem__(self, replicate: Replicate) -> ValidationOutput:
        with np.load(self._paths[replicate.name]) as arrays:
            return ValidationOutput(*(arrays[f"{replicate.name}/{field}"] for field in ValidationOutput._fields))

    def add(self, outputs: Mapping[Replicate, ValidationOutput]) -> None:
        """Writes one group's outputs as a file, atomically."""
        arrays: NamedArrays = {}
        for replicate, output in outputs.items():
            arrays |= {f"{replicate.name}/{field}": array for field, array in output._asdict().items()}
        path = self._folder / f"{hashlib.sha256(repr(list(arrays)).encode()).hexdigest()[:16]}.npz"
        with replacing(path) as file:
            np.savez(file, allow_pickle=False, **arrays)
        self._paths.update(dict.fromkeys((replicate.name for replicate in outputs), path))
