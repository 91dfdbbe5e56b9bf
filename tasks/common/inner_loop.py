"""Declares the settings of the adaptation within an episode."""

from typing import Literal

from pydantic import Field

from metatransfer.tasks.core.settings import Settings

MAX_LEARNING_RATE = 1e6


class InnerLoopSettings(Settings):
    """Sets the adaptation of equation 3. A CPD may subclass this to change the defaults."""

    inner_lr: float = Field(0.1, ge=0, le=MAX_LEARNING_RATE, description="α, the adaptation rate")
    inner_optimizer: Literal["sgd", "rmsprop", "adam"] = Field(
        "sgd", description="the optimiser by which modules adapt"
    )
    batch_size: int = Field(1, ge=1, le=1_000_000, description="samples in an inner step")

    @property
    def is_single_sample_sgd(self) -> bool:
        """Return whether this is SGD on one sample at a time."""
        return self.inner_optimizer == "sgd" and self.batch_size == 1
