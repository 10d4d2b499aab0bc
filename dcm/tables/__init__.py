"""Users' tables in, checked arrays out; and our tables back out as CSV."""

from dcm.tables.cells import LIMITS
from dcm.tables.output import describe, digest, to_csv, to_frame
from dcm.tables.scales import named_outcomes
from dcm.tables.schema import Event, Feature, Schema, Term, Times, Visits, with_interactions
from dcm.tables.sources import Data
from dcm.tables.subjects import FEWEST_ALIKE, FEWEST_SUBJECTS
from dcm.tables.visits import read_new_visits, read_times, read_visits, times_for_all

__all__ = [
    "FEWEST_ALIKE",
    "FEWEST_SUBJECTS",
    "LIMITS",
    "Data",
    "Event",
    "Feature",
    "Schema",
    "Term",
    "Times",
    "Visits",
    "describe",
    "digest",
    "named_outcomes",
    "read_new_visits",
    "read_times",
    "read_visits",
    "times_for_all",
    "to_csv",
    "to_frame",
    "with_interactions",
]
