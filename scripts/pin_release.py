"""Have the release rewrite tests/release/expected and tests/release/stored.

    git worktree add ../release 50b806a
    python -m scripts.pin_release ../release

Run it after changing tests/release/cases.py. The stored folders get new tags and timings each time,
so commit them only if their cases have changed.
"""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from airfed.environment import QUIET_FLOWER, QUIET_RAY

PINS = Path(__file__).parents[1] / "tests" / "release"
WRITTEN = ("expected", "stored")
RELEASE, RELEASE_DIGEST = "50b806a", "0e5b1f650c8fb70e"
RELEASED_FOLDERS = (
    *("airfed", "channel", "client_app", "experiment", "models", "server_app", "strategies"),
    "tests",
)


def source_digest(checkout: Path) -> str:
    digest = hashlib.sha256()
    for folder in RELEASED_FOLDERS:
        for path in sorted((checkout / folder).rglob("*")):
            if path.suffix in (".py", ".toml"):
                digest.update(path.relative_to(checkout).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def record(checkout: Path, scratch: Path) -> Path:
    """Run today's cases in a copy of the release, and return the folder with its pins."""
    code, work = scratch / "code", scratch / "work"
    for folder in RELEASED_FOLDERS:
        shutil.copytree(checkout / folder, code / folder)
    pins = shutil.copytree(PINS, code / "tests/release", ignore=shutil.ignore_patterns(*WRITTEN))
    work.mkdir()  # apart from the code, or the modules that runs name would become absolute paths
    private = {"PYTHONPATH": str(code), "AIRFED_CACHE": str(scratch / "cache")}
    subprocess.run(
        [sys.executable, "-m", "tests.release.record", str(work)],
        cwd=work,
        env={**os.environ, **QUIET_FLOWER, **QUIET_RAY, **private},
        check=True,
    )
    return pins


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("checkout", type=Path, help=f"a checkout of {RELEASE}")
    checkout = parser.parse_args().checkout
    if source_digest(checkout) != RELEASE_DIGEST:
        parser.error(f"{checkout} is not an unchanged checkout of {RELEASE}.")
    with tempfile.TemporaryDirectory() as scratch:
        pins = record(checkout, Path(scratch))
        for name in WRITTEN:
            shutil.rmtree(PINS / name, ignore_errors=True)
            shutil.copytree(pins / name, PINS / name)


if __name__ == "__main__":
    main()
