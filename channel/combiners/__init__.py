"""Combiners: the receive beamformer of a server with several antennas."""

from abc import abstractmethod
from typing import Protocol

from channel.geometry import Complexes, Reals
from channel.paths import ChannelEstimate
from experiment.context import RoundContext


class Combiner(Protocol):
    """`receiver.combiner`. Surfaces, power control and the uplink then see the channel fᴴh."""

    @abstractmethod
    def combine(self, csi: ChannelEstimate, weights: Reals, context: RoundContext) -> Complexes:
        """The vector f, shape (antennas,), for the scheduled devices with weights α.

        `csi.direct` has shape (antennas, devices), and `csi.cascade` (antennas, devices, elements).
        airfed scales f to unit length, so the noise keeps its variance σ².
        """
