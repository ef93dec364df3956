"""A codec that uses its width and, at both ends, the SNR."""

from torch import nn

from airfed.api import Codec


class Net(Codec):
    personal_layers = ("gain", "decoder")
    hidden_layers = ("mixer",)

    def __init__(self, channels, width):
        super().__init__(channels)
        self.encoder = nn.Conv2d(3, width // 2, 4, stride=4)
        self.gain = nn.Linear(1, width // 2)
        self.mixer = nn.Linear(width // 2, channels)
        self.decoder = nn.ConvTranspose2d(channels, 3, 4, stride=4)

    def encode(self, centred, snr):
        features = self.encoder(centred.movedim(3, 1)).movedim(1, 3)
        return self.mixer(features.tanh() * self.gain(snr).sigmoid())

    def decode(self, latent, snr):
        return self.decoder((latent * snr.sigmoid()).movedim(3, 1)).movedim(1, 3)
