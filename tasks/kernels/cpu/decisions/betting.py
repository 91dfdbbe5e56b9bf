"""Bets on e-values, episode after episode, until a hypothesis is rejected."""

from typing import Any

from numpy.typing import NDArray

from metatransfer.tasks.kernels.cpu.compile import kernel
from metatransfer.tasks.kernels.cpu.decisions.e_values import MAX_E_VALUE

NEVER = 2**62


@kernel
def bet(
    e_values: NDArray[Any],
    first_episode: int,
    length: int,
    stakes: NDArray[Any],
    level: float,
    wealths: NDArray[Any],
    peaks: NDArray[Any],
    rejections: NDArray[Any],
    history: NDArray[Any],
) -> None:
    """Advance one run. Its wealth against a hypothesis is the mean over λ of Π (1 − λ + λ e).

    Args:
        e_values: [episodes, 2, steps]. The e-value against each hypothesis after each step.
        first_episode: How many episodes the run has had before these.
        length: The samples in an episode, which its steps share equally.
        stakes: The shares λ of the wealth that are staked on each episode.
        wealths: [2, stakes]. Each stake's product at the end of the last episode.
        peaks: [2]. The largest wealth after any step so far.
        rejections: [2]. The samples after which the wealth first reached `level`, or `NEVER`.
        history: [2, episodes, 2]. It receives the wealth and then its peak, after each episode.
    """
    episodes, _, steps = e_values.shape
    for e in range(episodes):
        for h in range(2):
            kept = staked = wealth = largest = 0.0
            last = e_values[e, h, steps - 1]
            for k in range(len(stakes)):
                kept += wealths[h, k] * (1 - stakes[k]) / len(stakes)
                staked += wealths[h, k] * stakes[k] / len(stakes)
                wealths[h, k] = min(wealths[h, k] * (1 - stakes[k] + stakes[k] * last), MAX_E_VALUE)
                wealth += wealths[h, k] / len(stakes)
            for step in range(steps):
                largest = max(largest, e_values[e, h, step])
            peaks[h] = max(peaks[h], kept + staked * largest)
            if peaks[h] >= level and rejections[h] == NEVER:
                step = 0
                while kept + staked * e_values[e, h, step] < level:
                    step += 1
                rejections[h] = (first_episode + e) * length + (step + 1) * (length // steps)
            history[0, e, h], history[1, e, h] = wealth, peaks[h]
