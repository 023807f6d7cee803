"""Node Relevance Determination: the smallest neural network that a table supports."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `nrd --help` and `read_table` do not wait for torch.
_HOMES = {
    "estimators.regressor": ["NRDRegressor"],
    "estimators.classifier": ["NRDClassifier"],
    "estimators.choosing": ["load"],
    "estimators.validation": ["compare_priors"],
    "estimators.forecasting": ["forecast"],
    "datasets": ["sunspots"],
    "tables.reading": ["read_table"],
    "tables.series": ["lagged"],
    "tables.errors": ["TableError", "TableWarning"],
    "results.model_file": ["ModelFileError"],
    "model.structure": ["Structure", "Node", "Weight"],
    "model.priors": ["Prior", "HyperPrior", "Single", "Grouped", "ARD", "NRD", "PerWeight"],
    "model.likelihood": ["Likelihood"],
    "model.noise": ["Gaussian", "Student"],
    "model.classes": ["Bernoulli", "Categorical"],
    "model.network": ["Network"],
    "inference.guide": ["Guide"],
    "inference.elbo": ["ClosedFormELBO"],
    "inference.optimiser": ["Newton"],
    "selection.search": ["select"],
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names}
__all__ = sorted([*_MODULES, "plots"])


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("nrd_pyro.plots")
    if name not in _MODULES:
        raise AttributeError(f"module 'nrd_pyro' has no attribute {name!r}")
    return getattr(import_module(f"nrd_pyro.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
