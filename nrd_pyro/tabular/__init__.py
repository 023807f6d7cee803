"""The network for tables. A whole fit is in `recipe`."""
