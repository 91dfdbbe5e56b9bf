"""Where a report's numbers come from."""

from collections.abc import Iterator, Mapping, Sequence

from metatransfer.analysis.cells.cells import CellResults, format_setting
from metatransfer.analysis.results.manifest import Range, SearchRecord

_MAX_LISTED = 20


def provenance(cells: Sequence[CellResults]) -> Iterator[tuple[str, str]]:
    """Labelled facts about the cells of one folder."""
    results = cells[0].results
    manifest = results.manifest
    scms = f"{manifest.replicates:,} fresh SCMs a cell"
    yield "study", f"{manifest.name}, seed {manifest.seed}, {scms}"
    distinct_values: dict[str, dict[str, None]] = {}
    for cell in cells:
        for name, value in cell.record.settings.items():
            distinct_values.setdefault(name, {})[format_setting(value)] = None
    settings = [(name, list(values)) for name, values in distinct_values.items()]
    varied = [f"{name}: {_listed(values)}" for name, values in settings if len(values) > 1]
    fixed = [f"{name} = {values[0]}" for name, values in settings if len(values) == 1]
    yield "varied", "; ".join(varied) or "nothing"
    yield "fixed", ", ".join(fixed)
    searches = dict.fromkeys(_search(cell.record.search) for cell in cells if cell.record.search)
    yield from (("search", text) for text in list(searches)[:_MAX_LISTED])
    code = {name: copy for cell in cells for name, copy in cell.record.code.items()}
    yield from (("own code", f"{name}, kept as inputs/{copy}") for name, copy in code.items())
    yield from (("software", _pairs(entry)) for entry in manifest.versions)
    yield from (("workers", _pairs(entry)) for entry in manifest.hardware)
    runs, trials = (table["seconds"].sum() for table in (results.runs, results.trials))
    yield "cost", f"{runs:,.1f} s of worker time for the runs, and {trials:,.1f} s for tuning"
    missing = [
        f"{cell.label() or 'all'} ({cell.finished} of {cell.planned_runs} runs)"
        for cell in cells
        if cell.finished < cell.planned_runs
    ]
    yield "unfinished cells", _listed(missing, "; ") or "none"


def _search(search: SearchRecord) -> str:
    space = [
        f"{name} from {span.low} to {span.high}{' (log)' if span.log else ''}"
        if isinstance(span, Range)
        else f"{name} among {_listed(list(map(format_setting, span.choices)))}"
        for name, span in search.space.items()
    ]
    return (
        f"{search.repeats} × {search.trials} trials on {search.replicates} tuning SCMs, for "
        f"{search.objective}: {'; '.join(space)}"
    )


def _pairs(entry: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {value}" for name, value in entry.items())


def _listed(texts: Sequence[str], separator: str = ", ") -> str:
    omitted = len(texts) - _MAX_LISTED
    return separator.join(texts[:_MAX_LISTED]) + (f" and {omitted:,} more" if omitted > 0 else "")
