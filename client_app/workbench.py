"""The networks into which a node loads each of its devices in turn."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from client_app.hardware import Hardware
from client_app.state import DeviceState
from experiment.inputs import Inputs
from experiment.notation import is_reference
from experiment.settings import Settings
from experiment.storage import Arrays
from models.batched_cnn import suits
from models.catalog import make_task
from models.replica import Replica
from models.task import References

# Values in a cohort's batches. A CPU wants its cache to hold the work; a GPU wants to be kept busy.
COHORT_VALUES = {"cpu": 16 * 32 * 28 * 28, "cuda": 256 * 32 * 28 * 28}
MOST_IN_COHORT = 256


class Workbench:
    """Holds nothing of any device from one use to the next, so nodes may share it."""

    def __init__(self, settings: Settings, inputs: Inputs, deployed: bool = False) -> None:
        self.hardware = Hardware.choose(settings, deployed)
        torch.set_num_threads(settings.compute.threads)
        torch.backends.cudnn.deterministic = True
        self.settings = settings
        self.task = make_task(settings, inputs, self.hardware.accelerator)
        self.replica = self._new_replica()
        self.has_own_model = settings.personal.mode in ("model", "all")
        self.batched = _can_batch(settings, inputs)
        self.cohort_size = _cohort_size(settings, inputs, self.hardware) if self.batched else 1
        """How many devices train together."""
        self._initial_layers = self.replica.read("personal")
        self._initial_model = self.replica.read("whole")

    @cached_property
    def frozen_pair(self) -> tuple[Replica, Replica]:
        """For the two models that MOON compares with."""
        return self._new_replica(), self._new_replica()

    @cached_property
    def differentiate(self) -> Callable[[Any, References], tuple[Tensor, Tensor]]:
        """Gives a batch's task loss, and the objective's gradient, at the replica's weights."""
        own_codec = self.settings.task == "transmission" and not is_reference(self.settings.model)
        if not (self.hardware.compiles and own_codec):
            return self._differentiate
        from client_app.compiling import CompiledPass  # its imports take seconds

        return CompiledPass(self._differentiate, self.replica)

    def global_model(self, shared: Arrays, state: DeviceState) -> Arrays:
        """A shared part, completed by the device's personal layers if it has any."""
        if self.settings.personal.mode != "layers":
            return shared
        layers = state.personal or self._initial_layers
        return {kind: np.concatenate([shared[kind], layers[kind]]) for kind in layers}

    def personal_model(self, shared: Arrays, state: DeviceState) -> Arrays:
        """The model that the device would use."""
        if self.has_own_model:
            return state.personal or self._initial_model
        return self.global_model(shared, state)

    def to_tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.task.accelerator)

    def _differentiate(self, batch: Any, references: References) -> tuple[Tensor, Tensor]:
        with self.hardware.autocast():
            outcome = self.task.forward(self.replica.model.train(), batch)
            objective = self.task.objective(outcome, references)
        return outcome.loss.detach(), self.replica.gradient(objective)

    def _new_replica(self) -> Replica:
        return Replica(self.task.initial_model(), self.settings.personal)


def _can_batch(settings: Settings, inputs: Inputs) -> bool:
    plain_cnn = settings.model == "cnn" and settings.loss.extra == "none"
    return settings.compute.batched and plain_cnn and suits(inputs.image_shape or (0, 0, 0))


def _cohort_size(settings: Settings, inputs: Inputs, hardware: Hardware) -> int:
    values = settings.local.batch_size * math.prod(inputs.image_shape or ())
    return min(max(1, COHORT_VALUES[hardware.accelerator] // values), MOST_IN_COHORT)
