"""A phase solver that uses each of its arguments."""

import numpy as np


def solve(direct, cascade, rng):
    aligned = np.angle(direct) - np.angle(cascade)
    strong = np.abs(cascade) >= np.median(np.abs(cascade))
    return np.where(strong, aligned, rng.uniform(0, 2 * np.pi, len(cascade)))
