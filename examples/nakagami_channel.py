"""A channel model of your own: Nakagami-m fading.

airfed sweep proar-pfed --set channel.model=examples/nakagami_channel.py:Nakagami \\
    --over options.m=0.5,1,4 --out runs/fading
"""

from dataclasses import dataclass

import numpy as np

from airfed.api import ChannelModel, Complexes, Links, SettingsError


@dataclass
class Nakagami(ChannelModel):
    """|h|² is Gamma(m, g/m) about the mean gain g, and the phase is uniform. m = 1 is Rayleigh."""

    m: float = 2.0

    def __post_init__(self) -> None:
        if self.m < 0.5:
            raise SettingsError("options.m must be at least 0.5.")

    def fade(self, links: Links) -> Complexes:
        power = links.draw(lambda rng, shape: rng.gamma(self.m, 1 / self.m, shape), "power")
        phase = links.draw(lambda rng, shape: rng.uniform(0, 2 * np.pi, shape), "phase")
        return np.asarray(np.sqrt(links.gain * power) * np.exp(1j * phase))
