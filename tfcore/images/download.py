"""Downloads MNIST and Fashion-MNIST into the user's cache."""

import os
from pathlib import Path

from ..errors import InputError, first_line

SOURCES = {
    "mnist": "https://storage.googleapis.com/cvdf-datasets/mnist/",
    "fashion-mnist": "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
}
# The MD5 sums that the authors publish, with a column for each of SOURCES.
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": ("f68b3c2dcbeaaa9fbdd348bbdeb94873", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
    "train-labels-idx1-ubyte.gz": ("d53e105ee54ea40749a09fcbcd1e9432", "25c81989df183df01b3e8a0aad5dffbe"),
    "t10k-images-idx3-ubyte.gz": ("9fb629c4189551a2d022fa330f9573f3", "bef4ecab320f06d8554ea6380940ec79"),
    "t10k-labels-idx1-ubyte.gz": ("ec29112dd5afa0611ce80d1b7f02629c", "bb300cfdad3c16e7a12a480ee83cd310"),
}


def cached_folder(name: str) -> Path:
    """Returns the folder with the four IDX files of `SOURCES[name]`, after downloading any missing or damaged one."""
    import pooch
    import requests

    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tfcore", name)
    fix = f"check the network, or put the four IDX files in {folder}"
    logger = pooch.get_logger()
    was_disabled, logger.disabled = logger.disabled, True  # It announces each file on stderr.
    try:
        for file_name, checksums in CHECKSUMS.items():
            url, checksum = SOURCES[name] + file_name, checksums[list(SOURCES).index(name)]
            pooch.retrieve(url, f"md5:{checksum}", file_name, folder)
    except requests.RequestException as error:
        reason = _root_cause(error) if error.response is None else error.response.reason
        raise InputError(f"Cannot download {url} ({reason}); {fix}.") from error
    except ValueError as error:
        raise InputError(f"What came from {url} has the wrong checksum; {fix}.") from error
    finally:
        logger.disabled = was_disabled
    return folder


def _root_cause(error: BaseException) -> str:
    """Returns the innermost error's message. Requests wraps "Connection refused" in three longer ones."""
    return _root_cause(error.__context__) if error.__context__ else first_line(error)
