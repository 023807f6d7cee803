"""Belief networks and Boltzmann machines. A whole fit is in `recipe`."""
