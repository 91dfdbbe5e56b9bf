"""The certified test on users' SCMs, and what is read back from its results folders."""

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal

import metatransfer
from metatransfer.tasks.graphs.learners.certified.certifier import Certifier
from metatransfer.tasks.graphs.learners.certified.statements import Statements
from metatransfer.tasks.plugins.returns import ContractError

SETTINGS = {
    "task": "graph",
    "method": "certified",
    "scm": "linear",
    "graph": "chain",
    "variables": 3,
    "intervention_kind": "hard",
    "pretrain_samples": 200,
    "episodes": 12,
}


def run_study(folder, measures=(), **changes):
    study = {"replicates": 1, "settings": SETTINGS | changes, "measures": list(measures)}
    metatransfer.run(study, folder, report=False, progress=False, debug=True)
    return metatransfer.load(folder).iloc[0]


def count_rows(data):
    return len(data.values)


class Sum(metatransfer.GraphSCM):
    class Settings(metatransfer.Settings):
        scale: float = 1.0
        fault: str = ""

    def mechanism(self, random, node, parents):
        scale, fault = self.settings.scale, self.settings.fault
        mean = scale * random.normal() + parents.sum(dim=1)
        if fault == "batch":
            mean = mean - parents.mean(dim=0).sum()
        if fault == "noise":
            mean = mean + torch.tensor(random.normal(size=len(parents)))
        if fault == "global":
            mean = mean + torch.randn(())
        return Normal(mean, scale)


class Copies(metatransfer.GraphSCM):
    variable_types = ("categorical",)

    def mechanism(self, random, node, parents):
        copied = torch.nn.functional.one_hot(parents.sum(dim=1), 2) * parents.shape[1]
        return Categorical(logits=torch.tensor(random.normal(size=2)) + 4 * copied)


def test_a_false_statement_is_read_back_as_wrong(tmp_path, monkeypatch):
    certify = Statements._certify
    monkeypatch.setattr(Statements, "_certify", lambda *a: [certify(*a), certify(a[0], a[2], a[1])])
    row = run_study(tmp_path)
    assert row.false_statements > 0 and row.status == "wrong"


@pytest.mark.parametrize("policy", ["open", "round_robin"])
def test_a_run_that_ends_when_certified_gives_back_the_rows_that_it_saw(policy, tmp_path):
    early = run_study(tmp_path / "early", [count_rows], policy=policy, run_until="certified")
    whole = run_study(tmp_path / "whole", policy=policy)
    end = max(whole.samples_to_certify, whole.samples_at_stop)
    assert early.interventional_samples == end < whole.interventional_samples
    assert early.count_rows == early.total_samples
    seen = metatransfer.problem(tmp_path / "early", early.run_id).data.values
    every = metatransfer.problem(tmp_path / "whole", whole.run_id).data.values
    np.testing.assert_array_equal(seen, every[: early.total_samples])


@pytest.mark.parametrize("fault", ["batch", "noise", "global"])
def test_a_mechanism_whose_rows_are_not_exchangeable_is_refused(fault, tmp_path):
    with pytest.raises(ContractError, match="voids the certified test's guarantee"):
        run_study(tmp_path, scm=Sum, fault=fault)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_values_of_any_size_are_standardised(scale, tmp_path):
    assert run_study(tmp_path, scm=Sum, scale=scale).certified_share == 1


def test_a_users_categories_need_no_controls_under_hard_interventions(tmp_path):
    assert run_study(tmp_path, scm=Copies, categories=2, controls_per_sample=0).certified_share == 1


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_no_variable_is_tested_against_itself_where_the_models_overflow():
    rows = np.array([[np.inf, 1.0], [-np.inf, 2.0], [np.inf, 4.0]])
    certifier = Certifier(rows, np.zeros(2, int), True, 0.05, 0.1)
    causes, effects, _ = certifier.list_pairs()
    assert not any(each.cause == each.effect for each in certifier._proposed)
    assert (causes != effects).all()
