"""Downloads that count only once they are whole, since a dropped connection raises no error."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from experiment.errors import DataError
from experiment.pictures import find_pictures
from experiment.stored_pixels import opened

ATTEMPTS = 3
DAMAGE = (
    *(OSError, RuntimeError, EOFError, ValueError, AssertionError, TypeError),
    *(BadZipFile, zlib.error),
)
"""What the readers raise on a file that ends early."""


def fetch_picture(url: str, downloads: Path) -> Path:
    return _fetch(url, downloads, _is_whole_picture)


def fetch_pictures(url: str, downloads: Path, count: int) -> list[Path]:
    """Those of a zip file that unpacks to a folder of its own name."""
    folder = downloads / Path(url).stem
    paths = find_pictures(folder) if folder.is_dir() else []
    if len(paths) < count or not all(map(_is_whole_picture, paths)):
        with ZipFile(_fetch(url, downloads, _is_whole_archive)) as archive:
            archive.extractall(downloads)
        if len(paths := find_pictures(folder) if folder.is_dir() else []) < count:
            raise OSError(f"{Path(url).name} holds {len(paths)} pictures, not {count}")
    return paths


def _fetch(url: str, downloads: Path, is_whole: Callable[[Path], bool]) -> Path:
    """A file that is there already gives way only to a whole one: a user may have put it there."""
    from torch.hub import download_url_to_file

    path = downloads / Path(url).name
    if path.exists() and is_whole(path):
        return path
    arriving = path.with_name(f".{path.name}")
    try:
        for _ in range(ATTEMPTS):
            with suppress(ConnectionError, HTTPException):
                download_url_to_file(url, str(arriving), progress=False)
                if is_whole(arriving):
                    return arriving.replace(path)
    except OSError as error:
        found = f"{path.name} is incomplete, and cannot be fetched again: " if path.exists() else ""
        raise OSError(f"{found}{error}") from None
    finally:
        arriving.unlink(missing_ok=True)
    raise OSError(f"the download of {url} was cut off or damaged {ATTEMPTS} times")


def _is_whole_picture(path: Path) -> bool:
    with suppress(DataError), opened(path) as image:
        image.verify()
        return True
    return False


def _is_whole_archive(path: Path) -> bool:
    with suppress(*DAMAGE), ZipFile(path) as archive:
        return archive.testzip() is None
    return False
