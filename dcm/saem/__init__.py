"""Estimation by MCMC-SAEM."""
