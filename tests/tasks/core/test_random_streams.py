import numpy as np
import pytest

from metatransfer.tasks.bivariate.scms.categorical import CategoricalPair, CategoricalSettings
from metatransfer.tasks.common.draws_torch import philox_words
from metatransfer.tasks.core.random_streams import ReplicateId
from metatransfer.tasks.kernels.cpu.draws.philox import philox

ONES = 0xFFFFFFFF


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [
        ((0, 0), (0, 0, 0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        ((ONES, ONES), (ONES,) * 4, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
        (
            (0xA4093822, 0x299F31D0),
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_philox_gives_the_known_answers_of_random123(key, counter, expected):
    assert philox(key, *counter) == expected


def test_tensors_get_the_words_of_plain_integers(backend):
    key = (0xDEADBEEF, 0xFEEDFACE)
    expected = [[philox(key, t, episode, 3, 0) for t in range(5)] for episode in range(7, 10)]
    actual = backend.to_numpy(philox_words(key, range(7, 10), 5, 3, backend))
    np.testing.assert_array_equal(np.moveaxis(actual, 0, -1), expected)


def test_every_part_of_a_replicate_id_and_the_stream_changes_the_key():
    keys = {
        ReplicateId(seed, phase, replicate).key(stream)
        for seed in (0, 1)
        for phase in ("tuning", "evaluation")
        for replicate in (0, 1)
        for stream in ("structure", "mechanisms", "pretraining", "episodes")
    }
    assert len(keys) == 32


def test_an_scm_that_gains_a_setting_draws_the_same(monkeypatch):
    class Later(CategoricalSettings):
        twist: float = 0.0

    def id_of(**given):
        return CategoricalPair({"scm": "categorical", **given}, ReplicateId(0, "tuning", 0)).id

    before = id_of()
    monkeypatch.setattr(CategoricalPair, "settings_model", Later)
    assert id_of(twist=1) == before != id_of(prior="sparse")
