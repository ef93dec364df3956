"""Downloads that were cut off. Nothing here opens a connection."""

import gzip
import io
import struct
import zipfile
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import torch
import torchvision

from client_app.data import named
from client_app.data.downloads import fetch_picture, fetch_pictures
from experiment.errors import DataError
from experiment.pictures import encode_png
from tests.data_sets import IMAGES, LABELS, empty_cache  # noqa: F401

pytestmark = pytest.mark.usefixtures("empty_cache")

PNG = encode_png(IMAGES[0])


@pytest.fixture
def serve(monkeypatch):
    """Each download gets the next of the replies. Return those that are left."""

    def serve(*replies):
        left = list(replies)

        def download(url, target, progress):
            if isinstance(reply := left.pop(0), Exception):
                raise reply
            Path(target).write_bytes(reply)

        monkeypatch.setattr(torch.hub, "download_url_to_file", download)
        return left

    return serve


@pytest.mark.parametrize("kept", [0, 40, -20])
def test_a_cut_off_picture_is_fetched_again(tmp_path, serve, kept):
    (tmp_path / "a.png").write_bytes(PNG[:kept])
    left = serve(PNG[:kept], ConnectionResetError(), PNG, PNG)
    for _ in range(2):
        assert fetch_picture("mock:/a.png", tmp_path).read_bytes() == PNG
    assert left == [PNG]


def test_a_download_that_is_always_cut_off_is_named_and_not_kept(tmp_path, serve):
    serve(*[PNG[:40]] * 3)
    with pytest.raises(DataError, match=r"kodim01\.png was cut off"):
        named.load_named("kodak", "test")
    assert not list((tmp_path / "cache" / "downloads" / "kodak").iterdir())
    serve(*[PNG] * 24)
    assert np.array_equal(named.load_named("kodak", "test").pictures[0], IMAGES[0])


def test_a_file_that_cannot_be_replaced_stays(tmp_path, serve):
    (tmp_path / "a.png").write_bytes(PNG[:40])
    serve(URLError("no network"))
    with pytest.raises(OSError, match=r"a\.png is incomplete.*no network"):
        fetch_picture("mock:/a.png", tmp_path)
    assert (tmp_path / "a.png").read_bytes() == PNG[:40]


def test_a_cut_off_archive_is_fetched_again_and_a_cut_off_unpacking_redone(tmp_path, serve):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name in "ab":
            archive.writestr(f"set/{name}.png", PNG)
    (tmp_path / "set.zip").write_bytes(packed.getvalue()[:-30])
    serve(packed.getvalue())
    for _ in range(2):
        paths = fetch_pictures("mock:/set.zip", tmp_path, 2)
        assert [path.read_bytes() for path in paths] == [PNG, PNG]
        paths[-1].write_bytes(PNG[:40])


@pytest.mark.parametrize("kept", [0, 6, 100])
def test_a_cut_off_unpacking_of_mnist_is_redone(tmp_path, monkeypatch, kept):
    raw, greys = tmp_path / "cache/downloads/mnist/MNIST/raw", IMAGES[..., :1]
    raw.mkdir(parents=True)
    for prefix in ("train", "t10k"):
        for name, content in {
            "images-idx3": struct.pack(">4i", 2051, 12, 6, 8) + greys.tobytes(),
            "labels-idx1": struct.pack(">2i", 2049, 12) + bytes(LABELS.tolist()),
        }.items():
            (raw / f"{prefix}-{name}-ubyte.gz").write_bytes(gzip.compress(content))
            (raw / f"{prefix}-{name}-ubyte").write_bytes(content[:kept])
    monkeypatch.setattr(torchvision.datasets.utils, "download_url", lambda *_: None)
    assert np.array_equal(named.load_named("mnist", "train").pictures[11], greys[11])
