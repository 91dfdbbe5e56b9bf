"""Names of columns and environments, as users type them."""

import unicodedata
from collections.abc import Collection, Sequence
from difflib import get_close_matches

from metatransfer.tasks.core.settings import SettingError


def tidy(name: object) -> str:
    """With single spaces, composed accents and no control characters."""
    words = " ".join(unicodedata.normalize("NFC", str(name)).split())
    return "".join(filter(str.isprintable, words))


def folded(name: object) -> str:
    return tidy(name).casefold()


def quoted_list(names: Collection[str], limit: int = 12) -> str:
    shown = ", ".join(f"'{name[:60]}'" for name in list(names)[:limit])
    return shown + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def match_name(name: object, valid: Sequence[str], what: str) -> str:
    """The one of `valid` that is meant. Letter case counts only where it tells two apart."""
    if tidy(name) in valid:
        return tidy(name)
    alike = [candidate for candidate in valid if folded(candidate) == folded(name)]
    if len(alike) == 1:
        return alike[0]
    guess = get_close_matches(tidy(name)[:100], valid, n=1)
    hint = f" Did you mean '{guess[0]}'?" if guess else ""
    raise SettingError(
        f"There is no {what} '{tidy(name)[:60]}'.{hint} There are {quoted_list(valid)}."
    )
