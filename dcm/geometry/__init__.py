"""The shapes that trajectories can take."""

from dcm.geometry.learned import Learned
from dcm.geometry.product import Geometry, Linear, Logistic
from dcm.geometry.riemannian import Riemannian
from dcm.geometry.shaped import Shaped
from dcm.geometry.smoothed import Smoothed

__all__ = ["Geometry", "Learned", "Linear", "Logistic", "Riemannian", "Shaped", "Smoothed"]
