"""This repeats `Oriented.learn` and what it calls, step for step in PyTorch."""

import math

import torch
from torch import Tensor

from metatransfer.tasks.common.draws_numpy import uniform
from metatransfer.tasks.core.backend import Floats
from metatransfer.tasks.graphs.learners.neural import oriented
from metatransfer.tasks.graphs.learners.neural.captured import CapturedLearner, Inputs
from metatransfer.tasks.graphs.learners.neural.oriented import MAX_EVIDENCE, Oriented
from metatransfer.tasks.kernels.gpu.urns import earlier_occurrences


class CapturedOriented(CapturedLearner, Oriented):
    def move_state(self) -> None:
        host = self._waits, self._existence, self._orientation, self._beliefs
        self._sums = self.backend.stack(host)
        self._states = self.backend.tensor(self.states)
        multipliers = (uniform((0, 0), (self.variables,), 0) * 2**62).astype(int) | 1
        self._hash_multipliers = self.backend.tensor(multipliers * 0x1E3779B97F4A7C15)

    def episode_inputs(self, episodes: range) -> dict[str, Floats]:
        return {"draws": self.draw_steps(episodes, self.pairs.shape, oriented.GRAPH).swapaxes(0, 1)}

    def show(self, state: Floats) -> None:
        self._beliefs = state

    def learn_on_device(self, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        waits, existence, _, beliefs = self._sums
        samples, graph = inputs["samples"], inputs["draws"] < beliefs
        waits += 1
        priority = waits * torch.where(existence > -MAX_EVIDENCE / 2, oriented.PRIORITY, 1)
        count = min(self.settings.graphs, self.variables - 1)
        tests = (-priority * self.device_pairs).argsort(dim=1, stable=True)[:, :count]
        slots = torch.arange(self.variables, device=graph.device)
        flips = tests[:, :, None] == slots[:, None]
        variants = torch.cat(
            [graph[:, None], torch.zeros_like(flips[:, :1]), graph[:, None] ^ flips], 1
        )
        scores = self.score_on_device(samples, variants)
        if "targets" in inputs:
            targets, confidence = inputs["targets"], torch.ones_like(scores[:, 0, 0])
        else:
            weighted = scores + _variant_log_weights(beliefs, graph, tests)
            targets, confidence = self._likeliest_targets(samples, graph, weighted)
        gains = torch.zeros_like(beliefs).scatter_(1, tests, scores[:, 2:] - scores[:, :1])
        tested, is_target = flips.any(dim=1), targets[:, None] == slots
        if count < self.variables - 1:
            flipped = self.score_on_device(samples, (graph ^ is_target[:, :, None])[:, None])
            gains = torch.where(is_target[:, :, None], flipped - scores[:, :1], gains)
            tested = tested | is_target[:, :, None]
        self._add_evidence(torch.where(graph, -gains, gains), tested, is_target, confidence)
        least = min(0.25, 1 / self.variables)
        return beliefs, beliefs.clip(least, oriented.MAX_FIT_PROBABILITY), targets

    def _add_evidence(
        self, deltas: Tensor, tested: Tensor, is_target: Tensor, confidence: Tensor
    ) -> None:
        waits, existence, orientation, beliefs = self._sums
        waits.masked_fill_(tested, 0)
        rates = self.settings.meta_lr * (tested & ~is_target[:, None]).double()
        limit = oriented.MAX_EXISTENCE_STEP
        existence += rates * (deltas - float(self.prices())).clip(-limit, limit)
        weights = (
            torch.where(confidence >= oriented.MIN_CONFIDENCE, confidence, 0)[:, None] * is_target
        )
        limit = oriented.MAX_ORIENTATION_STEP
        orientation += rates * weights[:, :, None] * deltas.clip(-limit, limit)
        self._sums[1:3].clip_(-MAX_EVIDENCE, MAX_EVIDENCE)
        odds = orientation.exp()
        beliefs.copy_(self.device_pairs * existence.sigmoid() * odds / (1 + odds + odds.mT))

    def _likeliest_targets(
        self, samples: Tensor, graph: Tensor, scores: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Repeat `oriented.likeliest_target`, with a table's row known by a hash of its inputs."""
        hashed = samples.mT.long() * self._hash_multipliers[:, None]
        inputs = (hashed[:, :, None] * graph[..., None]).sum(dim=1)
        rows = torch.stack([inputs, torch.zeros_like(inputs)])
        value_counts, row_counts = earlier_occurrences(torch.stack([rows + hashed, rows])).double()
        fresh = ((1 + value_counts) / (self._states[..., None] + row_counts)).log().sum(dim=-1)
        log_odds = fresh.logsumexp(dim=0) - math.log(2) - scores.logsumexp(dim=1)
        largest, targets = log_odds.max(dim=1)
        return targets, (largest - log_odds.logsumexp(dim=1).logaddexp(largest * 0)).exp()


def _variant_log_weights(beliefs: Tensor, graph: Tensor, tests: Tensor) -> Tensor:
    as_drawn = torch.where(graph, beliefs, 1 - beliefs)
    flip_log_odds = ((1 - as_drawn) / as_drawn + math.exp(-MAX_EVIDENCE)).log().clip(max=0)
    emptied = (flip_log_odds * graph).sum(dim=1, keepdim=True).clip(min=-MAX_EVIDENCE)
    return torch.cat([torch.zeros_like(emptied), emptied, flip_log_odds.gather(1, tests)], dim=1)
