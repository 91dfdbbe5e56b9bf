"""This small network is tuned by both sides of `benchmarks.early_stop`."""

import os
import time
from collections.abc import Callable

import torch

EXAMPLES, STEPS = 8192, 20


def train(lr: float, batch: int, decay: float, seed: int, report: Callable[..., object]) -> float:
    """Learn a random teacher in one pass, and report the test loss after each twentieth of it.

    The rate falls to 0 in a line, unless the environment has `SCHEDULE=constant`.
    """
    torch.manual_seed(0)
    teacher = torch.nn.Sequential(torch.nn.Linear(6, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
    torch.manual_seed(seed)
    x = torch.randn(EXAMPLES + 1000, 6)
    y = teacher(3 * x).detach()
    y /= y.std()
    net = torch.nn.Sequential(torch.nn.Linear(6, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
    optimiser = torch.optim.AdamW(net.parameters(), lr, weight_decay=decay, fused=True)
    is_constant, reported = os.environ.get("SCHEDULE") == "constant", 0
    for start in range(0, EXAMPLES, batch):
        optimiser.param_groups[0]["lr"] = lr * (1 if is_constant else 1 - start / EXAMPLES)
        rows = slice(start, min(start + batch, EXAMPLES))
        optimiser.zero_grad()
        (net(x[rows]) - y[rows]).square().mean().backward()
        optimiser.step()
        if rows.stop * STEPS // EXAMPLES > reported:
            reported += 1
            loss = (net(x[EXAMPLES:]) - y[EXAMPLES:]).square().mean().item()
            time.sleep(float(os.environ.get("PAUSE", 0)))
            report(reported, loss=loss)
    return loss
