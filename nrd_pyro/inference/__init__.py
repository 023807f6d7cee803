"""What Pyro drives: the closed-form ELBO, the optimiser and the MCMC kernel."""
