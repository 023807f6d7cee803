"""The order of a whole fit. Start at `recipe`."""
