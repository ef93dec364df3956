"""Which charts a study gets, and the numbers in them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from airfed.comparison.estimates import Estimate, estimate
from airfed.comparison.groups import METHOD, Group, Study, split, varies, with_level_lines
from airfed.comparison.measures import MAIN_SCORES, SCORES, WORST_SCORES
from airfed.comparison.runs import Run
from airfed.comparison.spelling import is_number

Kind = Literal["curves", "numbers", "categories"]
Points = Callable[[list[Group]], dict[Any, Estimate | None]]

# A sweep over three settings would otherwise give hundreds.
MOST_PANELS = 12
AXIS_LABELS = {
    METHOD: "",
    "uplink.snr-db": "Uplink SNR (dB)",
    "downlink.snr-db": "Downlink SNR (dB)",
    "link.snr-db": "Mean SNR of the image link (dB)",
    "link.device-spread-db": "Spread of devices' SNRs (± dB)",
    "surface.elements": "Surface elements for each device",
    "channel.estimation-error": "Relative variance of the estimation error",
    "data.dirichlet": "Dirichlet concentration",
    "devices": "Devices",
    "rounds": "Rounds",
}


@dataclass(frozen=True)
class Series:
    label: str
    look: int
    """Picks the colour, marker and dashes. A method keeps its own in every chart."""
    points: dict[Any, Estimate]
    """By a number, or in a chart of categories by a text."""


@dataclass(frozen=True)
class Chart:
    kind: Kind
    title: str
    conditions: str
    """The swept settings that are held fixed in it."""
    x_label: str
    y_label: str
    places: list[Any]
    """The series' points lie at these, in order."""
    legend_title: str
    series: list[Series]


@dataclass(frozen=True)
class Panel:
    """The groups of one chart, by the key that makes its series."""

    conditions: str
    key: str
    series: list[tuple[str, int, list[Group]]]


@dataclass(frozen=True)
class Abscissa:
    """Something that a single run records its scores against."""

    rows: Callable[[Run], list[dict[str, Any]]]
    x: str
    x_label: str
    phrase: str


CURVES = {
    "Learning curves": Abscissa(lambda run: run.lines, "round", "Round", "by round"),
    "The final codecs at fixed SNRs": Abscissa(
        lambda run: run.summary.get("against_snr", []),
        "snr_db",
        "Test SNR (dB)",
        "against test SNR",
    ),
}


def plan_charts(study: Study, compared: str) -> tuple[dict[str, list[Chart]], bool]:
    """Return the charts by section, and whether any were left out for their number.

    `compared` is the key whose values should share a chart.
    """
    scores = study.measured(MAIN_SCORES)
    axes = [key for key in study.swept if varies(study.groups, key, [METHOD])]
    if not axes and len(study.groups) > 1:
        axes = [METHOD]
    study = with_level_lines(study)
    panels = {axis: _panels(study, compared, axis) for axis in (*axes, None)}
    sections = {
        f"Scores {_against(axis)}": [
            _final_scores(study, panel, axis, score)
            for score in scores
            for panel in panels[axis][:MOST_PANELS]
        ]
        for axis in axes
    }
    for title, abscissa in CURVES.items():
        sections[title] = [
            _chart(
                "curves", panel, score, abscissa.phrase, abscissa.x_label, _curve(abscissa, score)
            )
            for score in scores
            if score not in WORST_SCORES
            for panel in panels[None][:MOST_PANELS]
        ]
    filled = {title: [c for c in charts if c.series] for title, charts in sections.items()}
    cut = any(len(planned) > MOST_PANELS for planned in panels.values())
    return {title: charts for title, charts in filled.items() if charts}, cut


def _against(axis: str) -> str:
    return "by method" if axis == METHOD else f"against {axis}"


def _panels(study: Study, compared: str, axis: str | None) -> list[Panel]:
    """One key makes the series, and each combination of the others a chart."""
    given, free = [axis] if axis else [], []
    for key in dict.fromkeys([METHOD, compared, *study.swept]):
        # A setting that moves in step with the others would leave one point to a chart.
        if key != axis and varies(study.groups, key, [] if key == METHOD else given):
            free.append(key)
            given.append(key)
    key, *fixed = free or [METHOD]
    panels = []
    for groups in split(study.groups, lambda group: group.at(fixed)).values():
        by_text = split(groups, lambda group: group.texts[key])
        series = [(t, look, by_text[t]) for look, t in enumerate(study.texts(key)) if t in by_text]
        if axis == METHOD:
            series = [("", 0, groups)]
        panels.append(Panel(groups[0].label(fixed), key, series))
    return panels


def _final_scores(study: Study, panel: Panel, axis: str, score: str) -> Chart:
    numeric = all(is_number(run.settings.get(axis, "")) for run in study.runs)

    def points(groups: list[Group]) -> dict[Any, Estimate | None]:
        return {
            group.first.settings[axis] if numeric else group.texts[axis]: group.estimate(score)
            for group in groups
        }

    label = AXIS_LABELS.get(axis, axis)
    if numeric:
        return _chart("numbers", panel, score, _against(axis), label, points)
    order = study.texts(axis).index
    return _chart("categories", panel, score, _against(axis), label, points, order)


def _curve(abscissa: Abscissa, score: str) -> Points:
    def points(groups: list[Group]) -> dict[Any, Estimate | None]:
        (group,) = groups
        curves = [
            {row[abscissa.x]: row[score] for row in abscissa.rows(run) if score in row}
            for run in group.runs.values()
        ]
        curves = [curve for curve in curves if curve]
        # Only where every seed was scored, or the mean would jump as seeds come and go.
        shared = [at for first in curves[:1] for at in first if all(at in c for c in curves)]
        return {at: estimate(curve[at] for curve in curves) for at in shared}

    return points


def _chart(
    kind: Kind,
    panel: Panel,
    score: str,
    phrase: str,
    x_label: str,
    points: Points,
    order: Callable[[Any], float] = float,
) -> Chart:
    series = []
    for label, look, groups in panel.series:
        found = points(groups)
        if known := {at: value for at in sorted(found, key=order) if (value := found[at])}:
            series.append(Series(label, look, known))
    return Chart(
        kind=kind,
        title=f"{SCORES[score].name} {phrase}",
        conditions=panel.conditions,
        x_label=x_label,
        y_label=SCORES[score].heading,
        places=sorted({at for one in series for at in one.points}, key=order),
        legend_title=AXIS_LABELS.get(panel.key, panel.key),
        series=series,
    )
