"""Where a report's numbers come from: the settings, the code and the cost."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from metatransfer.analysis.cells.caveats import first_few
from metatransfer.analysis.cells.cells import CellResults, format_setting
from metatransfer.analysis.report.findings.phrases import Finding
from metatransfer.analysis.results.manifest import INPUTS, SUPERSEDED, CodeRecord
from metatransfer.analysis.results.migrations import UPGRADE_STEPS
from metatransfer.analysis.results.search_records import Range, SearchRecord
from metatransfer.names import list_in_words

_MAX_LISTED = 20
_OUR_CODE = ("metatransfer", "sources")
"""These keys of an entry of `Manifest.versions` tell our own code apart."""
_join = partial(list_in_words, limit=_MAX_LISTED, last=", ")


def code_warnings(cells_by_study: Sequence[Sequence[CellResults]]) -> Iterator[Finding]:
    """Warn of each folder that several versions have computed, and of cells whose code is gone."""
    for cells in cells_by_study:
        releases = dict.fromkeys(map(_release, cells[0].results.manifest.versions))
        if len(releases) > 1:
            yield Finding(
                f"{len(releases)} versions of metatransfer computed "
                f"{cells[0].study or 'these results'}: {list_in_words(releases, 4)}.",
                "Each cell still holds one revision of its components.",
            )
    cells = [cell for study_cells in cells_by_study for cell in study_cells]
    for word, step in UPGRADE_STEPS.items():
        if labels := [cell.label() or "all" for cell in cells if cell.record.removed == word]:
            # Backticks keep the page from writing the names that a user must type as prose.
            step = re.sub(r"`[^`]*`|\w+_\w*", lambda name: f"`{name[0].strip('`')}`", step)
            yield Finding(
                f"The code that computed {len(labels):,} of {len(cells):,} cells has been removed, "
                "so their runs cannot be repeated.",
                f"They are: {first_few(labels)}. {step}",
            )


def provenance(cells: Sequence[CellResults]) -> Iterator[tuple[str, str]]:
    """Yield labelled facts about the cells of one folder."""
    results = cells[0].results
    manifest = results.manifest
    scms = f"{manifest.replicates:,} fresh SCMs a cell"
    yield "study", f"{manifest.name}, seed {manifest.seed}, {scms}"
    distinct_values: dict[str, dict[str, None]] = {}
    for cell in cells:
        for name, value in cell.record.settings.items():
            distinct_values.setdefault(name, {})[format_setting(value)] = None
    settings = [(name, list(values)) for name, values in distinct_values.items()]
    varied = [f"{name}: {_join(values)}" for name, values in settings if len(values) > 1]
    fixed = [f"{name} = {values[0]}" for name, values in settings if len(values) == 1]
    yield "varied", "; ".join(varied) or "nothing"
    yield "fixed", ", ".join(fixed)
    searches = dict.fromkeys(_search(cell.record.search) for cell in cells if cell.record.search)
    yield from (("search", text) for text in list(searches)[:_MAX_LISTED])
    code = {name: each for cell in cells for name, each in cell.record.code.items()}
    code |= {each.reference: each.identity for cell in cells for each in cell.record.measures}
    yield from (("own code", _own_code(name, manifest.code[each])) for name, each in code.items())
    kept = Counter((edit.time, edit.edit) for cell in cells for edit in cell.record.kept)
    for (time, edit), count in kept.items():
        yield "declared harmless", f"{edit}, for {count:,} of the cells, at {time}"
    for entry in manifest.versions:
        others = {name: value for name, value in entry.items() if name not in _OUR_CODE}
        yield "software", f"metatransfer {_release(entry)}, {_pairs(others)}"
    if count := len(manifest.superseded):
        where = f"Their rows are in {SUPERSEDED}/, and are not used here."
        yield "superseded", f"Cells that were changed or dropped: {count:,}. {where}"
    yield from (("workers", _pairs(entry)) for entry in manifest.hardware)
    runs, trials = (table["seconds"].sum() for table in (results.runs, results.trials))
    yield "cost", f"{runs:,.1f} s of worker time for the runs, and {trials:,.1f} s for tuning"
    missing = [
        f"{cell.label() or 'all'} ({cell.finished} of {cell.planned_runs} runs)"
        for cell in cells
        if cell.finished < cell.planned_runs
    ]
    yield "unfinished cells", _join(missing, separator="; ", last="; ") or "none"


def _own_code(reference: str, code: CodeRecord) -> str:
    copies = (f"{name} as {INPUTS}/{copy}" for name, copy in code.files.items())
    return f"{reference}, which keeps {_join(copies)}"


def _search(search: SearchRecord) -> str:
    space = [
        f"{name} from {span.low} to {span.high}{' (log)' if span.log else ''}"
        if isinstance(span, Range)
        else f"{name} among {_join(map(format_setting, span.choices))}"
        for name, span in search.space.items()
    ]
    for index, name in enumerate(search.space):
        for key, values in search.conditions.get(name, {}).items():
            space[index] += f", when {key} is {' or '.join(map(format_setting, values))}"
    return (
        f"{search.repeats} × {search.trials} trials on {search.replicates} tuning SCMs, for "
        f"{search.objective}: {'; '.join(space)}"
    )


def _release(entry: Mapping[str, str]) -> str:
    """Write our version, with the fingerprint of its sources unless an old folder lacks that."""
    version, sources = map(entry.get, _OUR_CODE)
    return f"{version} (sources {sources})" if sources else str(version)


def _pairs(entry: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {value}" for name, value in entry.items())
