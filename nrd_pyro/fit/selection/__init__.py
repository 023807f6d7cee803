"""The search for the small network, and the choice of scales and likelihood."""
