"""The objective in closed form, and the sweep that improves it in each step of SVI."""
