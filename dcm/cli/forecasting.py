"""The commands that test and present a model."""
