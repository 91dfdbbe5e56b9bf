"""The trials of a search are proposed in rounds, whose sizes depend on the search alone."""

from metatransfer.analysis.results.search_records import SearchRecord

SHORT_ROUND, _LONG_ROUND, _BLIND_ROUND = 4, 8, 1024
_SHORT_ROUNDS_UNTIL = 32
FIRST_ROUND = 4


def round_of(search: SearchRecord, position: int) -> range:
    """Return a trial's round. Both count from the search's start, or from its last widening."""
    size = _LONG_ROUND
    is_early = position < _SHORT_ROUNDS_UNTIL and not search.starts_from
    if search.early_stop and position < SHORT_ROUND:
        size = FIRST_ROUND
    elif search.early_stop and position < _SHORT_ROUNDS_UNTIL:
        size = SHORT_ROUND
    elif search.early_stop:
        pass
    elif search.sampler in ("tpe", "gp") and is_early:
        size = SHORT_ROUND
    elif search.sampler in ("qmc", "random", "grid") and not search.prune:
        size = _BLIND_ROUND
    start = position // size * size
    return range(start, start + size)
