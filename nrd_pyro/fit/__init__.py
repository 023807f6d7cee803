"""From a table to a finished fit. Start at `recipe.py`."""
