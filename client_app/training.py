"""The one local training loop. It takes several devices' steps together, each in a row."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from client_app.gradients import gradients
from client_app.optimizers import Optimizer
from client_app.workbench import Workbench
from experiment.errors import DivergedError
from experiment.shard import Shard
from experiment.storage import Arrays
from models.task import References, Task

DIVERGED_LOSS = 1e6  # clipping can keep a hopeless run finite


@dataclass
class Learner:
    """One model of one device, and what trains it."""

    model: Arrays
    """Whole, as flat vectors. `descend` replaces it."""
    optimizer: Optimizer
    batches: Iterator[Any]
    references: Callable[[Any], References] | None = None
    """Of a batch. With them, the loss gains MOON's term."""
    anchor: Tensor | None = None
    """With one, the gradient gains Ditto's pull λ(v − w), eq. 13."""

    def __post_init__(self) -> None:
        self.losses: list[float] = []
        """The task's loss at each step so far."""


def descend(
    bench: Workbench, learners: list[Learner], rates: tuple[float, float], steps: int
) -> None:
    """Take `steps` for each learner, at `rates` for the shared and the personal parameters."""
    settings, boundary = bench.settings, bench.replica.shared_sizes["parameters"]
    models = {
        kind: bench.to_tensor(np.stack([learner.model[kind] for learner in learners]))
        for kind in learners[0].model
    }
    for _ in range(steps):
        batches = [next(learner.batches) for learner in learners]
        references = [
            learner.references(batch) if learner.references else ()
            for learner, batch in zip(learners, batches, strict=True)
        ]
        losses, slopes = gradients(bench, models, batches, references)
        rows = zip(learners, losses, slopes, models["parameters"], strict=True)
        for learner, loss, gradient, parameters in rows:
            norm = gradient.norm().item()
            if not (loss < DIVERGED_LOSS and math.isfinite(norm)):
                raise DivergedError(f"a loss is {loss:.3g} and its gradient's norm {norm:.3g}")
            if norm > settings.local.clip_norm:
                gradient *= settings.local.clip_norm / norm
            if learner.anchor is not None:
                gradient.add_(parameters - learner.anchor, alpha=settings.personal.pull)
            direction = learner.optimizer.direction(gradient)
            parameters[:boundary].sub_(direction[:boundary], alpha=rates[0])
            if boundary < len(parameters):
                parameters[boundary:].sub_(direction[boundary:], alpha=rates[1])
            learner.losses.append(loss)
    trained = {kind: vectors.cpu().numpy() for kind, vectors in models.items()}
    for row, learner in enumerate(learners):
        learner.model = {kind: vectors[row] for kind, vectors in trained.items()}


def random_batches(
    task: Task[Any, Any], shard: Shard, device: int, rng: np.random.Generator
) -> Iterator[Any]:
    """Draw batches without end. Images repeat within one only if the shard is smaller than it."""
    size = task.settings.local.batch_size
    while True:
        yield task.batch(
            shard, rng.choice(len(shard), size, replace=len(shard) < size), device, rng
        )
