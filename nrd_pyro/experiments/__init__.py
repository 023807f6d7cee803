"""Choosing runs: what to try next, the best setting, and which inputs drive the result."""
