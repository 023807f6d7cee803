"""Why one row gets its prediction: Shapley values, with bounds from the posterior."""
