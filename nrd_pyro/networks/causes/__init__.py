"""Sigmoid belief networks and Boltzmann machines, for tables of yes and no."""
