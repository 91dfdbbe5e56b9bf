"""An error about a user's class names the method and the value at fault."""

import numpy as np
import pytest

import metatransfer
from metatransfer import InputError
from metatransfer.errors import InputWarning
from metatransfer.study.config.resolve import Resolver
from metatransfer.tasks.plugins.checks.scm import draw, make_scm
from metatransfer.tasks.plugins.returns import ContractError
from tests.study import helpers as study_helpers
from tests.tasks.helpers import run
from tests.tasks.plugins.classes import BRIEFLY, MINE, RUNS, write_class, write_method


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_mine(base, **changes):
    Resolver().load_code(MINE)
    return run(**RUNS[base] | changes)[0]


def first_fault(base):
    return next(filter(None, metatransfer.check(MINE, BRIEFLY if base == "CPD" else {}).values()))


@pytest.mark.parametrize(
    ("method", "returned", "shown"),
    [
        ("cause", "None", "returned None"),
        ("cause", "Normal", "the class Normal"),
        ("cause", "StudentT(3.0)", "a StudentT"),
        ("cause", "TransformedDistribution(Gamma(1.0, 1.0), ExpTransform())", "has no icdf"),
        ("cause", "Categorical(torch.ones(2))", "a Categorical over 2 values"),
        ("effect", "cause.numpy()", "an ndarray of shape"),
        ("effect", "Normal(cause[:, None], 1)", ", 1)"),
        ("initial", "{'mean': 0}", "the keys ['mean']"),
        ("initial", "{'mean': None}, {'slope': 0}", "for 'mean', and it returned None"),
        ("marginal", "parameters['mean']", "a Tensor of shape ()"),
        ("marginal", "Normal(torch.zeros(3), 1)", "the batch shape (3,)"),
        ("conditional", "Normal(parent[:, None], 1)", "the batch shape (6, 1)"),
        ("score", "'high'", "a str, 'high'"),
        ("score", "models.log_likelihood(samples[0])", "gave the models a Tensor of shape"),
        ("edge_beliefs", "self.matrix", "an ndarray of shape (3, 3)"),
        ("edge_beliefs", "EdgeBeliefs(nx.DiGraph([(0, 1)]))", "a DiGraph"),
        ("edge_beliefs", "EdgeBeliefs([(0, 1)])", "a list, [(0, 1)]"),
        ("edge_beliefs", "EdgeBeliefs(self.matrix, True)", "`weights`, and it returned a bool"),
        ("edge_beliefs", "EdgeBeliefs(self.matrix, is_cpdag=self.matrix)", "`is_cpdag`"),
        ("edge_beliefs", "EdgeBeliefs(np.full((3, 3), -2))", "a float, -2.0"),
        ("propose_target", "'x1'", "a str, 'x1'"),
        ("propose_target", "1.5", "a float, 1.5"),
        ("mechanism", "parents.sum(1)", "a Tensor of shape"),
        ("mechanism", "Normal(parents, 1)", ", 0)"),
        ("mechanism", "Normal(np.inf, 1)", "the value inf"),
        ("graph", "None", "returned None"),
        ("run", "0.5", "a float, 0.5"),
        ("run", "{'loss': 1}", "'other' is missing"),
        ("run", "{'loss': 1, 'other': 1, 'more': 1}", "'more' is not in `measures`"),
        ("run", "{'loss': np.ones(3), 'other': 1}", "'loss', and it returned an ndarray of shape"),
    ],
)
def test_a_wrong_value_is_named_by_run_and_by_check(method, returned, shown):
    base = write_method(method, f"return {returned}")
    choosing = {"policy": "learner", "targets": "known"} if method == "propose_target" else {}
    with pytest.raises(ContractError) as raised:
        run_mine(base, **choosing)
    # Each method that fails is also tried on an SCM that takes seconds to pretrain on.
    for message in [str(raised.value)] + ([] if method == "score" else [first_fault(base)]):
        assert message.startswith(f"Mine.{method} ") and shown in message
        assert "\n" not in message


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("method", "returned"),
    [
        ("cause", "Normal(np.inf, 1)"),
        ("conditional", "Normal(parent, -parameters['slope'].exp())"),
        ("edge_beliefs", "EdgeBeliefs(self.matrix * np.nan)"),
        ("run", "{'loss': np.nan, 'other': random.random()}"),
    ],
)
def test_check_names_the_method_that_makes_every_run_diverge(method, returned):
    assert first_fault(write_method(method, f"return {returned}")).startswith(f"Mine.{method} ")


@pytest.mark.parametrize(
    "matrix",
    [
        "torch.tensor(self.matrix, requires_grad=True)",
        "pd.DataFrame(self.matrix)",
        "sparse.csr_matrix(self.matrix)",
        "self.matrix.tolist()",
    ],
)
def test_beliefs_may_be_any_kind_of_matrix(matrix):
    write_class("GraphLearner")
    expected = run_mine("GraphLearner").tables["edges"]["belief"]
    write_method("edge_beliefs", f"return EdgeBeliefs({matrix})")
    assert expected.any() and (run_mine("GraphLearner").tables["edges"]["belief"] == expected).all()


@pytest.mark.parametrize(
    "body",
    [
        "return Normal(torch.ones(1, requires_grad=True) * (random.normal() * cause), 1.0)",
        "cause *= random.normal(); return Normal(cause, 1.0)",
    ],
)
def test_an_effect_may_have_a_gradient_or_write_into_its_cause(body):
    samples = []
    for each in ("return super().effect(random, cause)", body):
        write_method("effect", each)
        settings = Resolver()({"scm": MINE}).values
        samples.append(draw(make_scm(settings), settings, 3))
    np.testing.assert_array_equal(*samples)


@pytest.mark.parametrize(
    ("base", "line", "message"),
    [
        ("GraphLearner", "def fit(self, data): pass", r"fit must take \(self, data, random\), and"),
        ("GraphLearner", "def __init__(self): pass", r"__init__ must take \(self, settings\)"),
        ("GraphLearner", "def __init__(self, lr=0.1): pass", "__init__ .* it takes lr=0.1"),
        ("GraphLearner", "edge_beliefs = property()", "edge_beliefs .* it is a property"),
        ("GraphLearner", "interventions = False", "interventions .* not False"),
        ("GraphSCM", "graph = 'er1'", "graph must be a method, and it is a str, 'er1'"),
        ("GraphSCM", "observational = True", "observational is True.*Use task: observational"),
        ("SCM", "def effect(self, cause): pass", r"effect .* it takes \(self, cause\)"),
        ("CPD", "def initial(self): pass", "initial must take"),
        ("Method", "def score(self, samples): pass", "score must take"),
        ("Task", "def run(self, random): pass", "run must take"),
        ("Task", "measures = ['loss']", r"measures .* it is \['loss'\]"),
    ],
)
def test_a_wrong_declaration_is_refused_before_any_work(base, line, message):
    write_class(base, line)
    with pytest.raises(InputError, match=rf"Mine\.{message}"):
        metatransfer.plan({"settings": RUNS[base]})


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("def updat(self, data, random): pass", "update"),
        ("intervention = 'ignored'", "interventions"),
        ("class settings(metatransfer.Settings): pass", "Settings"),
    ],
)
def test_a_misspelt_name_gets_a_warning(line, meant):
    write_class("GraphLearner", line)
    with pytest.warns(InputWarning, match=rf"Mine\.\w+ .* Did you mean {meant}\?"):
        Resolver().load_code(MINE)


def test_settings_that_were_never_kept_are_explained():
    write_method("run", "self.settings", "def __init__(self, settings): pass")
    with pytest.raises(AttributeError, match=r"Mine\.__init__ must call super"):
        run_mine("Task")


def test_a_branch_under_vmap_is_explained_and_keeps_its_frames():
    write_method("marginal", "return Normal(1 if parameters['mean'] > 0 else 0, 1)")
    with pytest.raises(RuntimeError, match=r"^Mine\.marginal .*torch\.where") as raised:
        run_mine("CPD")
    assert raised.traceback[-1].name == "marginal"


@pytest.mark.usefixtures("without_child")
def test_a_users_own_error_keeps_its_type_and_its_line():
    write_method("fit", "assert random.random() < 0.5 or {}['rate']; super().fit(data, random)")
    first, *others = filter(None, metatransfer.check(MINE, {"variables": 10}).values())
    summary, _, frame, line, *_ = first.splitlines()
    assert summary == "Mine.fit raised KeyError: 'rate'" and set(others) == {summary}
    assert "mine.py" in frame and "{}['rate']" in line
    study_helpers.run({"replicates": 4, "settings": RUNS["GraphLearner"]}, "out")
    failure = metatransfer.load("out", "failures").iloc[0]
    assert failure["error"] == "KeyError: 'rate'" and "{}['rate']" in failure["traceback"]
