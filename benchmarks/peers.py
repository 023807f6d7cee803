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
from sklearn.linear_model import ARDRegression, BayesianRidge, LassoCV, LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, scale

from nrd_pyro.tables.scaling import Scale


class Prediction(NamedTuple):
    """For classes, `mean` is their probabilities in sorted order. `size` counts numbers."""

    mean: np.ndarray
    density: np.ndarray | None = None
    covered: np.ndarray | None = None
    size: int | None = None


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


def catboost(x: pd.DataFrame, y: Any, new: pd.DataFrame, classes: bool, **more: Any) -> Prediction:
    from catboost import CatBoostClassifier, CatBoostRegressor

    (x, words), new = _with_words(x), _with_words(new)[0]
    kind = CatBoostClassifier if classes else CatBoostRegressor
    model = kind(
        verbose=0, thread_count=1, allow_writing_files=False, **more, cat_features=words
    ).fit(x, y)
    return Prediction(model.predict_proba(new) if classes else model.predict(new))


def explainable_boosting(x: pd.DataFrame, y: Any, new: pd.DataFrame, classes: bool) -> Prediction:
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    kind = ExplainableBoostingClassifier if classes else ExplainableBoostingRegressor
    model, new = kind(n_jobs=1, random_state=0).fit(_with_words(x)[0], y), _with_words(new)[0]
    size = sum(np.count_nonzero(scores) for scores in model.term_scores_)
    return Prediction(model.predict_proba(new) if classes else model.predict(new), size=size)


def lasso(x: pd.DataFrame, y: Any, new: pd.DataFrame, classes: bool) -> Prediction:
    """The penalty is cross-validated."""
    sparse = {"penalty": "l1", "solver": "saga", "scoring": "neg_log_loss", "tol": 1e-3}
    last = LogisticRegressionCV(**sparse, cv=3, random_state=0) if classes else LassoCV()
    model = make_pipeline(_numbers(), last).fit(x, y)
    size = np.count_nonzero(last.coef_) + np.size(last.intercept_)
    return Prediction(model.predict_proba(new) if classes else model.predict(new), size=size)


def _held_columns(x: pd.DataFrame, new: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """As numbers. New rows are held within the training range, much as ours are."""
    encoder = _numbers().fit(x)
    columns = encoder.transform(x)
    return columns, encoder.transform(new).clip(columns.min(0), columns.max(0))


def additive(x: pd.DataFrame, y: Any, new: pd.DataFrame, classes: bool) -> Prediction:
    """A spline for each number, smoothed by grid search. Each class is set against the rest."""
    import pygam

    columns, new_columns = _held_columns(x, new)
    terms = pygam.terms.TermList(
        *(
            pygam.s(at, n_splines=8) if len(np.unique(column)) > 8 else pygam.l(at)
            for at, column in enumerate(columns.T)
        )
    )

    def searched(kind: Any, target: Any) -> Any:
        return kind(terms).gridsearch(columns, target, lam=np.logspace(-1, 3, 5), progress=False)

    if not classes:
        model = searched(pygam.LinearGAM, y)
        return Prediction(model.predict(new_columns), size=len(model.coef_))
    labels = np.unique(y)
    models = [searched(pygam.LogisticGAM, y == label) for label in labels[len(labels) == 2 :]]
    chances = np.column_stack([model.predict_proba(new_columns) for model in models])
    chances = np.nan_to_num(chances, nan=1).clip(1e-4, 1 - 1e-4)
    if len(labels) == 2:
        chances = np.column_stack([1 - chances, chances])
    size = sum(len(model.coef_) for model in models)
    return Prediction(chances / chances.sum(1, keepdims=True), size=size)


def operon(x: pd.DataFrame, y: Any, new: pd.DataFrame, classes: bool) -> Prediction:
    """Symbolic regression, at its defaults. Its predictions are held within the target's range."""
    from pyoperon.sklearn import SymbolicRegressor

    columns, new_columns = _held_columns(x, new)
    model = SymbolicRegressor(n_threads=1, random_state=0).fit(columns, np.asarray(y, float))
    predicted = np.nan_to_num(model.predict(new_columns), nan=np.mean(y)).clip(min(y), max(y))
    return Prediction(predicted, size=sum(node.IsLeaf for node in model.model_.Nodes))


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
