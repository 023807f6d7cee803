"""The infinitely wide network, which joins a fit on few rows."""
