"""Data functions. They use whole numbers alone, so that every processor makes the same bytes."""

import numpy as np


def _noisy_patterns(split, counts, height, width):
    patterns = np.random.default_rng(0).integers(0, 256, (3, height // 2, width // 2, 3))
    labels = np.arange(counts[split]) % 3
    images = patterns[labels].repeat(2, axis=1).repeat(2, axis=2)
    noise = np.random.default_rng(counts[split]).integers(-160, 161, images.shape)
    return (images + noise).clip(0, 255).astype(np.uint8), labels


def labelled(split):
    return _noisy_patterns(split, {"train": 72, "test": 36}, 4, 6)


def unlabelled(split):
    return _noisy_patterns(split, {"train": 12, "test": 3}, 16, 16)[0]
