"""`study/cli/app.py` imports these names from here."""

from metatransfer.analysis.laws.predicting.forecast import prediction_frame
from metatransfer.laws import make_forecasts

__all__ = ["make_forecasts", "prediction_frame"]
