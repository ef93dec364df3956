"""How learning rates move over rounds."""

import math

from experiment.settings import Local, Personal, Settings


def learning_rate(settings: Settings, part: Local | Personal, round_: int) -> float:
    """η or ηᵥ: the rate of the shared or the personal part in a round, counted from 1."""
    factor = 1.0
    if part.schedule == "inverse-sqrt":
        factor = 1 / math.sqrt(round_)
    elif part.schedule == "linear-decay":
        remaining = settings.rounds - round_ + 1
        factor = min(1, remaining / (settings.local.decay_share * settings.rounds))
    return part.learning_rate * factor * min(1, round_ / max(1, settings.local.warmup_rounds))
