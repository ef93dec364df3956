"""Naming the method of a run that belongs to no sweep."""

from dataclasses import replace

from airfed.comparison.runs import NEUTRAL_SETTINGS, Run
from airfed.comparison.spelling import spell_values
from airfed.presets import PRESETS
from experiment.config import DEFAULTS, Value, read_toml
from experiment.registry import KINDS

# A method picks one entry on each of these. Other settings are the conditions of an experiment.
AXES = (*(key for key in KINDS if key != "local.optimizer"), "surface.kind")


def name_methods(runs: list[Run]) -> list[Run]:
    """Take the name of a sweep's run with the same settings, or else of the nearest preset."""
    presets = {name: DEFAULTS | read_toml(path) for name, path in PRESETS.items()}
    texts = {axis: spell_values(run.settings[axis] for run in runs) for axis in AXES}
    swept = {_identity(run): run.method for run in reversed(runs) if run.method}

    def nearest(run: Run) -> str:
        name = min(presets, key=lambda name: _distance(run, name, presets[name]))
        changed = [axis for axis in AXES if run.settings[axis] != presets[name][axis]]
        changes = ", ".join(f"{axis}={texts[axis][run.settings[axis]]}" for axis in changed)
        return f"{name} ({changes})" if changes else name

    return [
        replace(run, method=run.method or swept.get(_identity(run)) or nearest(run)) for run in runs
    ]


def _identity(run: Run) -> frozenset[tuple[str, Value]]:
    return frozenset(item for item in run.settings.items() if item[0] not in NEUTRAL_SETTINGS)


def _distance(run: Run, name: str, preset: dict[str, Value]) -> tuple[bool, int, bool, int]:
    changed = {key for key, value in run.settings.items() if preset.get(key, value) != value}
    # A quickstart is a paper's method on sample data. On other data it is that method again.
    misnamed = name.endswith("quickstart") and "data.train" in changed
    return "task" in changed, len(changed.intersection(AXES)), misnamed, len(changed)
