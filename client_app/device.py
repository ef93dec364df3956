"""A device's round: train the shared model, precode the update, train what is personal."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np
import torch

from channel.geometry import Reals
from channel.power import PowerRule, Precoder
from channel.superposition import broadcast
from client_app.optimizers import Optimizer, learning_rate
from client_app.state import DeviceState
from client_app.training import Learner, descend, random_batches
from client_app.workbench import Workbench
from experiment.errors import DivergedError
from experiment.messages import DeviceReport
from experiment.notation import is_reference
from experiment.shard import Shard
from experiment.storage import Arrays
from experiment.streams import stream
from models.replica import DTYPES
from models.task import References


@dataclass(frozen=True)
class Transmitter:
    """All that a device knows of the radio."""

    rule: PowerRule
    estimate: complex
    """ĥ, with its surface set."""


@dataclass
class Device:
    id: int
    shard: Shard
    state: DeviceState
    bench: Workbench
    round: int
    weight: float = 1.0
    """α in this round."""
    transmitter: Transmitter | None = None


@dataclass(frozen=True)
class Contribution:
    update: Reals
    """Δ or, with dynamic local steps, Δ/τ."""
    precoder: Precoder | None
    """Over the air: what multiplies α·`update` to make the transmitted signal."""
    trained: Arrays
    """The shared part after training, for its buffers."""
    report: DeviceReport


def train_devices(devices: list[Device], broadcast_model: Arrays) -> list[Contribution]:
    """Do a round's work from the global model, and advance each device's `state`.

    The devices share the passes through the network and nothing else.
    """
    bench = devices[0].bench
    if is_reference(bench.settings.model):  # it may have dropout, and trains in cohorts of one
        seeds = stream(bench.settings.seed, "model", devices[0].round, devices[0].id)
        torch.manual_seed(int(seeds.integers(2**63)))
    received = [_receive(device, broadcast_model) for device in devices]
    if bench.settings.federated:
        contributions = _train_shared(devices, received)
    else:
        idle = DeviceReport(loss=0, local_steps=0, personal_steps=0)
        contributions = [Contribution(np.zeros(0), None, shared, idle) for shared in received]
    if bench.has_own_model:
        for index, losses in enumerate(_train_own_models(devices, received)):
            report = contributions[index].report
            loss = report.loss if report.local_steps else fmean(losses)
            report = report.model_copy(update={"loss": loss, "personal_steps": len(losses)})
            contributions[index] = replace(contributions[index], report=report)
    for device, contribution in zip(devices, contributions, strict=True):
        vectors = (*contribution.trained.values(), *device.state.personal.values())
        if not all(np.isfinite(vector).all() for vector in vectors):
            raise DivergedError(f"device {device.id} has weights that are not finite")
    return contributions


def _receive(device: Device, broadcast_model: Arrays) -> Arrays:
    settings = device.bench.settings
    shared = {kind: broadcast_model[kind] for kind in DTYPES}
    if settings.downlink.snr_db == "off" or not settings.federated:
        return shared
    rng = stream(settings.seed, "downlink", device.round, device.id)
    noisy = broadcast(shared["parameters"], settings.downlink.snr_db, rng)
    return shared | {"parameters": noisy.astype(np.float32)}


def _train_shared(devices: list[Device], received: list[Arrays]) -> list[Contribution]:
    """Train the global model together with any personal layers, until each update can be sent."""
    bench, round_, transmitter = devices[0].bench, devices[0].round, devices[0].transmitter
    settings = bench.settings
    rates = (
        learning_rate(settings, settings.local, round_),
        learning_rate(settings, settings.personal, round_),
    )
    dynamic = transmitter is not None and not transmitter.rule.adaptive
    training = {
        index: Learner(
            bench.global_model(shared, device.state),
            Optimizer(settings.local, bench.replica, device.state.optimizer),
            _batches(device, "shared"),
            _moon(device, shared) if settings.loss.extra == "moon" else None,
        )
        for index, (device, shared) in enumerate(zip(devices, received, strict=True))
    }
    contributions = {}
    while training:
        descend(bench, list(training.values()), rates, 1 if dynamic else settings.local.steps)
        for index, learner in list(training.items()):
            device = devices[index]
            contribution = _precode(device, learner, received[index], dynamic)
            # τ is the first step count that fits the power budget.
            fits = (
                device.transmitter and contribution.report.headroom >= device.transmitter.rule.floor
            )
            if fits or len(learner.losses) == settings.local.steps:
                _remember(device, training.pop(index))
                contributions[index] = contribution
    return [contributions[index] for index in range(len(devices))]


def _precode(device: Device, learner: Learner, shared: Arrays, dynamic: bool) -> Contribution:
    trained, _ = device.bench.replica.split(learner.model)
    update = np.subtract(trained["parameters"], shared["parameters"], dtype=np.float64)
    if dynamic:
        update /= len(learner.losses)
    precoder = None
    if device.transmitter:
        norm = device.weight * math.sqrt(np.square(update).sum())
        precoder = device.transmitter.rule.invert(device.transmitter.estimate, norm)
    report = DeviceReport(
        loss=fmean(learner.losses),
        local_steps=len(learner.losses),
        personal_steps=0,
        headroom=precoder.headroom if precoder else 0,
        power=precoder.power if precoder else 0,
    )
    return Contribution(update, precoder, trained, report)


def _remember(device: Device, learner: Learner) -> None:
    settings, state = device.bench.settings, device.state
    trained, layers = device.bench.replica.split(learner.model)
    state.optimizer = learner.optimizer.state()
    if settings.personal.mode == "layers":
        state.personal = layers
    if settings.loss.extra == "moon" or settings.evaluate.local_models:
        state.local = trained


def _train_own_models(devices: list[Device], received: list[Arrays]) -> list[list[float]]:
    """Train whole personal models, pulled toward the global one if there is one."""
    bench, settings = devices[0].bench, devices[0].bench.settings
    learners = [
        Learner(
            bench.personal_model(shared, device.state),
            Optimizer(settings.local, bench.replica, device.state.personal_optimizer),
            _batches(device, "personal"),
            anchor=bench.to_tensor(shared["parameters"]) if settings.federated else None,
        )
        for device, shared in zip(devices, received, strict=True)
    ]
    rate = learning_rate(settings, settings.personal, devices[0].round)
    descend(bench, learners, (rate, rate), settings.personal.steps)
    for device, learner in zip(devices, learners, strict=True):
        device.state.personal = learner.model
        device.state.personal_optimizer = learner.optimizer.state()
    return [learner.losses for learner in learners]


def _batches(device: Device, part: str) -> Iterator[Any]:
    rng = stream(device.bench.settings.seed, f"{part} batches", device.round, device.id)
    return random_batches(device.bench.task, device.shard, device.id, rng)


def _moon(device: Device, shared: Arrays) -> Callable[[Any], References]:
    """The frozen pair holds one device's models, so MOON's cohorts have one device."""
    bench, state = device.bench, device.state
    global_model, previous_model = bench.frozen_pair
    global_model.write("whole", bench.global_model(shared, state))
    previous_model.write("whole", bench.global_model(state.local or shared, state))

    def references(batch: Any) -> References:
        with torch.no_grad(), bench.hardware.autocast():
            of_global = bench.task.features(global_model.model.eval(), batch)
            return of_global, bench.task.features(previous_model.model.eval(), batch)

    return references
