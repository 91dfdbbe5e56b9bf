"""The structural model of Arjovsky et al. (2019): causes X, a target Y, and its effects Z."""

from typing import Literal

import numpy as np
from pydantic import Field

from metatransfer.tasks.common.draws_numpy import branch, normal
from metatransfer.tasks.core.inputs import Contents
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.core.settings import Settings, Values
from metatransfer.tasks.invariance.sources.base import (
    EnvironmentSource,
    InvarianceDataset,
    Labelled,
    Shape,
)

_SCALES = (0.2, 2.0, 5.0)
_GOLDEN = (5**0.5 - 1) / 2
_SCORED_ROWS = 5000
_TRAINING, _VALIDATION, _TEST, _CONFOUNDING, _ROTATION = range(5)


class LinearSettings(Settings):
    dimensions: int = Field(
        10,
        ge=2,
        le=200,
        multiple_of=2,
        description="the number of features, of which half are causes",
    )
    environments: int = Field(3, ge=1, le=1000, description="the number of training environments")
    samples: int = Field(1000, ge=10, le=1_000_000, description="rows in each environment")
    noise: Literal["heteroskedastic", "homoskedastic"] = Field(
        "heteroskedastic",
        description="`heteroskedastic` lets the target's noise change between environments",
    )
    confounded: bool = Field(
        False,
        description="whether a hidden variable acts on the causes, the target and its effects",
    )
    scrambled: bool = Field(False, description="whether the features are rotated at random")


def scale_of(environment: int) -> float:
    """Return an environment's noise scale: the paper's three, then others spread between them."""
    if environment < len(_SCALES):
        return _SCALES[environment]
    return _SCALES[0] + (_SCALES[-1] - _SCALES[0]) * ((environment - 2) * _GOLDEN % 1)


class LinearSource(EnvironmentSource):
    settings_model = LinearSettings

    @classmethod
    def shape(cls, settings: Values) -> Shape:
        options = LinearSettings.of(settings)
        return options.environments, options.samples, options.dimensions

    @classmethod
    def draw(
        cls, settings: Values, replicate_id: ReplicateId, contents: Contents
    ) -> InvarianceDataset:
        options = LinearSettings.of(settings)
        dimensions, half = options.dimensions, options.dimensions // 2
        key = replicate_id.key("mechanisms", "invariance", dimensions)
        confounding = np.eye(half) * [[[1]], [[0]], [[0]]]  # the weights from H to X, Y and Z
        if options.confounded:
            confounding = normal(key, (3, half, half), _CONFOUNDING) / dimensions
        mixing = np.eye(dimensions)
        names = [f"{letter}{1 + index}" for letter in "xz" for index in range(half)]
        if options.scrambled:
            rotation, triangle = np.linalg.qr(normal(key, mixing.shape, _ROTATION))
            mixing = rotation * np.sign(triangle.diagonal())
            names = [f"v{1 + index}" for index in range(dimensions)]

        def sample(environment: int, rows: int, purpose: int, sign: int = 1) -> Labelled:
            """Draw one environment's rows, in which the target acts on Z with this `sign`."""
            scale = scale_of(environment)
            y_scale, z_scale = (scale, 1) if options.noise == "heteroskedastic" else (1, scale)
            noise = normal(branch(key, environment), (rows, 4, half), purpose)
            hidden, x_noise, y_noise, z_noise = noise.transpose(1, 0, 2)
            on_x, on_y, on_z = scale * hidden @ confounding
            x = on_x + scale * x_noise
            y = x + on_y + y_scale * y_noise
            z = sign * y + on_z + z_scale * z_noise
            return Labelled(np.hstack([x, z]) @ mixing, y.sum(axis=1))

        def sample_all(rows: int, purpose: int) -> Labelled:
            x, y = zip(
                *(sample(e, rows, purpose) for e in range(options.environments)), strict=True
            )
            return Labelled(np.stack(x), np.stack(y))

        tags = dimensions, options.noise, options.confounded, options.scrambled
        return InvarianceDataset(
            replicate_id.digest("invariance", *tags),
            training=sample_all(options.samples, _TRAINING),
            validation=sample_all(max(500, _SCORED_ROWS // options.environments), _VALIDATION),
            test=sample(1, _SCORED_ROWS, _TEST, sign=-1),
            causal_features=lambda x: x @ mixing.T[:, :half],
            names=names,
            weights=np.repeat([1.0, 0.0], half),
            unmixing=mixing.T,
        )
