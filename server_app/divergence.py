"""Telling whether the radio, rather than a learning rate, made a run diverge."""

import math

import numpy as np

from experiment.settings import Settings
from experiment.storage import Arrays
from server_app.metrics_log import Line

# A huge step that the budget cuts off also leaves an error, but one no larger than the step.
ERROR_OVER_UPDATE = 4


def radio_advice(settings: Settings, lines: list[Line], initial: Arrays) -> str | None:
    """What to change, if noise has been larger than the initial weights themselves."""
    if not settings.federated:
        return None
    if settings.downlink.snr_db != "off" and settings.downlink.snr_db < 0:
        return "The downlink's noise is larger than the weights. Raise downlink.snr-db."
    noise = sum(
        line["aggregation_error"]
        for line in lines
        if line.get("aggregation_error", 0) > ERROR_OVER_UPDATE * line.get("update_power", 0)
    )
    weights = float(np.square(initial["parameters"], dtype=np.float64).mean())
    if noise <= weights:
        return None
    return (
        f"The uplink has added an error of {math.sqrt(noise):.3g} to weights of about "
        f"{math.sqrt(weights):.3g}. Raise uplink.receive-scale or uplink.snr-db, or check "
        "uplink.kind and uplink.power-control."
    )
