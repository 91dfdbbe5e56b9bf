"""A figure as SVG inside a page, with texts for its points and switches for its series."""

import base64
import io
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import matplotlib as mpl
from markupsafe import Markup, escape
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from metatransfer.analysis.figures.fonts import code_point

_DESCRIPTIONS: WeakKeyDictionary[Artist, tuple[str, Sequence["Tip"]]] = WeakKeyDictionary()
_GROUP = re.compile(r'<g id="(?:(series|key)-(\d+)-\d+|[\w.]+)"')


class Tip(NamedTuple):
    """Holds the text of one point, in the coordinates of its artist."""

    x: float
    y: float
    text: str = ""


def describe(artist: Artist, series: str = "", tips: Sequence[Tip] = ()) -> None:
    """Give an artist its tips, and the label in the legend that switches it on and off."""
    _DESCRIPTIONS[artist] = series, tips


class Embedding:
    """Turns a figure into SVG. Make it before `fit_fonts`, which may change the series' labels."""

    def __init__(self, figure: Figure) -> None:
        self._figure = figure
        self._described = [
            (artist, *_DESCRIPTIONS[artist])
            for panel in figure.axes
            for artist in panel.get_children()
            if artist in _DESCRIPTIONS
        ]
        labels = dict.fromkeys(series for _, series, _ in self._described)
        self._series = {label: number for number, label in enumerate(labels) if label}
        for index, (artist, series, _) in enumerate(self._described):
            if series:
                artist.set_gid(f"series-{self._series[series]}-{index}")
        for legend in figure.legends:
            for index, text in enumerate(legend.get_texts()):
                if text.get_text() in self._series:
                    text.set_gid(f"key-{self._series[text.get_text()]}-{index}")

    def svg(self, png: bytes, missing: set[str]) -> Markup:
        """Return the content of an `svg` element, in points. A figure without lines is its PNG.

        Args:
            missing: Characters that the figure spells as code points. A browser may have them.
        """
        has_lines = any(isinstance(artist, Line2D) for artist, *_ in self._described)
        if has_lines or self._series or missing:
            drawing = self._vectors()
            for mark in filter(str.isprintable, missing):
                drawing = drawing.replace(code_point(mark), escape(mark))
        else:
            source = "data:image/png;base64," + base64.b64encode(png).decode()
            drawing = f'<image width="100%" height="100%" href="{source}"/>'
        return Markup(drawing + "".join(self._targets()))

    def _vectors(self) -> str:
        file = io.StringIO()
        with mpl.rc_context({"svg.fonttype": "none"}):
            self._figure.savefig(file, format="svg")
        text = file.getvalue()
        drawing = text[text.index('<g id="figure_1"') : text.rindex("</svg>")]
        return re.sub(r">\s+<", "><", _GROUP.sub(_group_tag, drawing))

    def _targets(self) -> Iterator[str]:
        """Yield an invisible circle for each point that has a text."""
        scale, height = 72 / self._figure.dpi, 72 * self._figure.get_figheight()
        for artist, series, tips in self._described:
            if not tips or artist.axes is None:
                continue
            is_line = isinstance(artist, Line2D)
            transform = artist.get_transform() if is_line else artist.axes.transData
            places = transform.transform([tip[:2] for tip in tips])
            number = f' data-series="{self._series[series]}"' if series else ""
            for tip, (x, y) in zip(tips, places, strict=True):
                if artist.axes.bbox.padded(20).contains(x, y):
                    centre = f'cx="{x * scale:.1f}" cy="{height - y * scale:.1f}"'
                    yield f'<circle {centre} r="4"{number} data-tip="{escape(tip.text)}"/>'


def _group_tag(match: re.Match[str]) -> str:
    """Drop a group's id, which would clash between figures. One of ours becomes an attribute."""
    kind, number = match.groups()
    return f'<g data-{kind}="{number}"' if kind else "<g"
