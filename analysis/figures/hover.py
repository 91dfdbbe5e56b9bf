"""What a page needs to know of an artist: its series, and what its points say on hover."""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from matplotlib.artist import Artist


class Tip(NamedTuple):
    """Holds the text of one point, in the coordinates of its artist."""

    x: float
    y: float
    text: str


class Description(NamedTuple):
    """Holds an artist's tips, and the label in the legend that switches it on and off."""

    series: str
    tips: Sequence[Tip]


_DESCRIPTIONS: WeakKeyDictionary[Artist, Description] = WeakKeyDictionary()


def describe(artist: Artist, series: str = "", tips: Sequence[Tip] = ()) -> None:
    _DESCRIPTIONS[artist] = Description(series, tips)


def description_of(artist: Artist) -> Description | None:
    return _DESCRIPTIONS.get(artist)
