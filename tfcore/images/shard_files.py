"""Finds TFRecord shards and their splits by their file names, without loading TensorFlow."""

import re
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..typing import PathLike
from ..utils.files import local_path

SHARD_NAME = re.compile(
    r"[^.].*(\.(tfrecords?|tfrec|record)|-\d+-of-\d+)([-_.]\d+(-of-\d+)?)?(\.(gz|gzip|z|zz|zlib))?", re.I
)
SPLIT_NAMES = ("train|training|trainval", "test|testing|holdout", "val|valid|validation|eval|dev")


class ShardFiles(NamedTuple):
    train: tuple[Path, ...]
    test: tuple[Path, ...]
    validation: tuple[Path, ...]


def shard_files(source: PathLike) -> ShardFiles | None:
    """Returns the TFRecord files of each split, or None if `source` has none.

    Args:
      source: A shard, or a folder with shards in it or in subfolders that are named for the splits.
    """
    path = local_path(source)
    if not source or not path.is_dir():
        return ShardFiles((path,), (), ()) if path.is_file() and SHARD_NAME.fullmatch(path.name) else None
    folders = [sub for sub in path.iterdir() if sub.is_dir() and re.fullmatch("|".join(SPLIT_NAMES), sub.name, re.I)]
    entries = [entry for folder in (path, *folders) for entry in folder.iterdir()]
    found = sorted(entry for entry in entries if SHARD_NAME.fullmatch(entry.name) and entry.is_file())
    splits = [
        tuple(file for file in found if re.search(f"(?<![a-z])({words})(?![a-z])", str(file.relative_to(path)).lower()))
        for words in SPLIT_NAMES
    ]
    if not any(splits):
        return ShardFiles(tuple(found), (), ()) if found else None
    for file in found:
        if sum(file in split for split in splits) != 1:
            raise InputError(f"{file} must have just one of train, test and validation in its name; rename or move it.")
    return ShardFiles(*splits)
