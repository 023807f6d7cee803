"""The MCMC kernels, and the compiled passes that they run."""
