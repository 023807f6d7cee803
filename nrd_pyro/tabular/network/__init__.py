"""The structure, its priors and the Pyro model."""
