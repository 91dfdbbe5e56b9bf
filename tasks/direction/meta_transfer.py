"""The paper's score: the difference between the online log-likelihoods of equation 3."""

from collections.abc import Sequence

from tasks.backend import Array, Backend, Floats
from tasks.cpds.base import CPD, InnerLoop
from tasks.direction.method import Method
from tasks.settings import Settings, Values


class MetaTransfer(Method):
    @classmethod
    def parts(cls, cpd: type[CPD]) -> list[type[Settings]]:
        return [cpd.inner_model]

    @classmethod
    def evidence(
        cls,
        models: Sequence[CPD],
        samples: Sequence[Array],
        settings: Sequence[Values],
        backend: Backend,
    ) -> Floats:
        cpd, inner = type(models[0]), [InnerLoop.of(values) for values in settings]
        gains = cpd.gains(models, samples, [loop.inner_lr for loop in inner], inner[0], backend)
        adapted = gains[..., 0] + gains[..., 1]
        return cpd.head_start(models, samples, backend) + (adapted[..., 0] - adapted[..., 1])
