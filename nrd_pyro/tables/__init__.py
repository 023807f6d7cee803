"""A user's data to arrays: reading, encoding and lags. It needs no torch."""
