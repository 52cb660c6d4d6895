"""Source-side work: the SWAG posterior, EATA's Fisher and EcoTTA's warm-up."""

from lttta.fitting.command import fit
from lttta.fitting.settings import FitSettings

__all__ = ["FitSettings", "fit"]
