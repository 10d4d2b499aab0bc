"""The shapes that trajectories can take."""

from dcm.geometry.product import Geometry, Linear, Logistic, Shaped

__all__ = ["Geometry", "Linear", "Logistic", "Shaped"]
