"""How soon input past each limit is refused, under a 4 GB cap on memory: `python -m benchmarks limits`."""

import gzip
import resource
import subprocess
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np

from ..processes import TFCORE

ROWS = "".join(f"{x:.4f},{x * x:.4f},{x > 0:d}\n" for x in np.random.default_rng(0).normal(size=500_000)).encode()


def write(path, start, body=b"", times=1):
    with path.open("wb") as file:
        file.writelines([start, *[body] * times])
    return path


def workbook(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book, book.open("xl/sharedStrings.xml", "w") as part:
        for _ in range(100):
            part.write(b" " * 10**7)
    return path


def idx_folder(folder):
    folder.mkdir()
    write(folder / "train-labels-idx1-ubyte", b"\0\0\x08\1\0\0\0\1\0")
    return write(folder / "train-images-idx3-ubyte", b"\0\0\x08\3" + b"\xff" * 12 + bytes(784)).parent


def cases(folder):
    head, packed = b"a,b,y\n", gzip.compress
    yield "A million columns", write(folder / "wide.csv", b"y" + b",a" * 10**6 + b"\n1" + b",2" * 10**6)
    yield "A million classes", write(folder / "ids.csv", head + b"".join(b"1,2,c%d\n" % at for at in range(10**6)))
    yield "A cell of 1 GB", write(folder / "cell.csv", head + b"1,2,0\n1,", b"x" * 10**7, 100)
    yield (
        "A gzip file of 50 GB, packed 1,000 times",
        write(folder / "bomb.gz", packed(head), packed(b"0" * 10**7), 5000),
    )
    yield "A workbook of 1 GB, packed 1,000 times", workbook(folder / "bomb.xlsx")
    yield "A table of 2 GB", write(folder / "large.csv", head, ROWS, 2 * 10**9 // len(ROWS))
    yield "The same, gzipped", write(folder / "large.gz", packed(head), packed(ROWS), 2 * 10**9 // len(ROWS))
    yield "An IDX header that claims 10^29 bytes", idx_folder(folder / "idx")


def main():
    resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9, resource.RLIM_INFINITY))
    print("| Input | Seconds | Message |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, path in cases(Path(folder)):
            command = ["images"] if path.is_dir() else ["table", "--label=y"]
            started = time.perf_counter()
            ended = subprocess.run(
                [*TFCORE, *command, f"--data={path.name}"], cwd=folder, capture_output=True, text=True
            )
            print(f"| {name} | {time.perf_counter() - started:.1f} | {ended.stderr.strip()} |", flush=True)


if __name__ == "__main__":
    main()
