"""A scheduler of your own, which reads the channel estimates.

airfed sweep proar-pfed --set aggregation.scheduler=examples/fair_scheduler.py:ProportionalFair \\
    --set aggregation.participation=0.3 --over options.fairness=0,0.5,1 --out runs/fair
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from airfed.api import Candidates, RoundContext, Scheduler


@dataclass
class ProportionalFair(Scheduler):
    """Takes the m devices with the largest |ĥ|²/(their own mean so far)^`fairness`.

    At 0 that is the best channels, which starves far devices. At 1 all get the same share.
    """

    fairness: float = 1.0

    def choose(self, candidates: Candidates, context: RoundContext) -> Iterable[int]:
        gains = np.abs(candidates.estimates) ** 2
        context.state["total"] = context.state.get("total", 0) + gains
        means = context.state["total"] / context.round
        chosen = candidates.top(gains / means**self.fairness)
        context.log("weakest_gain_db", 10 * np.log10(gains[chosen].min()))
        return chosen
