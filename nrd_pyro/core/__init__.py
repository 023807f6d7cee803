"""Nodes, edges, priors, Gamma updates and scores. Nothing here knows a network."""
