"""A finished fit: one mixture of components, which answers every question."""
