"""A sweep's folder: its index, and what earlier invocations left in it."""

from dataclasses import dataclass
from pathlib import Path

from airfed.job import Job
from airfed.sweep_index import read_index
from experiment.config import Value, parse_settings, read_toml, to_flat
from experiment.errors import SettingsError, StorageError
from experiment.extensions import reload_extensions
from experiment.layout import RunLayout
from experiment.settings import Settings
from experiment.storage import read_json
from server_app.resuming import FREE_ON_RESUME, check_extensions_unchanged, describe_changes
from server_app.run_folder import check_folder, is_empty

# A run may change these on the way, but a point would then not compare with its neighbours.
FIXED_IN_A_SWEEP = ("rounds", "evaluate.", "compute.precision")
FREE_IN_A_SWEEP = {key for key in FREE_ON_RESUME if not key.startswith(FIXED_IN_A_SWEEP)}
ADVICE = "Use another --out, or delete that folder to run it anew."


@dataclass(frozen=True)
class SweepFolder:
    root: Path

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def table(self) -> Path:
        return self.root / "results.csv"

    def earlier_points(self) -> dict[tuple[str, Settings], str]:
        """The names of the points that have begun, by method and settings."""
        index = read_index(self.root)
        if not index and not is_empty(self.root):
            raise StorageError(f"The folder {self.root} is not empty, and holds no sweep.")
        return {
            (entry["method"], parse_settings(before)): name
            for name, entry in index.items()
            if (before := _recorded_settings(RunLayout(self.root / name)))
        }


def check_point_folder(job: Job, data_digest: str) -> None:
    """Refuse a folder that holds anything but this very point, begun or finished."""
    layout = RunLayout(job.out)
    if changes := describe_changes(_recorded_settings(layout), job.settings, FREE_IN_A_SWEEP):
        raise SettingsError(f"{job.out} holds another experiment: {changes}. {ADVICE}")
    if layout.manifest.exists() and read_json(layout.manifest)["data_digests"] != [data_digest]:
        raise SettingsError(f"{job.out} ran on other images in data.train or data.test. {ADVICE}")
    check_extensions_unchanged(layout, reload_extensions(job.settings))
    if not is_finished(job):  # a finished one needs no checkpoints
        check_folder(layout, job.settings, resume=True)


def is_finished(job: Job) -> bool:
    summary = RunLayout(job.out).summary
    return summary.exists() and read_json(summary)["rounds"] == job.settings.rounds


def _recorded_settings(layout: RunLayout) -> dict[str, Value]:
    """Empty before the run begins. `config.toml` may be edited, so the manifest has the say."""
    if not (layout.config.is_file() and layout.manifest.exists()):
        return {}
    first = to_flat(parse_settings(read_json(layout.manifest)["settings"]))
    latest = read_toml(layout.config)
    return first | {key: latest[key] for key in FREE_ON_RESUME if key in latest}
