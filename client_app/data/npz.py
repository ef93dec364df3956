"""Users' npz files: `images` and `labels`, or a pair of such arrays for each split."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from client_app.data.arrays import MAX_UNPACKED_BYTES, ImageArrays
from client_app.data.cache import Dataset, cached_on_scale, cached_survey
from client_app.data.named import Split
from experiment.errors import DataError
from experiment.pixel_scale import ScaleRule

IMAGE_KEYS, LABEL_KEYS = ("images", "x"), ("labels", "y")
# In order of preference. An array without a split in its name is the whole set.
SPLIT_WORDS = {
    "train": ("train", "training"),
    "test": ("test", "testing", "val", "valid", "validation", "eval"),
}

ArrayNames = tuple[str, str | None]
"""Of images and labels."""


def load_npz(path: Path, split: Split, rule: ScaleRule) -> tuple[Dataset, str]:
    """Also return a title, which names the array if the file has several splits."""
    with _naming_faults(path):
        arrays = _array_names(path)
        whole = _find(arrays, ("",))
        if not (names := whole or _find(arrays, SPLIT_WORDS[split])):
            raise ValueError(
                f"it has no array named 'images', '{split}_images' or 'x_{split}', only {arrays}"
            )
    source = str(path) if whole else f"{path}[{names[0]}]"

    @cache
    def read() -> ImageArrays:
        with _naming_faults(path), np.load(path, allow_pickle=False) as file:
            images, labels = names
            return ImageArrays.checked(
                np.asarray(file[images]), np.asarray(file[labels]) if labels else None
            )

    with _naming_faults(path):
        survey = cached_survey(source, [path], lambda: read().survey())
    scales = rule.choose(survey, source)
    dataset = cached_on_scale(source, [path], lambda: read().decode(scales), survey, scales)
    return dataset, path.name if whole else f"{path.name}[{names[0]}]"


def has_test_split(path: Path) -> bool:
    with _naming_faults(path):
        arrays = _array_names(path)
    return not _find(arrays, ("",)) and _find(arrays, SPLIT_WORDS["test"]) is not None


def _array_names(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES // 2**30} GiB")
        return [name.removesuffix(".npy") for name in archive.namelist()]


def _find(arrays: list[str], split_words: tuple[str, ...]) -> ArrayNames | None:
    """`x_train`, `train_x` and `trainX` are all the same."""
    by_letters = {re.sub("[-_ ]", "", name.lower()): name for name in arrays}

    def pick(keys: tuple[str, ...], word: str) -> str | None:
        spellings = (spelling for key in keys for spelling in (key + word, word + key))
        return next((by_letters[name] for name in spellings if name in by_letters), None)

    for word in split_words:
        if images := pick(IMAGE_KEYS, word):
            return images, pick(LABEL_KEYS, word)
    return None


@contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path} is not a readable npz file ({error}).") from None
    except (ValueError, MemoryError) as error:
        raise DataError(f"Cannot use {path}: {error}.") from None
