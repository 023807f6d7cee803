"""The guide, its objectives, and the optimiser that `SVI` drives."""
