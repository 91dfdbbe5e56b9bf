"""`study/cli/app.py` imports these names from here."""

from metatransfer.analysis.laws.fitting.export import laws_frame
from metatransfer.laws import fit_laws

__all__ = ["fit_laws", "laws_frame"]
