"""Unzips and decodes a file to plain UTF-8, which is all that DuckDB is given."""

import codecs
import gzip
import re
import shutil
from collections.abc import Callable
from pathlib import Path

import chardet

from ...errors import InputError, as_input_error
from ...utils.limits import require_sane_packing

HEAD_BYTES = 2**20
ENCODING_FIX = "name its encoding with --encoding, or save it again as UTF-8"
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
_CODE_PAGES = ("cp874", "cp932", "gb18030", "cp949", "big5hkscs", *(f"cp{number}" for number in range(1250, 1258)))
_WORD = re.compile(rb"[@-\xff]+")
_MAX_WORDS = 2000


def unzip(path: Path, copy: Path, source: str, check_size: Callable[[float], None]) -> Path:
    """Unzips `path` into `copy`, calling `check_size` with estimates of the final size. Notices a truncated file."""
    with path.open("rb") as packed, gzip.open(packed) as file, copy.open("wb") as plain:
        while chunk := file.read(16 * HEAD_BYTES):
            plain.write(chunk)
            require_sane_packing(source, packed.tell(), plain.tell())
            check_size(plain.tell() / packed.tell() * path.stat().st_size)
    return copy


def as_utf8(path: Path, copy: Path, source: str, encoding: str | None) -> tuple[Path, str]:
    """Returns a UTF-8 file with one kind of line ending, `path` or else `copy`, and the text of its first lines.

    Without an `encoding`, it is detected.
    """
    encoding = encoding or _detect_encoding(path)
    if encoding is None:
        raise InputError(f"{source} is not text, a workbook or Parquet; save the table as UTF-8 CSV.")
    with as_input_error(f"{source} is not text in {encoding}", f"{ENCODING_FIX}", UnicodeError, with_cause=False):
        with path.open(encoding=encoding, newline="") as file:
            head = file.read(HEAD_BYTES)
            head = head[: max(head.rfind("\n"), head.rfind("\r"))] if file.read(1) else head
        if "\0" in head:
            raise UnicodeError
        if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig") and len(set(re.findall("\r\n|\n", head))) < 2:
            return path, head.removeprefix("\ufeff")
        with path.open(encoding=encoding) as file, copy.open("w", encoding="utf-8", newline="") as plain:
            shutil.copyfileobj(file, plain)
    return copy, head.removeprefix("\ufeff")


def _detect_encoding(path: Path) -> str | None:
    """Returns chardet's guess from the first words that are not ASCII, which digits and separators would drown."""
    with path.open("rb") as file:
        chunks = iter(lambda: file.read(HEAD_BYTES) + file.readline(HEAD_BYTES), b"")
        sample = next((chunk for chunk in chunks if not chunk.isascii() or b"\0" in chunk), b"")
    if b"\0" not in sample:  # UTF-16 has no words to pick.
        sample = b" ".join([word for word in dict.fromkeys(_WORD.findall(sample)) if not word.isascii()][:_MAX_WORDS])
    return chardet.detect(sample, include_encodings=_UNICODE + _CODE_PAGES)["encoding"]
