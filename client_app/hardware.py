"""What the `compute` settings come to on the machine at hand."""

import os
import shutil
from dataclasses import dataclass

import torch

from experiment.errors import SettingsError
from experiment.settings import Settings

STEPS_WORTH_COMPILING = 4000  # the first run on a machine compiles for some minutes


@dataclass(frozen=True)
class Hardware:
    accelerator: str
    bfloat16: bool
    """Whether training multiplies in bfloat16. Weights, updates and scores never use it."""
    compiles: bool

    @classmethod
    def choose(cls, settings: Settings, deployed: bool = False) -> "Hardware":
        compute = settings.compute
        on_gpu = compute.accelerator != "cpu" and torch.cuda.is_available()
        if compute.accelerator == "cuda" and not on_gpu:
            raise SettingsError("compute.accelerator = 'cuda', but PyTorch sees no GPU here.")
        bfloat16 = compute.precision == "bfloat16" or (
            compute.precision == "auto" and _has_bfloat16(on_gpu)
        )
        has_compiler = shutil.which(os.environ.get("CXX", "g++")) is not None
        if compute.compile is True and not (has_compiler or on_gpu):
            raise SettingsError("compute.compile = true needs g++, or a C++ compiler in CXX.")
        # A deployed node starts afresh for every message, so it would never earn the time back.
        worth_it = _steps(settings) >= STEPS_WORTH_COMPILING and not (deployed or on_gpu)
        compiles = has_compiler and worth_it if compute.compile == "auto" else compute.compile
        return cls("cuda" if on_gpu else "cpu", bfloat16, compiles)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.accelerator, torch.bfloat16, self.bfloat16, cache_enabled=False)


def _has_bfloat16(on_gpu: bool) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if on_gpu:
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def _steps(settings: Settings) -> float:
    devices = settings.devices * settings.aggregation.participation
    return settings.rounds * devices * settings.local.steps
