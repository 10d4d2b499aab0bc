"""From a cohort to the best model: starts, restarts, and the numbers of sources and subtypes."""
