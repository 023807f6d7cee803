"""The smaller and larger networks that a search tries."""
