"""When a learning curve is measured."""

import numpy as np


def measured_steps(steps: int, per_doubling: int = 16) -> list[int]:
    """Choose the steps to measure at: 0, every early step, then a geometric grid, and the last.

    A longer run is measured on the same grid.
    """
    powers = 2 ** (np.arange(per_doubling * steps.bit_length()) / per_doubling)
    return sorted({0, steps, *(int(step) for step in powers.round() if step < steps)})
