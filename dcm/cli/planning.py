"""The commands for standard errors and trials."""
