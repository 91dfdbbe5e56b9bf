"""A task's state is plain data, and is saved as often as a share of its time allows."""

import io
import itertools
import json
import pickle
import random as python_random
import sys
from collections import Counter, defaultdict, deque

import numpy as np
import pytest
import torch

import metatransfer
from metatransfer.schema import TaskDescription
from metatransfer.tasks.core import checkpoint, saving
from metatransfer.tasks.core.plain_data import from_bytes, to_bytes
from metatransfer.tasks.core.task import RunContext, RunInput
from metatransfer.tasks.plugins.checks.base import CPU, replicate_id
from metatransfer.tasks.plugins.checks.task import _Saves
from metatransfer.tasks.plugins.task import TaskAdapter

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


def draw(random):
    libraries = torch.rand(1).item(), python_random.random(), np.random.rand()  # noqa: NPY002
    return random.random(), random.spawn(1)[0].random(), *libraries


def make_data(random):
    torch.manual_seed(0), python_random.seed(0), np.random.seed(0)  # noqa: NPY002
    return [draw(random) for _ in range(2)]


def restores_first(task, random):
    done, drawn = task.restore() or (0, [])
    data = []
    for _ in range(2):
        data += make_data(random)
    for step in range(done, 5):
        for _ in range(2):
            drawn.append(draw(random))
        # for any comment
        task.save((step + 1, drawn))
    return data, drawn


def restores_last(task, random):
    data = make_data(random)
    step, drawn = task.restore() or (0, [])
    while True:
        data.append(draw(random))
        break
    while True:
        step, drawn = step + 1, [*drawn, draw(random)]
        if step == 5:
            return data, drawn
        task.save((step, drawn))


def restores_in_the_loops_line(task, random):
    data = make_data(random)
    for step in range(task.restore() or 0, 5):
        drawn = draw(random)
        task.save(step + 1)
    return data, drawn


def saves_in_a_callback(task, random):
    def fit(done, callbacks):
        data = make_data(random)
        for step in range(done, 5):
            drawn = draw(random)
            for callback in callbacks:
                callback(step + 1)
        return data, drawn

    return fit(task.restore() or 0, [task.save])


def restores_within_another_loop(task, random):
    for _ in range(1):
        result = restores_first(task, random)
    return result


def has_no_loop(task, random):
    drawn = task.restore()
    data = make_data(random)
    if not drawn:
        drawn = draw(random)
        task.save(drawn)
    return data, drawn, draw(random)


@pytest.mark.parametrize(
    "train",
    [
        restores_first,
        restores_last,
        restores_in_the_loops_line,
        saves_in_a_callback,
        restores_within_another_loop,
        has_no_loop,
    ],
)
def test_generators_repeat_their_draws_up_to_the_loop_that_saves_and_there_go_on(train):
    results, storage, tracer = [], _Saves(), sys.gettrace()

    class Own(metatransfer.Task):
        def run(self, random, device):
            results.append((train(self, random), bool(self.restore())))
            return {}

    Own.measures, Own.Settings = {}, metatransfer.Settings
    adapter = type("Adapter", (TaskAdapter,), {"user_class": Own})
    adapter.description = TaskDescription((), None)
    context = RunContext(CPU, {}, open_storage=lambda _: storage)
    with torch.random.fork_rng([]):
        for _ in range(2):
            adapter().run([RunInput({}, replicate_id(), id="a run")], context)
            storage.contents = storage.history[0]
    assert results == [(results[0][0], False), (results[0][0], True)]
    assert sys.gettrace() is tracer


def test_saving_at_every_step_takes_twenty_saves_and_a_twentieth_of_the_time(monkeypatch):
    class Clock:
        now = 0.0
        monotonic = staticmethod(lambda: Clock.now)

    class Slow(_Saves):
        def write(self, name, content):
            Clock.now += 0.1
            written.append(step)
            super().write(name, content)

    for module in (saving, checkpoint):
        monkeypatch.setattr(module, "time", Clock)
    saved, written = saving.TaskCheckpoint("a run", "cpu", np.random.default_rng(0), Slow), []
    for step in range(1000):
        Clock.now += 0.1
        saved.save(step)
    assert written[:20] == list(range(20)) and 0.1 * len(written) < 2.1 + Clock.now / 20
    assert max(b - a for a, b in itertools.pairwise([*written, 1000])) <= 20
