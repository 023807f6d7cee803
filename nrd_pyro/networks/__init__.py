"""The kinds of network, each a Pyro model with its guide and its kernels."""
