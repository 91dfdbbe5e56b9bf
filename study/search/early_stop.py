"""Under `search.early_stop`, trials are judged by the curves that their runs report."""

from collections.abc import Sequence

from metatransfer.analysis.results.search_records import EarlyStop
from metatransfer.schema import Measure
from metatransfer.study.config.resolve import ResolvedSettings
from metatransfer.study.config.spec import SearchSpec


def early_stop_record(
    spec: SearchSpec, objective: Measure, corners: Sequence[ResolvedSettings]
) -> EarlyStop | None:
    if not spec.early_stop:
        return None
    return EarlyStop(**{"measure": objective.name} | spec.early_stop.model_dump(exclude_none=True))
