"""The geometry that the options ask for, with its settings."""

from dataclasses import fields, replace

from dcm.geometry import Geometry
from dcm.options import Fitting
from dcm.results.fitted import make_geometry
from dcm.tables import Visits


def geometry_of(options: Fitting, visits: Visits) -> Geometry:
    if isinstance(options.geometry, Geometry):
        return options.geometry
    geometry = make_geometry({"name": options.geometry})
    given = {field.name: getattr(options, field.name, None) for field in fields(geometry)}
    return replace(geometry, **{name: x for name, x in given.items() if x is not None})
