"""A fitted model for people: effects, words, formulas, pictures and ArviZ data."""
