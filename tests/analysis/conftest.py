import pytest
from matplotlib.text import Text

from metatransfer.analysis.report import sections


@pytest.fixture(autouse=True)
def plain_labels(monkeypatch):
    """Maths is off in figures, so a log axis without `plain_log_ticks` would show its TeX."""
    draw = Text.draw

    def checked(self, renderer):
        assert not (self.get_visible() and "mathdefault" in self.get_text())
        draw(self, renderer)

    monkeypatch.setattr(Text, "draw", checked)


@pytest.fixture
def blank_figures(monkeypatch):
    """A report keeps its captions but renders no figure, which is most of its time."""

    def blank(figure, folder, stem):
        texts = {"title": figure.title, "caption": figure.caption, "svg": "", "font_note": ""}
        return texts | {"width": 1, "height": 1}

    monkeypatch.setattr(sections, "save_figure", blank)
