"""What is compared: a summary's scores and costs, and the scores of its worst device."""

from dataclasses import replace
from typing import Any

from server_app.report import measures
from server_app.report.measures import Measure

WORST = "worst_device_"
WORST_SCORES = {
    WORST + key: replace(measures.SCORES[key], name=f"Worst device's {name}")
    for key, name in {
        "personal_accuracy": "personal accuracy",
        "global_accuracy": "global accuracy",
        "psnr_db": "PSNR",
        "ms_ssim": "MS-SSIM",
    }.items()
}
SCORES = measures.SCORES | WORST_SCORES
COSTS = measures.COSTS | measures.LOADS
MEASURES = SCORES | COSTS
# Those that get figures and a column in LaTeX, where room is short.
MAIN_SCORES = (
    *("personal_accuracy", "global_accuracy", f"{WORST}personal_accuracy"),
    *("psnr_db", "psnr_of_mean_mse_db", "ms_ssim", f"{WORST}psnr_db"),
)
# Of scores that tasks give, also for the global or last local model, but that are not compared.
BUILT_IN_ENDINGS = ("mse", "psnr_db", "ms_ssim", "_gradient_sq")


def measure_of(key: str) -> Measure:
    """A number of a user's part has no known unit or size."""
    return MEASURES.get(key) or Measure(key, decimals=4, notation="g")


def measure_run(summary: dict[str, Any]) -> dict[str, float]:
    """The measures that apply to a run, and the numbers that its parts log or score."""
    scored = {name for row in summary["by_device"] for name in row if name in summary}
    own = summary.get("logged", {}) | {
        name: summary[name] for name in sorted(scored) if not name.endswith(BUILT_IN_ENDINGS)
    }
    values = {str(name): float(value) for name, value in own.items()}
    values |= {key: float(summary[key]) for key in MEASURES if key in summary}
    for key in WORST_SCORES:
        score = key.removeprefix(WORST)
        if scores := [float(row[score]) for row in summary["by_device"] if score in row]:
            values[key] = min(scores)
    return values
