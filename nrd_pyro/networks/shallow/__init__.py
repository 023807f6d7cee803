"""The network for tables: hidden erf nodes, skip weights, and noise that may vary."""
