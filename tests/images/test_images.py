import functools
import hashlib
import http.server
import threading
from pathlib import Path

import numpy as np
import pooch
import pytest
from helpers import contents, idx_bytes, write_idx_folder

import tfcore
from tfcore.images import download
from tfcore.images.idx import read_idx

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 4, 4), dtype=np.uint8)
LABELS = np.arange(40) % 4


@pytest.mark.parametrize("zipped", [False, True])
def test_idx_folders(tmp_path, zipped):
    written = write_idx_folder(tmp_path / "idx", zipped)
    images = tfcore.load_images(tmp_path / "idx")
    assert (images.shape, images.classes, images.brightest) == ((4, 4, 1), 10, 255)
    for found, expected in zip([*images.train, *images.test], written, strict=True):
        assert (found.squeeze() == expected).all()


def test_idx_files_as_browsers_and_unpackers_leave_them(tmp_path):
    written = write_idx_folder(tmp_path / "idx")
    Path("idx/train-images-idx3-ubyte").rename("idx/train-images.idx3-ubyte")
    Path("idx/t10k-labels-idx1-ubyte").rename("idx/t10k-labels-idx1-ubyte.gz")
    images = tfcore.load_images("idx")
    assert (images.train[0].squeeze() == written[0]).all()
    assert (images.test[1] == written[3]).all()
    Path("idx/t10k-labels-idx1-ubyte.gz").unlink()
    with pytest.raises(tfcore.InputError, match="no test labels"):
        tfcore.load_images("idx")


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_a_damaged_idx_file_never_reads_as_other_data(tmp_path, dtype):
    array, path = PIXELS[:3].astype(dtype), tmp_path / "file"
    content = idx_bytes(array)
    path.write_bytes(content)
    assert (read_idx(path) == array).all()
    claims_terabytes = content[:4] + b"\x7f\xff\xff\xff" + content[8:]
    for damaged in [*(content[:cut] for cut in range(len(content))), content + b"\0", claims_terabytes, b"<html>"]:
        path.write_bytes(damaged)
        with pytest.raises(tfcore.InputError, match="fetch it again"):
            read_idx(path)


def test_an_npz_without_test_rows_is_split_by_class():
    np.savez("set.npz", X=np.arange(40)[:, None] * np.ones(3), y=np.eye(4)[LABELS])
    images = tfcore.load_images("set.npz")
    train_rows, test_rows = (split[0][:, 0].astype(int) for split in (images.train, images.test))
    assert sorted([*train_rows, *test_rows]) == list(range(40))
    assert np.bincount(images.test[1]).tolist() == [2, 2, 2, 2]
    assert (images.train[1] == LABELS[train_rows]).all()
    assert images.brightest == train_rows.max()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"y_train": np.r_[LABELS[:-1], 255]}, "hold 255 in row 39"),
        ({"y_train": np.r_[LABELS[:-1], -1]}, "hold -1 in row 39"),
        ({"y_test": np.r_[LABELS[:-1], 4]}, "test labels hold 4 in row 39"),
        ({"y_train": LABELS + 1}, "test labels hold 0 in row 0"),
        ({"y_train": LABELS * 0}, "two classes"),
        ({"y_train": LABELS[1:]}, "40 rows but the labels 39"),
        ({"y_train": LABELS.astype(object)}, "Cannot read"),
        ({"x_train": np.where(PIXELS[0, 0, 0] == PIXELS, np.nan, PIXELS)}, "NaN or infinity in row 0"),
        ({"x_test": PIXELS[:, :3]}, "must match"),
        ({"x_test": PIXELS / 255}, "same scale"),
        ({"y_test": None}, "name the arrays"),
    ],
)
def test_bad_npz_files(changes, cause):
    arrays = {"x_train": PIXELS, "y_train": LABELS, "x_test": PIXELS, "y_test": LABELS} | changes
    np.savez("set.npz", **{name: array for name, array in arrays.items() if array is not None})
    with pytest.raises(tfcore.InputError, match=cause):
        tfcore.load_images("set.npz")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a small MNIST from `served/` on the loopback interface, in place of every real source."""
    written, requests = write_idx_folder(tmp_path / "served", zipped=True), []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            requests.append(self.path)

    checksums = {name: [hashlib.md5(Path("served", name).read_bytes()).hexdigest()] for name in download.CHECKSUMS}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory="served")) as server:
        server.written, server.requests, server.url = written, requests, f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(download, "SOURCES", {"mnist": server.url})
        monkeypatch.setattr(download, "CHECKSUMS", checksums)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_download_is_cached_repaired_and_silent(server, monkeypatch):
    logged = []
    monkeypatch.setattr(pooch.get_logger(), "callHandlers", logged.append)
    tfcore.load_images("mnist")
    tfcore.load_images("mnist")
    assert len(server.requests) == 4
    assert sorted(contents("cache/tfcore/mnist").values()) == sorted(contents("served").values())
    Path("cache/tfcore/mnist/train-images-idx3-ubyte.gz").write_bytes(b"damaged")
    assert (tfcore.load_images("mnist").train[0].squeeze() == server.written[0]).all()
    assert server.requests[4:] == ["/train-images-idx3-ubyte.gz"]
    assert logged == [] and not pooch.get_logger().disabled


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("other content", "What came from {url} has the wrong checksum"),
        ("no file", "Cannot download {url} (File not found)"),
        ("no answer", "Cannot download {url} (Remote end closed connection without response)"),
    ],
)
def test_a_failed_download_gets_one_short_line_and_leaves_no_file(server, fault, message, tmp_path):
    served, folder = Path("served/train-images-idx3-ubyte.gz"), tmp_path / "cache" / "tfcore" / "mnist"
    if fault == "other content":
        served.write_bytes(b"a login page")
    elif fault == "no file":
        served.unlink()
    else:
        server.RequestHandlerClass.func.do_GET = lambda handler: None
    with pytest.raises(tfcore.InputError) as error:
        tfcore.load_images("mnist")
    cause = message.format(url=server.url + served.name)
    assert str(error.value) == f"{cause}; check the network, or put the four IDX files in {folder}."
    assert list(folder.iterdir()) == []


def test_the_published_checksums_are_those_of_the_real_files(mnist):
    found = [hashlib.md5((mnist / name).read_bytes()).hexdigest() for name in download.CHECKSUMS]
    assert found == [checksums[list(download.SOURCES).index("mnist")] for checksums in download.CHECKSUMS.values()]
