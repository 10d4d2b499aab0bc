"""Run the core over a whole cohort, batch by batch: posteriors, information and curves."""
