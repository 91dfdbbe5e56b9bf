"""What every page shares: the templates, and figures that are embedded and saved beside it."""

import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from metatransfer.analysis.figures.fonts import fit_fonts, missing_note
from metatransfer.analysis.figures.hover import Embedding
from metatransfer.analysis.figures.kind import ReportFigure
from metatransfer.analysis.figures.style import encode_figure
from metatransfer.analysis.results.folder import Folder

_DPI = 160
_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_INTERVAL = re.compile(r"\[[−\d.,e+∞-]+, [−\d.,e+∞-]+\]")


def _quiet_intervals(sentence: str) -> Markup:
    """Set a sentence's intervals in a lighter type, so that its estimates stand out."""
    return Markup(_INTERVAL.sub(r'<span class="interval">\g<0></span>', str(escape(sentence))))


def _with_code(sentence: str) -> Markup:
    """Set what stands between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))


_TEMPLATES.filters |= {"quiet_intervals": _quiet_intervals, "with_code": _with_code}


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)


def save_figure(report_figure: ReportFigure, folder: Folder, stem: str) -> dict[str, object]:
    """Write a figure as PDF and PNG, and return what a page needs to show it."""
    figure = report_figure.figure
    embedding = Embedding(figure)
    missing = fit_fonts(figure)
    figure.set_dpi(_DPI)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    png = encode_figure(figure, "png", _DPI)
    _pin_labels(figure)
    folder.write(f"{stem}.png", png)
    folder.write(f"{stem}.pdf", encode_figure(figure, "pdf", _DPI))
    return {
        "title": report_figure.title,
        "caption": report_figure.caption,
        "width": round(72 * figure.get_figwidth(), 1),
        "height": round(72 * figure.get_figheight(), 1),
        "svg": embedding.svg(png, missing),
        "font_note": missing_note(missing) if missing else "",
    }


def _pin_labels(figure: Figure) -> None:
    """Keep a drawn figure's labels where they are, so that later drawings need not measure them."""
    for panel in figure.axes:
        for axis in (panel.xaxis, panel.yaxis):
            to_panel = axis.label.get_transform() + panel.transAxes.inverted()
            axis.set_label_coords(*to_panel.transform(axis.label.get_position()))
            for tick in axis.majorTicks:
                tick.label1.set_in_layout(False)
