"""No beamforming."""

import numpy as np

from channel.combiners import Combiner
from channel.geometry import Complexes, Reals
from channel.paths import ChannelEstimate
from experiment.context import RoundContext


class FirstAntenna(Combiner):
    """Listens with one antenna, however many there are: the reference for an array's gain."""

    def combine(self, csi: ChannelEstimate, weights: Reals, context: RoundContext) -> Complexes:
        return np.eye(1, len(csi.direct), dtype=np.complex128).ravel()
