"""PROAR-PFed's power control, eq. 5–7."""

from channel.power_control import PowerControl


class FixedScale(PowerControl):
    """Channel inversion at a fixed β, with as many local steps as bring Δ/τ within the budget."""

    dynamic_steps = True
