"""The cheapest beamformer for AirComp that heeds all devices."""

import numpy as np

from channel.combiners import Combiner
from channel.geometry import Complexes, Reals
from channel.paths import ChannelEstimate
from experiment.context import RoundContext


class Eigenvector(Combiner):
    """The dominant eigenvector of the devices' channel covariances, each scaled to unit trace.

    A device's covariance is h_d·h_dᴴ + Σ cₙ·cₙᴴ, that of its channel before its surface is set. For
    one device without a surface, this is maximum-ratio combining.
    """

    def combine(self, csi: ChannelEstimate, weights: Reals, context: RoundContext) -> Complexes:
        paths = np.concatenate([csi.direct[..., None], csi.cascade], axis=-1)
        lengths = np.sqrt(np.square(np.abs(paths)).sum(axis=(0, 2), keepdims=True))
        columns = (paths / np.maximum(lengths, np.finfo(float).tiny)).reshape(len(paths), -1)
        top = np.linalg.eigh(columns @ columns.conj().T).eigenvectors[:, -1]
        return np.asarray(top * np.exp(-1j * np.angle(top[0])))  # LAPACK's own phase is arbitrary
