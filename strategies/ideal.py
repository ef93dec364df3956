"""The released base of strategies for an ideal uplink."""

from experiment.settings import Settings
from strategies.metrics import Metrics as Metrics
from strategies.strategy import WirelessStrategy


class IdealAggregation(WirelessStrategy):
    """A `WirelessStrategy` that is refused over the air, where `combine` would bypass the noise."""

    written_for = "uplink.kind = 'ideal'"

    @staticmethod
    def serves(settings: Settings) -> bool:
        return not settings.over_the_air
