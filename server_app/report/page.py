"""Filling in the report."""

from typing import Any

from experiment.config import to_toml
from experiment.layout import RunLayout
from experiment.settings import Settings
from experiment.storage import read_arrays, write_atomically
from server_app.report.frame import render_page
from server_app.report.measures import COSTS, LOADS, SCORES, Measure
from server_app.report.template import TEMPLATE

MOST_TABLE_ROWS = 100
DEVICE_COLUMNS = {
    "device": Measure("Device", decimals=0),
    "train_images": Measure("Training images", decimals=0),
} | SCORES


def write_report(
    layout: RunLayout, settings: Settings, summary: dict[str, Any], lines: list[dict[str, Any]]
) -> None:
    # Matplotlib is slow to import, and a run should not wait for it to start.
    from server_app.report.figures import draw_plots

    samples = {
        device: layout.sample(device) for device in range(min(settings.devices, MOST_TABLE_ROWS))
    }
    page = render_page(
        TEMPLATE,
        name=layout.root.name,
        settings=settings,
        summary=summary,
        config=to_toml(settings),
        headlines=_labelled(summary, SCORES | LOADS),
        costs=_labelled(summary, COSTS)
        + [
            (f"{name}, mean a round", f"{mean:.4g}")
            for name, mean in summary.get("logged", {}).items()
        ],
        sections=draw_plots(settings, summary, lines),
        samples={device: read_arrays(path)[0] for device, path in samples.items() if path.exists()},
        device_table=_device_table(summary["by_device"][:MOST_TABLE_ROWS]),
        faults=[fault for line in lines for fault in line.get("faults", ())][:MOST_TABLE_ROWS],
    )
    write_atomically(layout.report, page)


def _labelled(values: dict[str, Any], measures: dict[str, Measure]) -> list[tuple[str, str]]:
    return [
        (measure.name, measure.quantity(values[key]))
        for key, measure in measures.items()
        if key in values
    ]


def _device_table(rows: list[dict[str, Any]]) -> list[list[str]]:
    keys = [key for key in DEVICE_COLUMNS if any(key in row for row in rows)]
    cells = [
        [DEVICE_COLUMNS[k].quantity(row[k]) if k in row else "–" for k in keys] for row in rows
    ]
    return [[DEVICE_COLUMNS[key].name for key in keys], *cells]
