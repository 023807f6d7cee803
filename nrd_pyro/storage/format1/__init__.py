"""Format 1, frozen: its data as format 2's, and the arithmetic with which it predicted."""
