"""The code that a run folder names. A folder may be a stranger's, and code can do anything."""

from collections.abc import Callable
from pathlib import Path

from experiment.errors import SettingsError
from experiment.extensions import references
from experiment.settings import Settings

TRAINING_ALONE = {
    "loss",
    "local.optimizer",
    "channel",
    "surface",
    "receiver",
    "uplink",
    "aggregation",
}
"""Parts, or their sections, that a trained model does not load. It loads no data either."""


def admit_code(
    folder: Path, settings: Settings, allowed: bool, tell: Callable[[str], object] | None = None
) -> None:
    """Call this before building a folder's model: it refuses the code, or `tell`s of it."""
    for key, reference in references(settings).items():
        if {key, key.partition(".")[0]} & TRAINING_ALONE:
            continue
        source = reference.rpartition(":")[0]
        code = f"the {'file' if source.endswith('.py') else 'module'} {source!r}"
        if not allowed:
            raise SettingsError(
                f"{folder} names {code} for {key}, and running its code is not allowed. "
                "Read that code before you allow it."
            )
        if tell:
            tell(f"Running {code}, which {folder} names for {key}")
