"""NRD on any torch module. A whole fit is in `recipe`."""
