"""Differences from a baseline, seed by seed. Equal seeds face the same data and channels."""

from dataclasses import dataclass

from airfed.comparison.estimates import Estimate, estimate
from airfed.comparison.groups import METHOD, Group, Study, varies
from airfed.comparison.runs import DATA_DIGEST
from airfed.comparison.spelling import is_number
from experiment.errors import SettingsError

MOST_CHOICES_LISTED = 30


@dataclass(frozen=True)
class Pairing:
    key: str
    """What is compared: the method, or a swept setting."""
    text: str
    """The baseline's value of it."""
    partners: dict[Group, Group | None]
    """For each group outside the baseline, the baseline's group under the same conditions."""

    @property
    def name(self) -> str:
        return _name(self.key, self.text)

    def difference(self, group: Group, measure: str) -> Estimate | None:
        if (partner := self.partners.get(group)) is None:
            return None
        return estimate(
            run.values[measure] - other.values[measure]
            for seed, run in group.runs.items()
            if (other := partner.runs.get(seed)) and measure in run.values.keys() & other.values
        )


def pair_studies(studies: list[Study], baseline: str | None) -> list[Pairing]:
    """`baseline` is a method or `KEY=VALUE`. A study that lacks it takes its own first."""
    choices = [
        {_name(key, text): (key, text) for key in study.keys for text in study.texts(key)}
        for study in studies
    ]
    names = list(dict.fromkeys(name for named in choices for name in named))
    if baseline is not None and baseline not in names:
        raise SettingsError(
            f"No finished run has the baseline {baseline!r}. "
            f"Choose among: {', '.join(names[:MOST_CHOICES_LISTED])}."
        )
    return [
        _pair(study, *named.get(baseline or "", _first_choice(study)))
        for study, named in zip(studies, choices, strict=True)
    ]


def _name(key: str, text: str) -> str:
    return text if key == METHOD else f"{key}={text}"


def _first_choice(study: Study) -> tuple[str, str]:
    """The first method. If there is but one, the first value of a setting, best a named one."""

    def is_condition(key: str) -> bool:
        values = [run.settings.get(key, 0 if key != METHOD else "") for run in study.runs]
        return key.startswith("data") or all(map(is_number, values))

    keys = [key for key in study.keys if varies(study.groups, key)]
    key = min(keys, key=is_condition, default=METHOD)
    return key, study.texts(key)[0]


def _pair(study: Study, key: str, text: str) -> Pairing:
    baseline = [group for group in study.groups if group.texts[key] == text]
    # A baseline that was run once, such as local training, serves for a whole sweep.
    # One that was swept does not stand in for its own missing points.
    listed = {
        METHOD,
        *(other for group in baseline for run in group.runs.values() for other in run.over),
    }
    matched = [k for k in study.keys if k != key and (k in listed or varies(baseline, k))]
    if not key.startswith("data"):
        matched.append(DATA_DIGEST)
    by_conditions = {group.at(matched): group for group in baseline}
    others = [group for group in study.groups if group not in baseline]
    return Pairing(key, text, {group: by_conditions.get(group.at(matched)) for group in others})
