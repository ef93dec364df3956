"""McMahan et al., *Communication-Efficient Learning of Deep Networks from Decentralized Data*."""

from client_app.algorithms import Algorithm


class FedAvg(Algorithm):
    """Local steps from the global model, whose difference Δ is sent."""
