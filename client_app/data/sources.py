"""From `data.train` and `data.test` to the images that a run trains and scores on."""

import difflib
import os
import re
import stat
from dataclasses import dataclass, replace

import numpy as np

from client_app.data.cache import Dataset
from client_app.data.folders import Shape, load_classes, load_pictures
from client_app.data.functions import load_from_function
from client_app.data.named import NAMED_SETS, Split, load_named
from client_app.data.npz import has_test_split, load_npz
from experiment.errors import DataError
from experiment.extensions import load_extension, locate
from experiment.extensions import names_function as names_function
from experiment.parts import bind, entry
from experiment.pixel_scale import ScaleRule
from experiment.settings import Settings
from experiment.shard import Indices
from experiment.storage import user_path
from experiment.streams import stream

HOLDOUT = "holdout"
MAX_CLASSES = 10_000
MAX_CLASSIFIED_SIDE = 256


@dataclass(frozen=True)
class Selection:
    """Some of a data set's images."""

    dataset: Dataset
    indices: Indices
    title: str

    @property
    def shape(self) -> Shape:
        height, width, channels = map(int, self.dataset.pictures.shapes[0])
        return height, width, channels

    def labels(self, classes: tuple[str, ...]) -> Indices | None:
        """Each image's position in `classes`; None if either side has no classes."""
        if self.dataset.labels is None or not classes:
            return None
        positions = {name: position for position, name in enumerate(classes)}
        if unknown := [name for name in self.dataset.classes if name not in positions]:
            raise DataError(f"{self.title} has a class {unknown[0]!r} that no training data has.")
        table = np.array([positions[name] for name in self.dataset.classes])
        return np.asarray(table[self.dataset.labels[self.indices]])


def known_name(source: str) -> str | None:
    """The data set that `source` names, however it is capitalised and hyphenated."""
    plain = re.sub("[-_ ]", "", source.lower())
    name = next((name for name in NAMED_SETS if name.replace("-", "") == plain), None)
    if name and name != source and os.path.exists(source):
        return None
    return name


def locate_source(source: str) -> str:
    """Spell a source so that it holds in any directory."""
    if source in ("", HOLDOUT):
        return source
    if not names_function(source):
        return known_name(source) or str(user_path(source))
    try:
        return locate(source)
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from None


def needs_labels(settings: Settings) -> bool:
    return bool(entry(settings, "task").labelled)


def load_splits(settings: Settings) -> tuple[Selection, Selection]:
    return load_scaled_splits(settings, ScaleRule.from_setting(settings.data.pixel_range))


def load_scaled_splits(settings: Settings, rule: ScaleRule) -> tuple[Selection, Selection]:
    data = settings.data
    train = _open(settings, "data.train", data.train, "train", None, rule)
    if data.test == HOLDOUT or not (data.test or _brings_test_split(data.train)):
        train, test = _hold_out(train, data.holdout, settings.seed)
    else:
        rule = replace(rule, training=train.dataset.scales)
        test = _open(settings, "data.test", data.test or data.train, "test", train.shape, rule)
    if data.fraction < 1:
        count = round(data.fraction * len(train.indices))
        kept = stream(settings.seed, "fraction").choice(train.indices, count, replace=False)
        train = replace(train, indices=np.sort(kept))
    if needs_labels(settings):
        _check_for_classification(train, test)
    return train, test


def _brings_test_split(source: str) -> bool:
    if name := known_name(source):
        return len(NAMED_SETS[name].splits) > 1
    path = user_path(source)
    return names_function(source) or (path.is_file() and has_test_split(path))


def _open(
    settings: Settings, key: str, source: str, split: Split, like: Shape | None, rule: ScaleRule
) -> Selection:
    path = user_path(source)
    title = path.name
    if name := known_name(source):
        named = NAMED_SETS[name]
        dataset = load_named(name, split if split in named.splits else named.splits[0])
        title = named.title
    elif names_function(source):
        dataset = load_from_function(
            bind(settings, key, load_extension(key, source)), key, source, split, rule
        )
    elif not _is_folder(key, source):
        dataset, title = load_npz(path, split, rule)
    elif needs_labels(settings):
        dataset = load_classes(path, settings.data.image_size, like, rule)
    else:
        dataset = load_pictures(path, rule)
    return Selection(dataset, np.arange(len(dataset.pictures)), title)


def _is_folder(key: str, source: str) -> bool:
    """False for a file. Whatever is neither, or out of reach, is refused."""
    path = user_path(source)
    try:
        mode = path.stat().st_mode
    except (FileNotFoundError, NotADirectoryError, ValueError):
        nearest = difflib.get_close_matches(source, NAMED_SETS, 1)
        hint = f"Did you mean {nearest[0]}?" if nearest else f"Names: {', '.join(NAMED_SETS)}."
        raise DataError(
            f"{key} = {source!r} names no data set, and {path} does not exist. {hint}"
        ) from None
    except OSError as error:
        raise DataError(f"Cannot read {key} = {str(path)!r:.500}: {error.strerror}.") from None
    if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
        raise DataError(f"{key} = {source!r} is neither a file nor a folder.")
    return stat.S_ISDIR(mode)


def _hold_out(whole: Selection, share: float, seed: int) -> tuple[Selection, Selection]:
    shuffled = stream(seed, "holdout").permutation(whole.indices)
    count = max(1, round(share * len(shuffled)))
    return (
        replace(whole, indices=np.sort(shuffled[count:])),
        Selection(whole.dataset, np.sort(shuffled[:count]), f"a holdout of {whole.title}"),
    )


def _check_for_classification(train: Selection, test: Selection) -> None:
    for selection in (train, test):
        if selection.dataset.labels is None:
            raise DataError(f"{selection.title} has no labels, and classification needs them.")
    if train.shape != test.shape:
        raise DataError(f"data.train has images of shape {train.shape}; data.test, {test.shape}.")
    if max(train.shape) > MAX_CLASSIFIED_SIDE:
        raise DataError(
            f"{train.title} has images of shape {train.shape}; "
            f"the classifiers take at most {MAX_CLASSIFIED_SIDE} pixels a side."
        )
    if len(train.dataset.classes) > MAX_CLASSES:
        raise DataError(f"{train.title} has more than {MAX_CLASSES:,} classes, which is the limit.")
