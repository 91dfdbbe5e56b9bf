"""These functions live in `cells/tuning.py`."""

from metatransfer.analysis.cells.tuning import importances, time_measures, trade_off, tuning_gap

__all__ = ["importances", "time_measures", "trade_off", "tuning_gap"]
