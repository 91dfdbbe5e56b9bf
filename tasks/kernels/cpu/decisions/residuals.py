"""Computes the recursive residuals of least squares, by Givens rotations of a QR factor."""

import math
from typing import Any

from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import kernel


@kernel
def rotate_in(factors: NDArray[Any], rows: NDArray[Any]) -> None:
    """Add each episode's rows to its factor one by one, and replace them by their residuals.

    An entry becomes its recursive residual, in the regression of its column on the columns before
    it, divided by the root of that regression's residual sum of squares before the row.

    Args:
        factors: [episodes, p, p]. The upper triangular factor of the rows that came before.
        rows: [episodes, T, p].
    """
    episodes, length, width = rows.shape
    for e in range(episodes):
        for t in range(length):
            for j in range(width):
                root, residual = factors[e, j, j], rows[e, t, j]
                new_root = math.copysign(math.hypot(root, residual), root)
                cosine, sine = root / new_root, residual / new_root
                factors[e, j, j], rows[e, t, j] = new_root, residual / abs(root)
                old, new = factors[e, j, j + 1 :], rows[e, t, j + 1 :]
                for k in range(len(old)):
                    old[k], new[k] = (
                        cosine * old[k] + sine * new[k],
                        cosine * new[k] - sine * old[k],
                    )
