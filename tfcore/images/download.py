"""Public data sets, fetched once into the user's cache."""

import hashlib
import http.client
import os
import urllib.request
from pathlib import Path

from ..errors import InputError
from ..utils.files import replacing

_FILES = [
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
]
# The home of each, and the MD5 sums that its authors publish.
SOURCES = {
    "mnist": (
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        [
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ],
    ),
    "fashion-mnist": (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        [
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ],
    ),
}


def cached_folder(name: str) -> Path:
    """A folder with the four IDX files of `name`. Any that is missing or damaged is fetched."""
    home, checksums = SOURCES[name]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tfcore", name)
    for file_name, checksum in zip(_FILES, checksums, strict=True):
        path = folder / file_name
        if not path.is_file() or _md5(path.read_bytes()) != checksum:
            content = _fetch(home + file_name, checksum, folder)
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(content)
    return folder


def _fetch(url: str, checksum: str, folder: Path) -> bytes:
    fix = f"check the network, or put the four IDX files in {folder}"
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            content = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise InputError(f"Cannot download {url} ({getattr(error, 'reason', error)}); {fix}.") from error
    if _md5(content) != checksum:
        raise InputError(f"What came from {url} has the wrong checksum; {fix}.")
    return content


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()
