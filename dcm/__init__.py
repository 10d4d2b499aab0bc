"""Disease course mapping: trajectories, subtypes and forecasts from patients' visits."""

from dcm.errors import InputError

__version__ = "0.1.0"
__all__ = ["InputError"]
