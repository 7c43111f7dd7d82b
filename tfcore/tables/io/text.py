"""From a file's bytes to plain UTF-8, which is all that DuckDB is given."""

import functools
import gzip
import re
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

import chardet

from ...errors import InputError
from ...utils.limits import require_sane_packing

HEAD_BYTES = 2**20
_WESTERN_ADVANTAGE = 2.5
_ENCODINGS = (
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "cp874",
    "cp932",
    "gb18030",
    "cp949",
    "big5hkscs",
)
_CODE_PAGES = tuple(f"cp{number}" for number in range(1250, 1258))
_WORD = re.compile(rb"[@-\xff]+")
_MAX_WORDS = 2000


def unzipped(path: Path, copy: Path, source: str, check_size: Callable[[float], None]) -> Path:
    """Python unzips, because it notices a truncated file. `check_size` is told what the whole will come to."""
    with path.open("rb") as packed, gzip.open(packed) as file, copy.open("wb") as plain:
        while chunk := file.read(16 * HEAD_BYTES):
            plain.write(chunk)
            require_sane_packing(source, packed.tell(), plain.tell())
            check_size(plain.tell() / packed.tell() * path.stat().st_size)
    return copy


def as_utf8(path: Path, copy: Path, source: str, known_words: Collection[str]) -> tuple[Path, str]:
    """The file or its `copy`, with one kind of line end; and its first lines."""
    encoding = _encoding(path, source, known_words)
    with path.open(encoding=encoding, newline="") as file:
        head = file.read(HEAD_BYTES)
        head = head[: max(head.rfind("\n"), head.rfind("\r"))] if file.read(1) else head
    if "\0" in head:
        raise InputError(f"{source} is not text, a workbook or Parquet; save the table as UTF-8 CSV.")
    if encoding.lower() in ("utf-8", "utf-8-sig") and len(set(re.findall("\r\n|\n", head))) < 2:
        return path, head.removeprefix("\ufeff")
    with path.open(encoding=encoding) as file, copy.open("w", encoding="utf-8", newline="") as plain:
        shutil.copyfileobj(file, plain)
    return copy, head.removeprefix("\ufeff")


def _encoding(path: Path, source: str, known_words: Collection[str]) -> str:
    """Judged on the first words that are not ASCII, which a table's digits and separators would drown."""
    with path.open("rb") as file:
        chunks = iter(lambda: file.read(HEAD_BYTES) + file.readline(HEAD_BYTES), b"")
        sample = next((chunk for chunk in chunks if not chunk.isascii() or b"\0" in chunk), b"")
    if b"\0" not in sample:
        sample = b" ".join([word for word in dict.fromkeys(_WORD.findall(sample)) if not word.isascii()][:_MAX_WORDS])
    guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_ENCODINGS + _CODE_PAGES)
    best = max(guesses, key=functools.partial(_likelihood, sample, known_words))["encoding"]
    if best is None:
        raise InputError(f"{source} is not text, a workbook or Parquet; save the table as UTF-8 CSV.")
    return best


def _likelihood(sample: bytes, known_words: Collection[str], guess: "chardet.DetectionDict") -> tuple[int, float]:
    """A few accents fit many code pages. Words that are known to be there decide, and else the commonest one."""
    name = guess["encoding"] or "ascii"
    text = sample.decode(name, "ignore").casefold()
    return sum(word in text for word in known_words), guess["confidence"] * (
        _WESTERN_ADVANTAGE if "1252" in name else 1
    )


def foreign_words(texts: Collection[str]) -> list[str]:
    """Those words of `texts` whose bytes depend on the encoding."""
    words = (word for text in texts for word in re.findall(r"[^\0-?]+", text.casefold()) if not word.isascii())
    return list(dict.fromkeys(words))[:_MAX_WORDS]
