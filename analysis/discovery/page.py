"""Writing the files of `discover`, and showing its result in a notebook."""

import io
from collections.abc import Mapping
from pathlib import Path

import networkx as nx

from metatransfer.analysis.discovery.drawing import draw_graph
from metatransfer.analysis.discovery.graph import LIKELY, LearntGraph, adjacent_pairs
from metatransfer.analysis.discovery.tables import summary_tables, table_of
from metatransfer.analysis.discovery.verdict import assumptions, sentences
from metatransfer.analysis.figures.kind import ReportFigure
from metatransfer.analysis.figures.style import style
from metatransfer.analysis.report.notebook import notebook_html
from metatransfer.analysis.report.pages import render, save_figure
from metatransfer.analysis.results.folder import Folder

_PAGE = "index.html"
FILES = (_PAGE, "edges.csv", "targets.csv", "graph.graphml", "graph.png", "graph.pdf")
_GENERATOR_TAG = b'<meta name="generator" content="metatransfer discover">'
_HEADERS = {
    "edges.csv": b"source,target,belief,joined,",
    "targets.csv": b"environment,variable,belief,given",
}
_CAPTION = (
    "A decided arrow has a belief above 0.9, and a leaning one above 2/3. A dashed line joins two "
    "variables whose direction is open, and a dotted one two that look confounded. A filled "
    "variable's mechanism changes in some environment."
)


def looks_ours(folder: Folder, name: str) -> bool:
    """Tell whether `discover` wrote a file, by the file's header and by the page beside it."""
    has_page = folder.has(_PAGE) and _GENERATOR_TAG in folder.read(_PAGE)
    return has_page and folder.read(name).startswith(_HEADERS.get(name, b""))


def write_discovery(
    discovery: LearntGraph, folder: Folder, title: str, settings: Mapping[str, object]
) -> Path | str:
    """Write the page, with its figure, tables and graph beside it, and return its path or URI."""
    with style():
        figure = ReportFigure("graph", "The graph", _CAPTION, draw_graph(discovery))
        graph = save_figure(figure, folder, "graph")
    page = render(
        "discovery.html",
        title=f"Edges in {title}",
        discovery=discovery,
        graph=graph,
        tables=summary_tables(discovery),
        columns=table_of("columns", "How the table was read", discovery.columns, *discovery.notes),
        settings=settings,
        sentences=sentences(discovery),
        assumptions=assumptions(discovery),
    )
    folder.write(_PAGE, page.encode())
    for name, frame in (("edges.csv", discovery.edges), ("targets.csv", discovery.targets)):
        text = table_of(name, name, frame).csv() if len(frame) else frame.to_csv(index=False)
        folder.write(name, text.encode())
    folder.write("graph.graphml", _graphml(discovery))
    return folder.location(_PAGE)


def render_for_notebook(discovery: LearntGraph) -> str:
    with style():
        figures = {"The graph of the joined pairs": draw_graph(discovery)}
    assumed = " ".join(["Assumed:", *(assumption for assumption, _ in assumptions(discovery))])
    texts = [*sentences(discovery), assumed, *discovery.notes]
    return notebook_html(texts, summary_tables(discovery), figures)


def _graphml(discovery: LearntGraph) -> bytes:
    """Return the drawn graph as GraphML: each joined pair once, in its likelier direction."""
    graph = nx.DiGraph()
    graph.add_nodes_from(sorted(set(discovery.edges["source"])))
    for edge in adjacent_pairs(discovery).to_dict("records"):
        attributes = {name: edge[name] for name in ("belief", "joined", "state")}
        graph.add_edge(
            edge["source"], edge["target"], believed=edge["belief"] > LIKELY, **attributes
        )
    out = io.BytesIO()
    nx.write_graphml(graph, out, named_key_ids=True)
    return out.getvalue()
