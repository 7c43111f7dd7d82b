"""Refusing input that could not be held, before any time or memory is spent on it."""

import contextlib
import os
import zipfile
from pathlib import Path

from ..errors import InputError

# Real tables pack up to about 50 times.
_MAX_PACKING, _ALWAYS_UNPACKED = 200, 2**28
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_size() -> float:
    """Returns the bytes of memory in the machine, or the limit of this container or process if that is less."""
    if os.name != "posix":
        return float("inf")
    import resource

    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_bytes()))
    return min(size for size in sizes if size > 0)


def require_memory(source: object, needed: float, fix: str) -> None:
    if needed > (size := memory_size()):
        raise InputError(
            f"{source} would need about {needed / 1e9:,.1f} GB of memory, and there is {size / 1e9:.1f}; {fix}."
        )


def require_sane_packing(source: object, packed: int, unpacked: int) -> None:
    """Refuses a compressed file that unpacks to far more than real data does."""
    if unpacked > max(_ALWAYS_UNPACKED, _MAX_PACKING * packed):
        raise InputError(f"{source} unpacks to over {_MAX_PACKING} times its size; if it is sound, save it unpacked.")


def unpacked_size(archive: zipfile.ZipFile) -> int:
    """Returns the bytes that the archive unpacks to. Python reads no more of a member than its entry states."""
    return sum(member.file_size for member in archive.infolist())
