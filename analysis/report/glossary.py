"""The words of a report: its terms with their meanings, and prose for the names of columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from metatransfer.analysis.cells.cells import CellResults
from metatransfer.analysis.cells.labels import capitalise, words
from metatransfer.analysis.results.reader import OUTCOMES
from metatransfer.analysis.tables.table import Table

_TERMS = {
    "[a, b]": (r"\d%? +\[|\[95%\]", "a 95% interval"),
    "SCM": (r"SCMs?\b", "a structural causal model, drawn at random for one run"),
    "replicate": (r"replicates?\b", "one of a cell's runs, which has its own random draws"),
    "arm": (r"arms?\b", "a named variant of the study"),
    "cell": (r"cells?\b", "one combination of the study's settings"),
    "converge": (r"converg", "to reach the true answer, and keep to it"),
    "transfer samples": (r"transfer samples", "those seen after an intervention"),
    "wrong": (r"wrong\b", "of a run that settled on a false answer"),
    "probability of beating": (r"with probability", "that on one run, with a tie as half"),
    "floor": (r"(?<!plus a )(?<!above a )floor", "what the optimiser needs under perfect evidence"),
    "control": (
        r"false decision|controls?\b|false, (?:no|effect|hidden) ",
        "the same settings, run where the signal is absent or misleading, to count false decisions",
    ),
    "guaranteed": (
        r"guarantee",
        "of an error rate that is proved. For two variables it is the chance of rejecting the true "
        "direction, and assumes that one causes the other: with a hidden common cause, the test "
        "still decides",
    ),
    "certify": (
        r"certify|certified share",
        "to state that one variable affects another, at a guaranteed error rate. A run's time is "
        "until 90% of the true edges have such a statement",
    ),
    "yardstick": (r"yardstick", "the optimal test that knows the prior, on the same problem"),
    "slope": (r"slopes?\b|exponent", "b in a · xᵇ, which is a line on logarithmic axes"),
    "censored": (r"censor", "of a run that had no decision when its budget ended"),
    "diverged": (r"diverge[d ]", "of a run whose numbers became infinite"),
    "failed": (r"of [\d,]+ failed", "of a run whose code raised an error, exited or died"),
    "timed out": (r"timed out", "of a run that was stopped at its time limit"),
    "interim": (r"interim", "of the runs of the leader of a search that has not ended"),
    "episode": (r"episodes?\b", "one intervention, and the samples that follow it"),
    "inner learning rate": (r"inner learning rate", "the step size of adapting to an intervention"),
    "fresh": (r"fresh\b", "of SCMs that no search has seen"),
    "trial": (r"trials?\b", "one choice of settings, which a search scores on its own SCMs"),
    "SHD": (r"SHD\b", "the structural Hamming distance: the pairs that are joined wrongly"),
    "CPDAG": (r"CPDAG", "an equivalence class, as a graph whose open directions are undirected"),
    "SID": (r"SID\b", "the structural intervention distance: the effects that a graph gets wrong"),
    "belief": (r"belief", "the probability that the learner gives to an answer"),
    "Δ": (r"Δ", "by how much the true model outscores the reversed one in an episode"),
    "nat": (r"nats\b", "the unit of a natural log-likelihood"),
    "risk": (r"risk\b", "the mean loss of a prediction"),
    "oracle": (r"oracle\)", "tuned on the truth or on a test environment, which flatters it"),
    "Akaike's criterion": (r"Akaike", "a fit's error, with a penalty for each of its parameters"),
    "frontier": (r"frontier", "the best size, data and result that each cost can buy"),
    "envelope": (r"envelope", "the minima of the equal-cost curves, which assume no law"),
    "sum law": (r"sum law", "E + A / size^α + B / data^β, fitted to all runs"),
    "Pareto front": (r"Pareto", "the choices that no other beats in both respects"),
}
_SETTINGS_OF_SCMS = {
    "categories": (r"categories", "N, the number of values that each variable takes"),
    "prior": (r"prior\b", "how an SCM's probabilities are drawn: spread out if dense"),
    "intervention": (r"intervention", "a change to the mechanism of one variable"),
    "confounded": (r"confounded", "whether a hidden variable acts on the others"),
    "heteroskedastic": (r"h[a-z]+skedastic", "of noise whose size changes between environments"),
    "er1, er2, …": (r"er\d+\b", "a random graph with that many edges for each variable"),
    "sf1, sf2, …": (r"sf\d+\b", "a scale-free graph, whose edges gather at hubs"),
    "varsortability": (r"varsort", "how well the variances alone give the causal order"),
    "evidence": (r"evidence per sample", "the mean Δ of one sample"),
    "signal to noise": (r"signal to noise", "the mean of Δ over its standard deviation"),
}
"""These words may mean something else in a user's own task, so only a study of SCMs has them."""
_TAGS = re.compile(r"<[^>]*>")


class Glossary:
    """Explains each term below the part of a page that first uses it."""

    def __init__(self, has_scms: bool) -> None:
        plain = {k: (sign, text.replace("SCM", "replicate")) for k, (sign, text) in _TERMS.items()}
        self._terms = _TERMS | _SETTINGS_OF_SCMS if has_scms else plain
        self._explained: list[str] = []

    def new_in(self, html: str) -> list[tuple[str, str]]:
        """Return the terms that this part of the page is the first to use, with their meanings."""
        text = _TAGS.sub(" ", html)
        terms = [
            term
            for term, (pattern, _) in self._terms.items()
            if term not in self._explained and re.search(rf"(?<![a-z])(?:{pattern})", text, re.I)
        ]
        self._explained += terms
        return [(term, self._terms[term][1]) for term in terms]

    def explained(self) -> list[tuple[str, str]]:
        return [(term, self._terms[term][1]) for term in sorted(self._explained, key=str.casefold)]


class Wording:
    """Writes settings and measures as prose for the page, but not the user's names or `code`.

    The terminal and the CSV files show the same texts with the names that a user types. Where no
    task draws an SCM, the page says "replicate" instead.
    """

    def __init__(self, cells: Sequence[CellResults]) -> None:
        studies = {cell.results for cell in cells}
        columns = {name for results in studies for name in results.manifest.tables["runs"]}
        columns |= {f"best_{name}" for name in columns} | {f"{name}_share" for name in OUTCOMES}
        own_names = {name for cell in cells for name in (cell.study, cell.record.arm) if name}
        self._words = {name: words(name) for name in columns - own_names if words(name) != name}
        self.has_scms = "scm" in columns
        if not self.has_scms:
            self._words |= {"SCM": "replicate", "SCMs": "replicates"}
        names = sorted([*own_names, *self._words], key=len, reverse=True)
        any_name = "|".join(map(re.escape, names))
        self._pattern = re.compile(rf"`[^`]*`|(?<![\w.-])(?:{any_name})(?!\w|\.\w)")

    def text(self, text: str) -> str:
        return self._pattern.sub(lambda match: self._words.get(match[0], match[0]), text)

    def sentence(self, text: str) -> str:
        return capitalise(self.text(text))

    def figure(self, saved: Mapping[str, object]) -> dict[str, object]:
        return {**saved, "caption": self.text(str(saved["caption"]))}

    def table(self, table: Table) -> Table:
        header = {name: self.text(name) for name in table.rows[0]}
        if len(set(header.values())) < len(header):
            header = {name: name for name in header}
        rows = [
            {
                header[name]: self.text(entry) if isinstance(entry, str) else entry
                for name, entry in row.items()
            }
            for row in table.rows
        ]
        notes = list(map(self.text, table.notes))
        return replace(table, title=self.text(table.title), rows=rows, notes=notes)
