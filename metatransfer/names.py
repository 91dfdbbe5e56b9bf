"""Names as users type them, hints at the name that was meant, and lists in words."""

import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import lru_cache

from metatransfer.errors import SettingError

_MAX_SHOWN = 60
"""A message shows this many characters of a name."""


def as_list(names: str | Iterable[str] | None) -> list[str]:
    """Return what may be given as one name, several or None as a list."""
    if isinstance(names, Iterable) and not isinstance(names, str):
        return list(names)
    return [] if names is None else [names]


def tidy(name: object) -> str:
    """Return a name with single spaces, composed accents and no control characters."""
    words = " ".join(unicodedata.normalize("NFC", str(name)).split())
    return "".join(filter(str.isprintable, words))


def fold_case(name: object) -> str:
    """Return the form in which names from a user's table are compared: tidy, in lower case."""
    return tidy(name).casefold()


@lru_cache(maxsize=1024)
def canonical_name(name: str) -> str:
    """Return the form in which our keys and options are compared: `Inner-LR` is `inner_lr`."""
    return "_".join(name.casefold().replace("-", " ").split())


def closest_name(name: object, valid: Iterable[str]) -> str:
    """Return the valid name that is spelt most like `name`."""
    return get_close_matches(canonical_name(str(name))[:100], sorted(valid), n=1, cutoff=0)[0]


def suggest(name: object, valid: Iterable[str]) -> str:
    """Return the sentences that follow the refusal of a name: the closest one, and all choices."""
    choices = list(valid)
    return f"Did you mean '{closest_name(name, choices)}'? The choices are {', '.join(choices)}."


def list_in_words(
    items: Iterable[str], limit: int | None = None, separator: str = ", ", last: str = " and "
) -> str:
    """Join texts as in `a, b and c` or, if there are over `limit`, as in `a, b and 3 more`."""
    texts = list(items)
    if limit is not None and len(texts) > limit:
        more = f"{len(texts) - limit:,} more"
        return separator.join(texts[:limit]) + (" and " if separator == ", " else "; and ") + more
    return last.join(filter(None, [separator.join(texts[:-1]), *texts[-1:]]))


def quoted_list(names: Iterable[str], limit: int = 12) -> str:
    """List users' names in quotes, as in `'a', 'b' and 3 more`."""
    return list_in_words((f"'{name[:_MAX_SHOWN]}'" for name in names), limit, last=", ")


def match_name(name: object, valid: Sequence[str], what: str) -> str:
    """Return the one of `valid` that a user means. Case counts only where it tells two apart."""
    if tidy(name) in valid:
        return tidy(name)
    alike = [candidate for candidate in valid if fold_case(candidate) == fold_case(name)]
    if len(alike) == 1:
        return alike[0]
    guess = get_close_matches(tidy(name)[:100], valid, n=1)
    hint = f" Did you mean '{guess[0]}'?" if guess else ""
    raise SettingError(
        f"There is no {what} '{tidy(name)[:_MAX_SHOWN]}'.{hint} There are {quoted_list(valid)}."
    )
