"""The small network that a budget allows, as a fit of its own."""

from dataclasses import replace

from nrd_pyro.tabular.prediction.fitted import Budget, Fitted


def smaller(fitted: Fitted, budget: Budget) -> Fitted:
    """The fit, with its small network as the one that predicts."""
    codes = (fitted.stand_ins or fitted.sample).codes
    predictor = fitted.small.calibrated(codes) if len(codes) else fitted.small
    return replace(fitted, predictor=predictor, committee=fitted.committee[:1], budget=budget)
