"""The estimator for classes."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.exceptions import DataConversionWarning

from nrd_pyro.estimators.exporting import Exporter
from nrd_pyro.likelihoods import Likelihood
from nrd_pyro.nrd.priors import Prior
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.errors import TableError
from nrd_pyro.tables.frames import target_frame
from nrd_pyro.tables.row_facts import row_weights
from nrd_pyro.tables.schema import label


class NRDClassifier(ClassifierMixin, Exporter):
    """For classes. It has `NRDRegressor`'s parameters but `exposure` and `trials`.

    `likelihood` is "classes" or "ordinal". By default, an ordered pandas Categorical is ordinal.
    `class_weight` is "balanced", or a dict of each class's weight. The probabilities, effects and
    scores are then those of a population in which the classes are so weighted.

    Attributes
    ----------
    classes_ : The labels, in the order of `predict_proba`'s columns.
    structure_, n_weights_, elbo_, path_, nodes_, feature_importances_ : As in `NRDRegressor`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> NRDClassifier(effort="quick", random_state=0).fit(X, y).predict(X[[0, 50, 100]]).tolist()
    [0, 1, 2]
    """

    _classifies = True

    def __init__(
        self,
        prior: str | Prior = "nrd",
        hidden: int = 8,
        *,
        likelihood: str | Likelihood | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        groups: Any = None,
        keep: Any = None,
        monotonic_cst: Any = None,
        weight_kind: str | None = None,
        effort: str = "normal",
        chains: int | None = None,
        draws: int | None = None,
        width: int | None = None,
        search: str = "grow",
        posterior: str | None = None,
        skip: bool | None = None,
        prune: Collection[str] = ("inputs", "hidden"),
        restarts: int | None = None,
        warp: bool | None = None,
        extrapolate: bool = False,
        categorical: Any = None,
        drop: Any = None,
        missing: Any = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        progress: bool = False,
        random_state: Any = None,
    ) -> None:
        self.prior = prior
        self.hidden = hidden
        self.likelihood = likelihood
        self.class_weight = class_weight
        self.groups = groups
        self.keep = keep
        self.monotonic_cst = monotonic_cst
        self.weight_kind = weight_kind
        self.effort = effort
        self.chains = chains
        self.draws = draws
        self.width = width
        self.search = search
        self.posterior = posterior
        self.skip = skip
        self.prune = prune
        self.restarts = restarts
        self.warp = warp
        self.extrapolate = extrapolate
        self.categorical = categorical
        self.drop = drop
        self.missing = missing
        self.max_time = max_time
        self.n_jobs = n_jobs
        self.device = device
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Search for the small network, and sample the wide one."""
        return self._fit_shown(X, y, sample_weight, None)

    def _fit(self, x: Any, y: Any, weight: Any, censored: Any, watch: Watch) -> Self:
        shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
        if len(shape) == 2:
            if shape[1] != 1:
                raise TableError(f"A classifier takes one target, but y has {shape[1]} columns")
            if not hasattr(y, "columns"):
                message = "A column-vector y was passed when a 1d array was expected."
                warnings.warn(message, DataConversionWarning, stacklevel=3)
        return super()._fit(x, y, weight, censored, watch)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Rows × `classes_`, averaged over the posterior."""
        mixture = self._fitted.predictor.mixture
        chunks = self._chunks(self._frame(X))
        return np.concatenate([mixture(codes).mean().T for _, codes, _ in chunks])

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[likeliest])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows whose likeliest class is right."""
        predicted = pd.Series(self.predict(X), dtype=object)
        truth = target_frame(y, predicted.index).iloc[:, 0].astype(object)
        is_right = predicted.map(label) == truth.map(label)
        return float(np.average(is_right, weights=row_weights(sample_weight, predicted.index)))

    def predict_table(self, X: Any) -> pd.DataFrame:
        """The likeliest class, each class's probability, and inputs unlike any in training."""
        frame = self._frame(X)
        mixture = self._fitted.predictor.mixture
        each = [(mixture(c).mean().T, self._far(c, frame)) for _, c, _ in self._chunks(frame)]
        chances, far = map(np.concatenate, zip(*each, strict=True))
        columns = {
            f"p_{name}": column for name, column in zip(self.classes_, chances.T, strict=True)
        }
        return pd.DataFrame(
            {"class": self.classes_[chances.argmax(1)], **columns, "far": far}, frame.index
        )
