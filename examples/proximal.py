"""An algorithm of your own: FedProx (Li et al., MLSys 2020, arXiv 1812.06127).

airfed sweep ditto --set local.algorithm=examples/proximal.py:FedProx --set local.steps=10 \\
    --over options.mu=0,0.1,1 --out runs/proximal
"""

from dataclasses import dataclass

from torch import Tensor

from airfed.api import Algorithm, Device


@dataclass
class FedProx(Algorithm):
    """Each device minimises its loss plus μ‖y − w‖²/2, which holds y near the global model w."""

    mu: float = 0.01

    def correct(self, gradient: Tensor, parameters: Tensor, device: Device) -> Tensor:
        return gradient + self.mu * (parameters - device.received)
