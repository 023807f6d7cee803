"""From a fitted network to means, intervals, densities and flags."""
