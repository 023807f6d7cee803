"""The right estimator for a target, or for a model file."""

import os
from typing import Any

import pandas as pd
from pandas.api import types

from nrd_pyro.estimators.causes import BeliefNetwork, BoltzmannMachine
from nrd_pyro.estimators.classifier import NRDClassifier
from nrd_pyro.estimators.exporting import OWN
from nrd_pyro.estimators.regressor import NRDRegressor
from nrd_pyro.fit.intake import Intake
from nrd_pyro.fit.settings import Settings
from nrd_pyro.likelihoods import Likelihood
from nrd_pyro.storage import model_file
from nrd_pyro.storage.causes import causes_from
from nrd_pyro.storage.classes import classes_from
from nrd_pyro.storage.tables import fitted_from
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.columns import first_stray
from nrd_pyro.tables.errors import as_list
from nrd_pyro.tables.frames import as_frame, target_frame
from nrd_pyro.tables.schema import typed

Model = NRDRegressor | NRDClassifier


def holds_classes(targets: pd.DataFrame, missing: Any = None) -> bool:
    """Whether there is one target, of text or truth values, and not numbers with a stray word."""
    if targets.shape[1] != 1:
        return False
    given = targets.iloc[:, 0]
    column = typed(given, Codes(as_list(missing)))[0]
    is_text = column.dtype == object or isinstance(column.dtype, pd.StringDtype)
    declared = isinstance(given.dtype, pd.CategoricalDtype) or types.infer_dtype(given) == "boolean"
    return bool(
        declared or types.is_bool_dtype(column) or (is_text and first_stray(column) is None)
    )


def estimator_for(classify: bool, **parameters: Any) -> Model:
    if not classify:
        if parameters.pop("class_weight", None) is not None:
            raise ValueError("class_weight needs a target of classes")
        return NRDRegressor(**parameters)
    for name in ("exposure", "trials"):
        if parameters.pop(name, None) is not None:
            raise ValueError(f"A target of classes has no {name} to choose")
    return NRDClassifier(**parameters)


def taken_in(
    x: Any, y: Any, classify: bool | None, given: dict[str, Any]
) -> tuple[Intake, dict[str, Any]]:
    """A table's rows for cross-validation, and all the estimator's parameters with one seed.

    `given` may hold `sample_weight` and `censored` beside the parameters.
    """
    frame = as_frame(x)
    targets = target_frame(y, frame.index)
    given = dict(given)
    weight = given.pop("sample_weight", None)
    censored = given.pop("censored", None)
    if classify is None:
        is_named = given.get("likelihood") in ("classes", "ordinal")
        classify = is_named or holds_classes(targets, given.get("missing"))
    parameters = estimator_for(classify, **given).get_params()
    parameters["random_state"] = Settings.of(parameters).seed % 2**32
    return Intake.of(frame, targets, weight, censored, classify, parameters), parameters


def load(path: str | os.PathLike[str], likelihood: Likelihood | None = None) -> Any:
    """Open a file that `model.save` or `nrd fit --out` wrote. This runs no code from it.

    A model with a likelihood of your own needs that `likelihood` again.
    """
    data = model_file.read(path)
    with model_file.blaming(path):
        if data["kind"] != "table":
            kind = {"belief": BeliefNetwork, "boltzmann": BoltzmannMachine}[data["kind"]]
            network = causes_from(data["fitted"], kind._network)
            given = data["estimator"]["parameters"]
            causes = kind(**given | {"prior": given["prior"] or network.model.prior})
            return causes._adopt(network, data["estimator"]["named"])
        fitted = fitted_from(data["fitted"], likelihood)
        saved = data["estimator"]
        given = saved["parameters"]
        classes = saved["classes"]
        given_likelihood = {
            "prior": given["prior"] or fitted.best.model.prior,
            "prune": tuple(as_list(given["prune"])),
        }
        for name in ("class_weight", "monotonic_cst"):
            # A dict was saved as its pairs.
            if isinstance(given.get(name), list) and all(
                isinstance(item, list) for item in given[name]
            ):
                given[name] = dict(given[name])
        if given.get("likelihood") == OWN:
            given_likelihood["likelihood"] = fitted.best.model.likelihood
        model = estimator_for(classes is not None, **given | given_likelihood)
        labels = classes and classes_from(classes)
        model._adopt(fitted, saved["named"], labels)._lagging = saved["lagging"]
    return model
