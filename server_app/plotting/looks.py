"""Colours, markers and dashes, and which method gets which."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import Any

# Okabe and Ito's palette, which colour-blind readers can tell apart, and then darker colours.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#000000", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#882255", "#8c510a", "#999933", "#cc3311", "#117733"),
)
# Markers and dashes tell series apart in grey.
MARKERS = "os^DvPX<>*hp"
DASHES: dict[str, Any] = {
    "solid": "-",
    "dashed": "--",
    "dash-dot": "-.",
    "dotted": ":",
    "dash-dot-dot": (0, (5, 1, 1, 1, 1, 1)),
}
REFERENCE_DASHES = ((0, (6, 2)), (0, (1, 1.5)), (0, (6, 2, 1, 2)), (0, (2.5, 2.5)), "-")
REFERENCE_MARKERS = "osx^+D"
GREY = "#666666"

# Presets that are usually drawn together have looks that are far apart.
CLASSIFIERS = "proar-pfed aligned-pfed roar-fed local-only no-ris hota-fedgradnorm ditto"
CODECS = "pfl-dpjscca witt-fedavg adjscc-fedlol adjscc-moon ota-dpjscca"
USUAL = {name: i for names in (CLASSIFIERS, CODECS) for i, name in enumerate(names.split())}
FIRST_SPARE = max(USUAL.values()) + 1


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str = ""
    dashes: Any = "-"
    hollow: bool = False


def nth_look(index: int) -> Look:
    lap, place = divmod(index, len(COLOURS))
    marker, dashes = MARKERS[(place + lap) % len(MARKERS)], list(DASHES.values())
    return Look(COLOURS[place], marker, dashes[index % len(dashes)], hollow=bool(index % 2))


def variant(look: Look, index: int) -> Look:
    """A method's colour and marker, with the dashes and filling of one of a setting's values."""
    return replace(look, dashes=nth_look(index).dashes, hollow=nth_look(index).hollow)


def reference_look(index: int) -> Look:
    lap, place = divmod(index, len(REFERENCE_DASHES))
    marker = REFERENCE_MARKERS[index % len(REFERENCE_MARKERS)]
    return Look((GREY, "#999999")[lap % 2], marker, REFERENCE_DASHES[place], hollow=True)


def method_looks(methods: Iterable[str]) -> dict[str, Look]:
    """A look that follows from the name alone, unless another of `methods` has taken it."""
    taken: dict[int, str] = {}
    spare = list(range(FIRST_SPARE, len(COLOURS)))
    for name in sorted(set(methods), key=lambda name: (name not in USUAL, name)):
        start = zlib.crc32(name.encode(errors="replace")) % len(spare)
        wishes = [USUAL[name]] if name in USUAL else []
        wishes += spare[start:] + spare[:start]
        taken[next(i for i in chain(wishes, count()) if i not in taken)] = name
    return {name: nth_look(index) for index, name in taken.items()}
