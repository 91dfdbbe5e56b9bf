"""Implements the categorical SCM of Appendix D.1, whose tables come from a Dirichlet prior."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import Field

from metatransfer.tasks.bivariate.scms.base import BatchedSCM, TransferSettings
from metatransfer.tasks.core.backend import Array, Backend, Floats
from metatransfer.tasks.core.cost import Cost
from metatransfer.tasks.core.random_streams import Key, ReplicateId
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.kernels.cpu.draws import categorical
from metatransfer.tasks.kernels.cpu.draws.dirichlet import draw_tables

if TYPE_CHECKING:
    from torch import Tensor


class CategorySettings(Settings):
    """Sets N for every component that works on categorical variables."""

    draws_depend_on: ClassVar[tuple[str, ...] | None] = ("categories",)
    categories: int = Field(10, ge=2, le=20_000, description="N, the values of each variable")


class CategoricalSettings(CategorySettings):
    draws_depend_on = ("categories", "prior")
    prior: Literal["dense", "sparse"] = Field(
        "dense",
        description="the conditional's Dirichlet concentration: `dense` is 1; `sparse` is 1/N, "
        "which treats both variables alike",
    )


class CategoricalPair(BatchedSCM):
    """Draws a cause and an effect with N values each.

    Attributes:
        log_tables: [N + 1, N]. Row 0 is the cause's marginal, and row 1 + a the effect given a.
        mass: The sum of the Dirichlet concentrations of a conditional's row.
        alias: Each row's table for the alias method of sampling.
    """

    settings_model = CategoricalSettings
    domain = "categories"
    default_cpd = "tabular"

    def __init__(self, settings: Values, replicate_id: ReplicateId) -> None:
        super().__init__(settings, replicate_id)
        categorical_settings = CategoricalSettings.of(settings)
        size = categorical_settings.categories
        self.mass = size if categorical_settings.prior == "dense" else 1
        self.log_tables, self.alias = draw_tables(self.key("mechanisms"), size, self.mass / size)
        self._device_alias: dict[str, Tensor] = {}

    @classmethod
    def cost(cls, settings: Values, backend: Backend) -> Cost:
        size = CategorySettings.of(settings).categories
        length = TransferSettings.of(settings).episode_length
        cells = size**2
        has_kernel = backend.compiled or backend.uses_triton(size, length)
        return Cost(
            preparation_seconds=1e-4 + 3e-8 * cells,
            preparation_memory=16 * cells,
            retained_memory=16 * cells,
            seconds=7e-9 * length,
            memory=(8 if has_kernel else 160) * length,
        )

    def exact(self) -> Floats:
        joint = self.log_tables[0][:, None] + self.log_tables[1:]
        return joint.T if self.cause else joint

    def sample(
        self, key: Key, episodes: range, transfer: TransferSettings, backend: Backend
    ) -> Array:
        if backend.compiled:
            model = self.alias, self.mass, *transfer.kernel_codes, self.cause
            return categorical.sample(key, episodes, transfer.episode_length, *model)
        from metatransfer.tasks.bivariate.scms.categorical_torch import DeviceSampler

        if backend.device not in self._device_alias:
            self._device_alias[backend.device] = backend.tensor(self.alias.view("int32"))
        sampler = DeviceSampler(self._device_alias[backend.device], self.mass, self.cause)
        return sampler.sample(key, episodes, transfer, backend)

    def sample_with_density(
        self, key: Key, episodes: range, transfer: TransferSettings, backend: Backend
    ) -> tuple[Tensor, Tensor]:
        """Draw explicit tables. The samples differ from those of the Pólya urns of `sample`."""
        from metatransfer.tasks.bivariate.scms.explicit import DirichletTables

        size = self.alias.shape[1]
        tables = backend.tensor(self.log_tables)[None]
        trained = [tables[:, :1]], [tables[:, 1:]]
        family = DirichletTables(size, self.mass / size)
        return family.sample(trained, self.cause, key, episodes, transfer, backend)
