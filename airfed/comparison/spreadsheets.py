"""The CSV files."""

import csv
import io

from airfed.comparison.groups import ABSENT, METHOD, Study
from airfed.comparison.measures import MEASURES, SCORES
from airfed.comparison.pairing import Pairing
from airfed.comparison.spelling import NUMBER

Cell = str | float | None
FORMULA_STARTS = ("=", "+", "-", "@")


def runs_csv(studies: list[Study]) -> bytes:
    """A row for each run."""
    keys = _keys(studies)
    measures = [key for key in MEASURES if any(study.measured([key]) for study in studies)]
    measures += sorted({key for study in studies for key in study.logged})
    rows: list[list[Cell]] = [[*keys, "seed", *measures, "model_sha256"]]
    rows += [
        [*group.at(keys), seed, *map(run.values.get, measures), run.summary.get("model_sha256")]
        for study in studies
        for group in study.groups
        for seed, run in group.runs.items()
    ]
    return _encode(rows)


def summary_csv(studies: list[Study], pairings: list[Pairing]) -> bytes:
    """A row for each group and measure. A score has its paired difference beside it."""
    keys = _keys(studies)
    paired = ["baseline", "pairs", "difference", "difference_sd", "low_95", "high_95", "verdict"]
    rows: list[list[Cell]] = [[*keys, "measure", "n", "mean", "sd", *paired]]
    for study, pairing in zip(studies, pairings, strict=True):
        for group in study.groups:
            for measure in (*MEASURES, *study.logged):
                if not (own := group.estimate(measure)):
                    continue
                cells: list[Cell] = [None] * len(paired)
                if measure in SCORES and (gap := pairing.difference(group, measure)):
                    low, high = gap.interval or (None, None)
                    cells = [pairing.name, gap.n, gap.mean, gap.sd, low, high, gap.verdict]
                rows.append([*group.at(keys), measure, own.n, own.mean, own.sd, *cells])
    return _encode(rows)


def _keys(studies: list[Study]) -> list[str]:
    task = ["task"] if len(studies) > 1 else []
    return list(dict.fromkeys([METHOD, *task, *(key for study in studies for key in study.swept)]))


def _encode(rows: list[list[Cell]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()


def _cell(value: Cell) -> str:
    if value is None or value == ABSENT:
        return ""
    if not isinstance(value, str):
        return str(int(value)) if value == int(value) else f"{value:.8g}"
    # A spreadsheet would run it as a formula. The apostrophe makes it text.
    is_formula = value.lstrip().startswith(FORMULA_STARTS) and not NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value
