"""What is believed: structures, priors, activation moments, likelihoods, the Pyro model."""
