"""The report's figures."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator

from channel.geometry import place
from experiment.settings import Settings

Rows = list[dict[str, Any]]

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#666666"
STYLE: Any = {
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "svg.hashsalt": "airfed",
}
MOST_BARS, MOST_LABELLED_DEVICES, MOST_MAPPED_DEVICES = 40, 30, 2000
SCORES = {
    "Accuracy (%)": {
        "personal_accuracy": "personal",
        "global_accuracy": "global",
        "local_model_accuracy": "last local model",
    },
    "PSNR (dB)": {
        "psnr_db": "mean over images",
        "psnr_of_mean_mse_db": "of the mean MSE",
        "global_psnr_db": "global model",
    },
    "MS-SSIM": {"ms_ssim": "mean over images"},
}


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    svg: bytes


def draw_plots(settings: Settings, summary: dict[str, Any], lines: Rows) -> dict[str, list[Plot]]:
    """By section of the page. A plot without data is left out."""
    with matplotlib.rc_context(STYLE):
        sections = {
            "Learning": list(_learning(settings, summary, lines)),
            "Radio": list(_radio(settings, lines)) if settings.over_the_air else [],
        }
    return {title: plots for title, plots in sections.items() if plots}


def _learning(settings: Settings, summary: dict[str, Any], lines: Rows) -> Iterator[Plot]:
    for label, series in SCORES.items():
        name = label.partition(" (")[0]
        if not settings.personalized:  # devices use the global model itself
            series = {key: text for key, text in series.items() if key != "global_psnr_db"}
        yield from _curves(lines, series, label, f"{name} by round", "On the test shards.")
        yield from _by_device(summary["by_device"], series, label, f"{name} by device")
        yield from _curves(
            summary.get("against_snr", []),
            series,
            label,
            f"{name} against SNR",
            "The final models at fixed SNRs of the image link.",
            x="snr_db",
        )
    caption = "Mean over the devices heard, without any contrastive term."
    steep = "psnr_db" in summary
    yield from _curves(lines, {"loss": "loss"}, "Loss", "Training loss", caption, log=steep)
    norms = {"shared_gradient_sq": "shared", "personal_gradient_sq": "personal, mean over devices"}
    caption = "Full-batch gradients on the training shards."
    yield from _curves(lines, norms, "Squared norm", "Gradient norms", caption, log=True)


def _radio(settings: Settings, lines: Rows) -> Iterator[Plot]:
    yield _map(settings)
    power = {"peak_power_ratio": "highest", "mean_power_ratio": "mean"}
    yield from _curves(lines, power, "Power / budget", "Transmit power", "Over all senders.")
    steps = {"most_local_steps": "most", "local_steps": "mean"}
    yield from _curves(lines, steps, "Steps", "Local steps", "On the shared model, over devices.")
    error = {"aggregation_error": "error", "update_power": "intended update"}
    caption = "The received update against the one that an error-free uplink would have given."
    yield from _curves(lines, error, "Mean square", "Aggregation error", caption, log=True)


def _curves(
    rows: Rows,
    series: dict[str, str],
    label: str,
    title: str,
    caption: str,
    x: str = "round",
    log: bool = False,
) -> Iterator[Plot]:
    points = {name: [(row[x], row[name]) for row in rows if name in row] for name in series}
    if not any(points.values()):
        return
    axes = _axes("Round" if x == "round" else "SNR (dB)", label)
    for name, curve in points.items():
        if curve:
            marker = "o" if len(curve) <= 30 else ""
            axes.plot(
                *zip(*curve, strict=True),
                marker=marker,
                markersize=3.5,
                linewidth=1.4,
                label=series[name],
            )
    if log and any(y > 0 for curve in points.values() for _, y in curve):
        axes.set_yscale("log")
    yield _finish(axes, title, caption)


def _by_device(rows: Rows, series: dict[str, str], label: str, title: str) -> Iterator[Plot]:
    scored = {name: [row for row in rows if name in row] for name in series}
    scored = {name: devices for name, devices in scored.items() if devices}
    if not scored:
        return
    few = len(rows) <= MOST_BARS
    axes = _axes("Device", label) if few else _axes(label, "Devices")
    for (name, devices), marker in zip(scored.items(), "osD", strict=False):
        values = [row[name] for row in devices]
        if few:
            axes.plot([row["device"] for row in devices], values, marker, label=series[name])
        else:
            axes.hist(values, bins=30, alpha=0.6, label=series[name])
    yield _finish(axes, title, "After the last round, each on its own test shard.")


def _map(settings: Settings) -> Plot:
    placement = place(settings, range(min(settings.devices, MOST_MAPPED_DEVICES)))
    axes, few = _axes("x (m)", "y (m)"), settings.devices <= MOST_LABELLED_DEVICES
    axes.scatter(
        placement.server[0], placement.server[1], marker="^", s=90, color=ORANGE, label="server"
    )
    xs, ys, _ = placement.devices.T
    axes.scatter(xs, ys, s=16 if few else 3, color=BLUE, label="device", zorder=3)
    if placement.elements:
        xs, ys, _ = np.unique(placement.surfaces, axis=0).T
        size = 80 if few or settings.surface.is_central else 12
        axes.scatter(
            xs, ys, s=size, marker="s", facecolors="none", edgecolors=GREEN, label="surface"
        )
    for device, (x, y, _) in enumerate(placement.devices if few else ()):
        axes.annotate(str(device), (x, y), (7, -3), textcoords="offset points", color=GREY, size=8)
    axes.set_aspect("equal", adjustable="datalim")
    shown = len(placement.devices)
    caption = "Seen from above." + (
        f" The first {shown:,} devices." if shown < settings.devices else ""
    )
    return _finish(axes, "Devices and surfaces", caption)


def _axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(5.2, 3.3), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    if x_label in ("Round", "Device"):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    return axes


def _finish(axes: Axes, title: str, caption: str) -> Plot:
    if len(axes.get_legend_handles_labels()[1]) > 1:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.2)
    figure = axes.get_figure(root=True)
    assert figure is not None
    return Plot(title, caption, to_svg(figure))


def to_svg(figure: Figure) -> bytes:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()
