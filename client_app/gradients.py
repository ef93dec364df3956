"""Losses and gradients for a stack of models: through autograd one by one, or all in one pass."""

from typing import Any

import torch
from torch import Tensor

from client_app.workbench import Workbench
from models.batched_cnn import cnn_gradients
from models.task import References

Stack = dict[str, Tensor]
"""A replica's flat vectors, with a row for each model."""


def gradients(
    bench: Workbench, models: Stack, batches: list[Any], references: list[References]
) -> tuple[list[float], Tensor]:
    """Return each model's task loss and its gradient, and advance its buffers in place."""
    if bench.batched:
        return _in_one_pass(bench, models, batches)
    replica, losses, rows = bench.replica, [], []
    for row, step in enumerate(zip(batches, references, strict=True)):
        for kind, vector in replica.vectors.items():
            vector.copy_(models[kind][row])
        loss, gradient = bench.differentiate(*step)
        losses.append(loss.item())
        rows.append(gradient)
        for kind in ("statistics", "counters"):
            models[kind][row] = replica.vectors[kind]
    return losses, torch.stack(rows)


def _in_one_pass(bench: Workbench, models: Stack, batches: list[Any]) -> tuple[list[float], Tensor]:
    images, labels = (torch.stack(column) for column in zip(*batches, strict=True))
    dtype = torch.bfloat16 if bench.hardware.bfloat16 else torch.float32
    losses, named = cnn_gradients(bench.replica.by_name(models), images, labels, dtype)
    pieces = [named[name].flatten(1).float() for name in bench.replica.trained_names]
    return losses.tolist(), torch.cat(pieces, dim=1)
