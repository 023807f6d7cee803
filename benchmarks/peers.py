"""The methods that users would otherwise pick. Each gets the target's scale that our fit chose."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.impute import SimpleImputer
from sklearn.linear_model import ARDRegression, BayesianRidge, LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, scale

from nrd_pyro.tables.scaling import Scale


class Prediction(NamedTuple):
    """For classes, `mean` is their probabilities in sorted order."""

    mean: np.ndarray
    density: np.ndarray | None = None
    covered: np.ndarray | None = None


def _numbers() -> Any:
    return make_column_transformer(
        (
            make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            make_column_selector(dtype_exclude="number"),
        ),
    )


def _with_words(x: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    words = list(x.select_dtypes(exclude="number"))
    return x.assign(
        **{name: x[name].fillna("missing").astype(str).astype(object) for name in words}
    ), words


def catboost(x: pd.DataFrame, y: Any, new: pd.DataFrame, classes: bool) -> Prediction:
    from catboost import CatBoostClassifier, CatBoostRegressor

    (x, words), new = _with_words(x), _with_words(new)[0]
    kind = CatBoostClassifier if classes else CatBoostRegressor
    model = kind(verbose=0, thread_count=1, allow_writing_files=False, cat_features=words).fit(x, y)
    return Prediction(model.predict_proba(new) if classes else model.predict(new))


def explainable_boosting(x: pd.DataFrame, y: Any, new: pd.DataFrame, classes: bool) -> Prediction:
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    kind = ExplainableBoostingClassifier if classes else ExplainableBoostingRegressor
    model, new = kind(n_jobs=1, random_state=0).fit(_with_words(x)[0], y), _with_words(new)[0]
    return Prediction(model.predict_proba(new) if classes else model.predict(new))


def realmlp(x: pd.DataFrame, y: Any, new: pd.DataFrame, classes: bool) -> Prediction:
    """With its tuned defaults. For classes it stops on log loss, which is what is scored."""
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    medians = x.median(numeric_only=True)
    x, words = _with_words(x.fillna(medians))
    new = _with_words(new.fillna(medians))[0]
    common = {"device": "cpu", "n_threads": 1, "random_state": 0, "verbosity": 0}
    if classes:
        model = RealMLP_TD_Classifier(val_metric_name="cross_entropy", use_ls=False, **common)
    else:
        model = RealMLP_TD_Regressor(**common)
    model.fit(x, np.asarray(y), cat_col_names=words)
    return Prediction(model.predict_proba(new) if classes else model.predict(new))


def logistic(x: pd.DataFrame, y: Any, new: pd.DataFrame) -> Prediction:
    model = make_pipeline(_numbers(), LogisticRegressionCV(scoring="neg_log_loss", max_iter=500))
    return Prediction(model.fit(x, y).predict_proba(new))


def _gaussian(
    make: Callable[[int], Any],
    x: pd.DataFrame,
    y: Any,
    new: pd.DataFrame,
    truth: Any,
    our_scale: Scale,
) -> Prediction:
    encoder = _numbers().fit(x)
    columns, truth = encoder.transform(x), np.asarray(truth, float)
    model = make(columns.shape[1]).fit(columns, our_scale.forward(np.asarray(y, float)))
    centre, sd = model.predict(encoder.transform(new), return_std=True)
    points, weights = np.polynomial.hermite_e.hermegauss(9)
    centre = centre.clip(*our_scale.limits())
    mean = weights @ our_scale.inverse(centre + np.multiply.outer(points, sd)) / weights.sum()
    z = (our_scale.forward(truth) - centre) / sd
    return Prediction(
        mean, norm.logpdf(z) - np.log(sd) + our_scale.log_slope(truth), np.abs(z) < norm.ppf(0.95)
    )


def linear(*data: Any) -> Prediction:
    return _gaussian(lambda columns: BayesianRidge(), *data)


def gaussian_process(*data: Any) -> Prediction:
    """Matérn 5/2, with a length scale for each column, and one start of the optimiser."""

    def make(columns: int) -> GaussianProcessRegressor:
        return GaussianProcessRegressor(
            ConstantKernel() * Matern(np.full(columns, columns**0.5), nu=2.5) + WhiteKernel(0.1)
        )

    return _gaussian(make, *data)


def ard_support(x: np.ndarray, y: np.ndarray) -> Any:
    """Inputs whose coefficient is over two posterior standard deviations from zero."""
    with warnings.catch_warnings(action="ignore"):
        model = ARDRegression().fit(scale(x), scale(y))
    spread = np.full(x.shape[1], np.inf)
    spread[model.lambda_ < model.threshold_lambda] = np.sqrt(np.diag(model.sigma_))
    return np.abs(model.coef_) > 2 * spread
