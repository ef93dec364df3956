"""The link that carries coded images, eq. 6 and 7 of the PFL-DPJSCCA paper.

Consecutive reals of a latent pair up into complex symbols. Each image is scaled to unit mean
symbol power, and the receiver is not told the scale. Noise has variance 10^(−SNR/10) for a
complex symbol, half of it in each real part.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from experiment.settings import Link, Settings
from experiment.streams import complex_normal


@dataclass(frozen=True)
class LinkDraw:
    """One realisation of the link for each image of a batch."""

    snr_db: Tensor
    """Shape (images,). Both ends know it."""
    fading: Tensor
    """Shape (images, 1), complex: constant over an image. The receiver knows it."""
    noise: Tensor
    """Shape (images, symbols), CN(0, 1)."""
    equalizer: Literal["zero-forcing", "mmse"]

    def apply(self, latent: Tensor) -> Tensor:
        """Send latents of unit symbol power, shape (images, …), and equalise what arrives."""
        symbols = torch.view_as_complex(latent.reshape(len(latent), -1, 2))
        variance = 10 ** (-self.snr_db[:, None] / 10)
        received = self.fading * symbols + variance.sqrt() * self.noise
        gain = self.fading.abs().square() + (variance if self.equalizer == "mmse" else 0)
        return torch.view_as_real(received * self.fading.conj() / gain).reshape(latent.shape)


def normalize_power(latent: Tensor) -> Tensor:
    """Scale each image's latent, shape (images, …), to unit mean power of a complex symbol."""
    power = 2 * latent.square().mean(dim=tuple(range(1, latent.ndim)), keepdim=True)
    return latent * torch.rsqrt(power + 1e-20)


def draw_image_link(
    link: Link, rng: np.random.Generator, images: int, symbols: int, device: torch.device
) -> LinkDraw:
    """Draw image by image, so that an image's link does not depend on how images are batched."""
    draws = np.stack([complex_normal(rng, 2 + symbols) for _ in range(images)])
    snr_db = link.snr_db + link.snr_sd_db * np.sqrt(2) * draws[:, 0].real
    fading = draws[:, 1:2] if link.fading == "rayleigh" else np.ones((images, 1))
    return LinkDraw(
        torch.tensor(snr_db, dtype=torch.float32, device=device),
        torch.tensor(fading, dtype=torch.complex64, device=device),
        torch.tensor(draws[:, 2:], dtype=torch.complex64, device=device),
        link.equalizer,
    )


def device_link(settings: Settings, device: int) -> Link:
    return spread_link(settings.link, device, settings.devices)


def spread_link(link: Link, device: int, devices: int) -> Link:
    """The link with one device's own mean SNR."""
    position = 2 * device / (devices - 1) - 1 if devices > 1 else 0
    return link.model_copy(update={"snr_db": link.snr_db + position * link.device_spread_db})


def at_fixed_snr(link: Link, snr_db: float) -> Link:
    return link.model_copy(update={"snr_db": snr_db, "snr_sd_db": 0.0})
