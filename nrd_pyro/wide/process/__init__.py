"""The Gaussian process, which joins a fit on few rows."""
