"""Telling a folder of splits from a folder of classes."""

import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

from experiment.errors import DataError

SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval(uation)?|hold-?out)(?![a-z])"
)
MOST_SPLITS = 3

Nesting = tuple[str, ...]
"""The folders between a root's subfolder and a picture."""


def refuse_splits(root: Path, files: list[Path]) -> None:
    nestings: dict[str, set[Nesting]] = defaultdict(set)
    sizes: Counter[str] = Counter()
    for file in files:
        if folders := file.parts[len(root.parts) : -1]:
            nestings[folders[0]].add(folders[1:])
            sizes[folders[0]] += 1
    inside = {top: _branches(below) for top, below in nestings.items()}
    subfolders = {top: names for top, (_, names) in inside.items()}
    if not (splits := _alike_inside(subfolders) or _named_as_splits(list(inside))):
        return
    train = max(splits, key=lambda top: ("train" in top.lower(), sizes[top]))
    test = max((top for top in splits if top != train), key=lambda top: "test" in top.lower())
    settings = " ".join(
        "--set " + shlex.quote(f"data.{key}={root.joinpath(top, *inside[top][0])}")
        for key, top in (("train", train), ("test", test))
    )
    raise DataError(
        f"{root} holds splits, not classes. Point data.train and data.test at its subfolders: "
        f"{settings}\nIf {train} and {test} are classes after all, put their pictures directly in "
        "them, under names that are not those of splits."
    )


def _branches(nestings: set[Nesting]) -> tuple[Nesting, set[str]]:
    """The lone folders that wrap everything, as archives leave them, and the names below those."""
    wrappers: Nesting = ()
    while True:
        depth = len(wrappers)
        names = {nesting[depth] for nesting in nestings if len(nesting) > depth}
        if len(names) != 1 or any(len(nesting) <= depth + 1 for nesting in nestings):
            return wrappers, {unicodedata.normalize("NFC", name).casefold() for name in names}
        wrappers += (*names,)


def _alike_inside(subfolders: dict[str, set[str]]) -> list[str]:
    """The folders that repeat the subfolders of the one that has most."""
    widest = max(subfolders.values(), key=len, default=set())
    # Many folders with the same few subfolders are classes, each sorted in the same way.
    if len(widest) < 2 or len(subfolders) > max(MOST_SPLITS, len(widest)):
        return []
    if all(SPLIT_WORD.fullmatch(name) for name in widest):  # the splits lie inside the classes
        return []
    alike = [top for top, names in subfolders.items() if 2 * len(names & widest) >= len(names) > 0]
    return alike if len(alike) > max(1, len(subfolders) / 2) else []


def _named_as_splits(tops: list[str]) -> list[str]:
    """Names that differ in a split's word alone, as `seg_train` and `seg_test` do."""
    by_rest = defaultdict(list)
    for top in tops:
        rest, words = SPLIT_WORD.subn("", top.lower())
        if words:
            by_rest[rest].append(top)
    return next((alike for alike in by_rest.values() if len(alike) > 1), [])
