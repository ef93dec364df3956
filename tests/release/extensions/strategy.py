"""Strategies on each base, which between them use all that the release's manual offers."""

import numpy as np

from airfed.api import ClusteredAggregation, IdealAggregation, OverTheAirAggregation


class InTurn(IdealAggregation):
    """Rests one device a round, and smooths the mean update over rounds."""

    def choose_devices(self, server_round):
        return np.delete(np.arange(self.settings.devices), server_round % self.settings.devices)

    def combine(self, heard):
        mean = heard.total("signal") / heard.share
        self.state["smoothed"] = 0.5 * self.state.get("smoothed", mean) + 0.5 * mean
        alphas = np.array([heard.weights[device] for device in heard.devices])
        return self.state["smoothed"], {
            "weighted_loss": float(alphas @ heard.column("loss")),
            "heard_share": float(heard.share),
            "heard_round": heard.round,
        }


class Median(IdealAggregation):
    def combine(self, heard):
        updates = heard.separate_updates()
        lengths = np.linalg.norm(updates, axis=1)
        return np.median(updates, axis=0), {"first_length": float(lengths[0])}


class Hooked(IdealAggregation):
    """Overrides Flower's own methods."""

    def configure_train(self, server_round, arrays, config, grid):
        self.state["begun"] = self.state.get("begun", np.zeros(1)) + 1
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        metrics["begun"] = float(self.state["begun"][0])
        return arrays, metrics

    def configure_evaluate(self, server_round, arrays, config, grid):
        self.state["asked"] = np.array([server_round])
        return super().configure_evaluate(server_round, arrays, config, grid)

    def aggregate_evaluate(self, server_round, replies):
        scores = super().aggregate_evaluate(server_round, replies)
        scores["asked"] = int(self.state["asked"][0])
        return scores


class Thrifty(OverTheAirAggregation):
    """Rests the device that has spent the most energy, and shrinks the noisy update."""

    def choose_devices(self, server_round):
        spent = self.state.setdefault("spent", np.zeros(self.settings.devices))
        return np.delete(np.arange(len(spent)), spent.argmax())

    def combine(self, heard):
        update, metrics = super().combine(heard)
        self.state["spent"][heard.devices] += heard.column("power")
        return 0.8 * update, metrics | {
            "noiseless_length": float(np.linalg.norm(heard.total("signal") / heard.share)),
            "least_headroom": float(heard.column("headroom").min()),
            "fewest_steps": float(heard.column("local_steps").min()),
            "most_spent": float(self.state["spent"].max()),
        }


class Damped(ClusteredAggregation):
    """Scales the update by how the loss compares with its sum so far."""

    def choose_devices(self, server_round):
        devices = np.arange(self.settings.devices)
        return devices[1:] if server_round == 2 else devices

    def combine(self, heard):
        update, metrics = super().combine(heard)
        loss = heard.column("loss").mean()
        self.state["loss_sum"] = self.state.get("loss_sum", np.zeros(1)) + loss
        damping = float(loss / self.state["loss_sum"][0]) ** 0.5
        spread = float(heard.separate_updates().std(axis=0).mean())
        return damping * update, metrics | {"damping": damping, "spread": spread}
