import pytest
from matplotlib.text import Text


@pytest.fixture(autouse=True)
def plain_labels(monkeypatch):
    """Maths is off in figures, so a log axis without `plain_log_ticks` would show its TeX."""
    draw = Text.draw

    def checked(self, renderer):
        assert not (self.get_visible() and "mathdefault" in self.get_text())
        draw(self, renderer)

    monkeypatch.setattr(Text, "draw", checked)
