"""Fonts: a small one for most text, and installed ones for the characters that it lacks."""

import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter

_FULL_FAMILY, _SMALL_FAMILY = "DejaVu Sans", "DejaVu Sans Subset"
_COMMON = {
    *range(0x20, 0x100),
    *map(ord, "αβγδλπσΔ–—‘’“”…−≤≥∞⁻⁰⁴⁵⁶⁷⁸⁹\N{ZERO WIDTH SPACE}"),  # noqa: RUF001
}


@cache
def families() -> list[str]:
    """Return the font families of all text, in the order in which a character is looked up.

    Embedding DejaVu Sans takes a quarter of a second for each PDF file. So its common characters
    are copied into a small font, which is kept in Matplotlib's cache.
    """
    path = Path(mpl.get_cachedir(), "metatransfer-dejavu-subset-1.ttf")
    try:
        if not path.exists():
            _write_subset(path)
        font_manager.fontManager.addfont(path)
    except (OSError, RuntimeError):
        return [_FULL_FAMILY]
    return [_SMALL_FAMILY, _FULL_FAMILY]


def _write_subset(path: Path) -> None:
    from fontTools import subset

    options = subset.Options(layout_features=[], hinting=False, name_IDs=["*"], notdef_outline=True)
    options.drop_tables += ["GSUB", "GPOS", "GDEF", "MATH", "FFTM"]
    with subset.load_font(_path_of(_FULL_FAMILY), options) as font:
        subsetter = subset.Subsetter(options)
        subsetter.populate(unicodes=_COMMON)
        subsetter.subset(font)
        names = {1: _SMALL_FAMILY, 4: _SMALL_FAMILY, 6: "DejaVuSansSubset", 16: _SMALL_FAMILY}
        for record in font["name"].names:
            record.string = names.get(record.nameID, record.string)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as staged:
            font.save(staged)
    Path(staged.name).replace(path)


def _path_of(family: str) -> str:
    return font_manager.findfont(font_manager.FontProperties(family=[family]))


def fit_fonts(figure: Figure) -> set[str]:
    """Give each text a font for all of its characters, and return those that no font has.

    These are written as their code points, which unlike empty boxes tell two names apart.
    """
    spellings: dict[int, str] = {}
    for text in figure.findobj(Text):
        rare = [mark for mark in dict.fromkeys(text.get_text()) if not _is_common(mark)]
        if not rare:
            continue
        fallbacks = filter(None, map(_family_with, rare))
        text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *fallbacks])))
        spellings |= {ord(mark): code_point(mark) for mark in rare if not _family_with(mark)}
        text.set_text(text.get_text().translate(spellings))
    for panel in figure.axes if spellings else ():
        _respell_ticks(panel.xaxis, spellings)
        _respell_ticks(panel.yaxis, spellings)
    return set(map(chr, spellings))


def _respell_ticks(axis: Axis, spellings: dict[int, str]) -> None:
    """Respell an axis's labels in its formatter, since it writes them anew for each drawing."""
    formatter = axis.get_major_formatter()
    if isinstance(formatter, FuncFormatter):
        axis.set_major_formatter(lambda value, _: formatter(value).translate(spellings))


def code_point(mark: str) -> str:
    return f"[{ord(mark):04X}]"


def missing_note(missing: set[str]) -> str:
    shown = "".join(mark for mark in sorted(missing) if mark.isprintable())[:12]
    return (
        f"No installed font has some characters of the names ({shown}), so figure files show "
        "their code points. Install one that has them, such as Noto Sans CJK."
    )


def _is_common(mark: str) -> bool:
    return mark == "\n" or ord(mark) in _COMMON


@cache
def _family_with(mark: str) -> str | None:
    if _has(_path_of(_FULL_FAMILY), mark):
        return _FULL_FAMILY
    for path in _installed():
        with suppress(OSError, RuntimeError, NotImplementedError):
            if _has(path, mark):
                font_manager.fontManager.addfont(path)
                return str(font_manager.get_font(path).family_name)
    return None


def _has(path: str, mark: str) -> bool:
    font = font_manager.get_font(path)
    return bool(font.scalable and font.get_char_index(ord(mark)))


@cache
def _installed() -> list[str]:
    """List the font files, plain sans-serif ones first. Matplotlib's own list may be stale."""

    def rank(path: str) -> tuple[bool, bool, str]:
        name = Path(path).name.casefold()
        is_styled = any(word in name for word in ("bold", "italic", "oblique", "light", "mono"))
        return is_styled, "serif" in name, name

    paths = font_manager.findSystemFonts()
    return sorted((path for path in paths if "lastresort" not in path.casefold()), key=rank)
