"""The interface between a learning problem and the one training loop."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from experiment.errors import SettingsError
from experiment.extensions import blaming, load_extension
from experiment.inputs import Inputs
from experiment.settings import Settings
from experiment.shard import Indices, Shard
from experiment.storage import Arrays
from experiment.streams import stream
from models.losses import info_nce, moon

Model = TypeVar("Model", bound=nn.Module)
Batch = TypeVar("Batch")
References = tuple[Tensor, Tensor] | tuple[()]
"""For MOON: the features of a batch under the global and the previous local model."""


@dataclass(frozen=True)
class Outcome:
    """A forward pass: its loss, and the features that contrastive terms compare."""

    loss: Tensor
    features: Tensor
    noisy_features: Tensor | None = None


class Task(ABC, Generic[Model, Batch]):
    def __init__(self, settings: Settings, inputs: Inputs, accelerator: str = "cpu") -> None:
        self.settings = settings
        self.inputs = inputs
        self.accelerator = torch.device(accelerator)

    def initial_model(self) -> Model:
        """The model of round 0, which depends on the seed alone."""
        with torch.random.fork_rng(devices=[]):
            seed = stream(self.settings.seed, "initial weights").integers(2**63)
            torch.default_generator.manual_seed(int(seed))
            return self.build_model().to(self.accelerator)

    @abstractmethod
    def build_model(self) -> Model: ...

    def build_users_model(self, base: type[Model], *arguments: object) -> Model:
        reference = self.settings.model
        with blaming("model", reference):
            model = load_extension("model", reference)(*arguments)
        if not isinstance(model, base) or not any(p.requires_grad for p in model.parameters()):
            raise SettingsError(
                f"For task = {self.settings.task!r}, model = {reference!r} must make a "
                f"{base.__name__} with parameters to train."
            )
        return model

    @abstractmethod
    def batch(self, shard: Shard, picks: Indices, device: int, rng: np.random.Generator) -> Batch:
        """Make a training batch of the shard's images at `picks`."""

    @abstractmethod
    def forward(self, model: Model, batch: Batch) -> Outcome: ...

    def objective(self, outcome: Outcome, references: References) -> Tensor:
        """What training minimises: the task's loss and any contrastive term."""
        loss = self.settings.loss
        if loss.extra == "infonce":
            assert outcome.noisy_features is not None
            term = info_nce(outcome.features, outcome.noisy_features, loss.temperature)
        elif references:
            term = moon(outcome.features, *references, loss.temperature)
        else:
            return outcome.loss
        return outcome.loss + loss.weight * term

    @abstractmethod
    def features(self, model: Model, batch: Batch) -> Tensor:
        """`Outcome.features` alone."""

    @abstractmethod
    def score(self, model: Model, shard: Shard, device: int) -> dict[str, float]:
        """Means over a test shard, by name."""

    def final_scores(self, model: Model, shard: Shard, device: int) -> dict[str, float]:
        """Further scores, too costly for any round but the last."""
        return {}

    def sample(self, model: Model, shard: Shard, device: int) -> Arrays:
        """Pictures for the report, by name."""
        return {}
