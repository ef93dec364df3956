"""Users' arrays of images and labels, wherever they come from.

What is no data set raises `ValueError` with the reason, for the caller to name the source.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from client_app.data.cache import Decoded
from experiment.pictures import MAX_PIXELS
from experiment.pixel_levels import Survey, add_to_survey
from experiment.pixel_scale import Scales

MAX_UNPACKED_BYTES = 8 * 2**30
CHANNEL_COUNTS = (1, 3)
ONE_CLASS = "Multi-label data and soft labels are not supported: give each image exactly one class"


@dataclass(frozen=True)
class ImageArrays:
    images: NDArray[Any]
    """Shape (count, height, width, channels), with the values as they were given."""
    labels: list[str] | None

    @classmethod
    def checked(cls, images: NDArray[Any], labels: NDArray[Any] | None) -> "ImageArrays":
        images = _channels_last(images)
        return cls(images, None if labels is None else _label_names(labels, len(images)))

    def survey(self) -> Survey:
        return add_to_survey({}, self.images)

    def decode(self, scales: Scales) -> Decoded:
        return Decoded(map(scales[self.images.dtype.name].to_bytes, self.images), self.labels)


def _channels_last(images: NDArray[Any]) -> NDArray[Any]:
    if images.ndim == 3:
        images = images[..., None]
    elif (
        images.ndim == 4
        and images.shape[3] not in CHANNEL_COUNTS
        and images.shape[1] in CHANNEL_COUNTS
    ):
        images = np.moveaxis(images, 1, 3)
    if images.ndim != 4 or images.shape[3] not in CHANNEL_COUNTS or not images.size:
        raise ValueError(
            f"its images have shape {images.shape}, not (count, height, width) with or without "
            "an axis of 1 or 3 channels"
        )
    if images.shape[1] * images.shape[2] > MAX_PIXELS:
        raise ValueError(f"its images have more than {MAX_PIXELS:,} pixels")
    return images


def _label_names(labels: NDArray[Any], count: int) -> list[str]:
    if labels.shape in ((count, 1), (1, count)):
        labels = labels.reshape(count)
    elif labels.ndim == 2 and len(labels) == count:
        labels = _one_hot_positions(labels)
    if labels.shape != (count,):
        raise ValueError(f"it has {count} images but labels of shape {labels.shape}")
    if labels.dtype.kind in "bf":
        if not np.isfinite(labels).all() or (labels != np.rint(labels)).any():
            raise ValueError("its labels must be whole numbers or text")
        labels = labels.astype(np.int64)
    return [str(label) for label in labels.astype(str)]


def _one_hot_positions(rows: NDArray[Any]) -> NDArray[np.intp]:
    if rows.dtype.kind not in "buif" or not np.isin(rows, (0, 1)).all():
        raise ValueError(
            f"it has {rows.shape[1]} labels for each image, which are not one-hot. {ONE_CLASS}"
        )
    if len(odd := np.flatnonzero(rows.sum(axis=1) != 1)):
        raise ValueError(f"image {odd[0]} is in {rows[odd[0]].sum():g} classes. {ONE_CLASS}")
    return np.asarray(rows.argmax(axis=1))
