"""A task's state is plain data, and is saved as often as a share of its time allows."""

import io
import itertools
import json
import pickle
import random as python_random
from collections import Counter, defaultdict, deque

import numpy as np
import pytest
import torch

from metatransfer.tasks.core import checkpoint, saving
from metatransfer.tasks.core.plain_data import from_bytes, to_bytes
from metatransfer.tasks.plugins.checks.task import _EarlySave

pytestmark = pytest.mark.filterwarnings("ignore:A run went on")


def test_plain_values_come_back_as_they_were():
    values = [
        None,
        True,
        2**70,
        -0.0,
        float("inf"),
        "\udc80\n",
        b"\0",
        1j,
        (1, [2]),
        {3},
        {(1,): 2},
    ]
    values += [Counter("aab"), defaultdict(list, a=[1]), deque([1], 3), python_random.getstate()]
    values += [
        np.float32(0.1),
        np.arange(6).reshape(2, 3).T,
        np.random.default_rng(0).bit_generator.state,
    ]
    values += [torch.ones(2, dtype=torch.bfloat16, requires_grad=True), torch.Size([1])]
    assert repr(from_bytes(to_bytes(values))) == repr(values)
    model = torch.nn.BatchNorm1d(2).state_dict()
    back = from_bytes(to_bytes(model))
    assert repr(back) == repr(model) and back._metadata == model._metadata


@pytest.mark.parametrize(
    "state",
    [print, np.array([None]), defaultdict(lambda: 0), torch.nn.ReLU(), np.random.default_rng(0)],
)
def test_the_first_save_refuses_what_could_not_be_restored(state):
    with pytest.raises(TypeError, match=r"self\.save cannot take a"):
        saving.current_checkpoint().save({"x": [state]})


def test_reading_a_state_makes_no_other_object():
    torch.save([np.random.default_rng(0)], stream := io.BytesIO())
    with pytest.raises(pickle.UnpicklingError):
        from_bytes(
            b"%s\n%d\n%s" % (json.dumps(["torch"]).encode(), stream.tell(), stream.getvalue())
        )


def test_all_generators_repeat_their_draws_until_the_state_is_read_and_then_go_on():
    storage = _EarlySave()

    def attempt():
        random = np.random.default_rng(0)
        saved = saving.TaskCheckpoint("a run", "cpu", random, lambda: storage)
        state = saved.state
        torch.manual_seed(0), python_random.seed(0), np.random.seed(0)  # noqa: NPY002

        def draw():
            libraries = torch.rand(1).item(), python_random.random(), np.random.rand()  # noqa: NPY002
            return random.random(), random.spawn(1)[0].random(), *libraries

        data = draw()
        if not (state and state["has_begun"]):
            draw()
            saved.save({"has_begun": True})
        return data, draw(), bool(state)

    with torch.random.fork_rng([]):
        first, second = attempt(), attempt()
    assert first == (*second[:2], False) and second[2]


def test_saving_at_every_step_takes_twenty_saves_and_a_twentieth_of_the_time(monkeypatch):
    class Clock:
        now = 0.0
        monotonic = staticmethod(lambda: Clock.now)

    class Slow(_EarlySave):
        def write(self, name, content):
            Clock.now += 0.1
            written.append(step)

    for module in (saving, checkpoint):
        monkeypatch.setattr(module, "time", Clock)
    saved, written = saving.TaskCheckpoint("a run", "cpu", np.random.default_rng(0), Slow), []
    for step in range(1000):
        Clock.now += 0.1
        saved.save(step)
    assert written[:20] == list(range(20)) and 0.1 * len(written) < 2.1 + Clock.now / 20
    assert max(b - a for a, b in itertools.pairwise([*written, 1000])) <= 20
