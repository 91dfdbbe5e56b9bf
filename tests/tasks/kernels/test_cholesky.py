import numpy as np
import pytest

from metatransfer.tasks.kernels.cpu.vectors.cholesky import scatter_roots


@pytest.mark.parametrize("size", [1, 3, 16, 37])
def test_the_roots_are_those_of_lapack(size):
    values = np.random.default_rng(0).normal(size=(3, 2 * size + 5, size))
    used = values[:, 1:-2]
    expected = np.linalg.cholesky(0.3 * used.mT @ used, upper=True)
    roots = scatter_roots(values, range(1, 2 * size + 3), 0.3)
    np.testing.assert_allclose(roots, expected, atol=1e-12)
