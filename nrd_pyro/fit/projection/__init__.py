"""The small network as a projection of the wide one, at any size."""
