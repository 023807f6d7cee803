"""What comes out: predictions, summaries, ArviZ data, plots, reports and model files."""
