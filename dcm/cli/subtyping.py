"""The commands that compare models and test subtypes."""
