"""The trials of a search are proposed in rounds, whose sizes depend on the search alone."""

from metatransfer.analysis.results.search_records import SearchRecord

SHORT_ROUND, _LONG_ROUND, _BLIND_ROUND = 4, 8, 1024
_SHORT_ROUNDS_UNTIL = 32


def round_of(search: SearchRecord, position: int) -> range:
    """Return a trial's round. Both count from the search's start, or from its last widening."""
    is_steered = search.sampler in ("tpe", "gp")
    if search.early_stop and position < SHORT_ROUND:
        size = SHORT_ROUND // 2  # No trial of the first round can be stopped.
    elif position < _SHORT_ROUNDS_UNTIL and (
        search.early_stop or (is_steered and not search.starts_from)
    ):
        size = SHORT_ROUND
    elif search.sampler in ("qmc", "random", "grid") and not (search.prune or search.early_stop):
        size = _BLIND_ROUND
    else:
        size = _LONG_ROUND
    start = position // size * size
    return range(start, start + size)
