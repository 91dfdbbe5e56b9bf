"""The SCM of Appendix D.2: categorical variables whose mechanisms are random MLPs."""

import math

from torch import Tensor

from tasks.backend import Backend
from tasks.draws import normals
from tasks.effort import Effort
from tasks.scms.base import SCM, Joint, Transfer
from tasks.scms.categorical import Categories
from tasks.scms.explicit import NEW_CAUSE, NEW_EFFECT, Parameters, Redraw
from tasks.scms.tables import Tables
from tasks.settings import Values
from tasks.streams import Address, Key

HIDDEN = 8


class Networks(Tables):
    """The tables of He-initialised networks with one ReLU layer.

    A bias is drawn like the weights of its layer. With zero biases MLP(0) would be uniform, and an
    intervention on the cause would change nothing.
    """

    def __init__(self, size: int) -> None:
        self._size = size

    def draw(
        self, what: Redraw, key: Key, episodes: range, transfer: Transfer, backend: Backend
    ) -> Parameters:
        size, purpose = self._size, NEW_CAUSE if what == "cause" else NEW_EFFECT
        counts = [(HIDDEN + 1) * size, (1 + size * (what == "effect")) * HIDDEN]
        outer, inner = normals(key, episodes, sum(counts), purpose, backend).split(counts, dim=1)
        outer = outer.unflatten(1, (-1, size)) * math.sqrt(2 / HIDDEN)
        inner = inner.unflatten(1, (-1, HIDDEN)) * math.sqrt(2 / size)
        hidden = inner[:, :1] + inner[:, 1:] if what == "effect" else inner
        return [(hidden.relu() @ outer[:, 1:] + outer[:, :1]).log_softmax(dim=-1)]


class Neural(SCM):
    settings_model = Categories
    domain = "categories"
    default_cpd = "mlp"

    def __init__(self, settings: Values, address: Address) -> None:
        super().__init__(settings, address)
        self._family = Networks(Categories.of(settings).categories)
        self._trained = self._family.initial(self.key("mechanisms"), Transfer())

    @classmethod
    def effort(cls, settings: Values, backend: Backend) -> Effort:
        size, transfer = Categories.of(settings).categories, Transfer.of(settings)
        rows = size if transfer.intervention in ("effect", "either") else 1
        values = (rows + 4 * HIDDEN) * size + 4 * transfer.episode_length
        return Effort(1e-3 + 3e-8 * size**2, 24 * size**2, 8 * size**2, 15e-9 * values, 40 * values)

    def exact(self) -> Joint:
        [marginal], [conditional] = self._trained
        joint = (marginal[0].T + conditional[0]).numpy()
        return Joint(joint.T if self.cause else joint)

    def sample_with_density(
        self, key: Key, episodes: range, transfer: Transfer, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        return self._family.run(self._trained, self.cause, key, episodes, transfer, backend)
