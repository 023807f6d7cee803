"""Draws and predictive distributions, for any network."""
