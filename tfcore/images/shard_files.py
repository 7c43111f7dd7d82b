"""Which files are TFRecord shards, and of which split, by their names. It loads no TensorFlow."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..utils.files import local_path

_SHARD = re.compile(
    r"[^.].*(\.(tfrecords?|tfrec|record)|-\d+-of-\d+)([-_.]\d+(-of-\d+)?)?(\.(gz|gzip|z|zz|zlib))?", re.I
)
_SPLITS = ("train|training|trainval", "test|testing|holdout", "val|valid|validation|eval|dev")


class ShardFiles(NamedTuple):
    train: tuple[Path, ...]
    test: tuple[Path, ...]
    validation: tuple[Path, ...]


def shard_files(source: str | os.PathLike[str]) -> ShardFiles | None:
    """If `source` is a shard, or a folder that has some in it or in folders named for the splits."""
    path = local_path(source)
    if not source or not path.is_dir():
        return ShardFiles((path,), (), ()) if path.is_file() and _SHARD.fullmatch(path.name) else None
    folders = [
        path,
        *(own for own in path.iterdir() if own.is_dir() and re.fullmatch("|".join(_SPLITS), own.name, re.I)),
    ]
    found = sorted(
        own for folder in folders for own in folder.iterdir() if _SHARD.fullmatch(own.name) and own.is_file()
    )
    splits = [
        tuple(own for own in found if re.search(f"(?<![a-z])({words})(?![a-z])", str(own.relative_to(path)).lower()))
        for words in _SPLITS
    ]
    if not any(splits):
        return ShardFiles(tuple(found), (), ()) if found else None
    for own in found:
        if sum(own in split for split in splits) != 1:
            raise InputError(f"{own} must have just one of train, test and validation in its name; rename or move it.")
    return ShardFiles(*splits)
