"""This checkout's rounds beside those of another, such as the last release's.

    python -m benchmarks.release CHECKOUT NEW_FOLDER [--repeats N]

The two take turns, and who goes first alternates, so that a drifting machine favours neither.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.measure import EVEN_FOOTING, PROJECT
from experiment.layout import RunLayout
from experiment.storage import read_json

COMMON = ["data.train=fashion-mnist-sample", "evaluate.every=1000"]
WORK = {
    "quickstart on Ray": ("quickstart", "ray", ["rounds=40"]),
    "proar-pfed": ("proar-pfed", "local", ["rounds=40"]),
    "proar-pfed, 100 devices": ("proar-pfed", "local", ["rounds=8", "devices=100"]),
    "ditto, 100 devices": ("ditto", "local", ["rounds=8", "devices=100"]),
    "hota-fedgradnorm": ("hota-fedgradnorm", "local", ["rounds=15"]),
    "codec-quickstart": (
        "codec-quickstart",
        "local",
        ["rounds=5", "data.train=photograph-sample", "evaluate.against-snr=false"],
    ),
}


def time_run(checkout: Path, name: str, out: Path) -> dict[str, Any]:
    preset, engine, changes = WORK[name]
    command = [sys.executable, "-P", "-m", "airfed", "run", preset, "--engine", engine]
    command += ["--out", str(out), *(f"--set={change}" for change in (*COMMON, *changes))]
    environment, start = os.environ | EVEN_FOOTING | {"PYTHONPATH": str(checkout)}, time.monotonic()
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    wall, summary = time.monotonic() - start, read_json(RunLayout(out).summary)
    kept = {key: summary[key] for key in ("seconds_per_round", "model_sha256")}
    return kept | {"wall_seconds": wall, "code": summary["versions"]["code"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    sides = [("release", arguments.checkout.absolute()), ("this", PROJECT)]
    results: dict[str, dict[str, list[dict[str, Any]]]] = {}
    for index, name in enumerate(WORK):
        runs = results[name] = {side: [] for side, _ in sides}
        for repeat in range(arguments.repeats):
            for side, checkout in sides[:: -1 if repeat % 2 else 1]:
                out = arguments.folder / f"{index}-{side}-{repeat}"
                runs[side].append(time_run(checkout, name, out))
        for key in ("seconds_per_round", "wall_seconds"):
            theirs, ours = (statistics.median(run[key] for run in runs[side]) for side, _ in sides)
            print(
                f"{name}, {key}: {ours:.3f} against {theirs:.3f}, {ours / theirs:.2f}×", flush=True
            )
        (arguments.folder / "results.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
