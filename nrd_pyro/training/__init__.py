"""The whole fit, from rows in a user's units to a committee and what it says of each input."""
