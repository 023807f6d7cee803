"""How it is fitted: guides, the ELBO and the optimiser."""
