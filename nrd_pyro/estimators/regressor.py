"""The estimator for real targets."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import MultiOutputMixin, RegressorMixin

from nrd_pyro.core.arguments import tails
from nrd_pyro.estimators.experimenting import Experimenter
from nrd_pyro.likelihoods import Likelihood
from nrd_pyro.nrd.priors import Prior
from nrd_pyro.predict.measures import concordance
from nrd_pyro.predict.mixture import NumberMixture
from nrd_pyro.report.findings import noise_sd
from nrd_pyro.tables.row_facts import row_weights

Measure = Callable[[NumberMixture], Sequence[np.ndarray]]


class NRDRegressor(MultiOutputMixin, RegressorMixin, Experimenter):
    """The smallest network that a table supports, with a wide one for predictions.

    A parameter left at None takes the value that `search` calls for.

    Parameters
    ----------
    prior : "nrd", "ard", "grouped", "single", "per-weight", "horseshoe", or a `Prior`.
    hidden : The number of hidden nodes at the start.
    likelihood : "auto", "gaussian", "student", "varying", "student-varying", "counts",
        "proportion", "positive", "survival", or a `Likelihood`.
    exposure, trials : A column of X that counts are per, or that successes are out of.
    groups : A column of subjects or sites, whose rows are not independent.
    keep : Columns that stay in the model, and whose effects are not shrunk.
    monotonic_cst : 1 for an input that may only raise the prediction, -1 for one that may only
        lower it, or 0. It is a dict by name, or has an item for each column.
    weight_kind : Whether sample weights count "repeats" or are "survey" weights. By default they
        are repeats, but rows that repeat exactly, beyond chance, are copies and add no evidence.
    effort : "quick", "normal" or "thorough": how long to search and to sample.
    chains, draws, width : Override the effort's chains, draws in all, and first layer's nodes.
    search : "grow" prunes and regrows, "paper" is Lawrence's procedure, "none" keeps the start.
    posterior : "joint", "node" or "diagonal".
    skip : Whether inputs may also reach the output directly.
    prune : What may be removed: any of "inputs", "hidden" and "weights".
    restarts : The number of searches for the small network.
    warp : Whether skewed inputs and targets may go on a logarithmic scale.
    extrapolate : Follow the network past the training range, instead of holding inputs at its edge.
    categorical, drop : Columns, by name or place, to read as categories or to leave out.
    missing : Further codes for a missing value, such as -9999.
    max_time : Seconds after which the fit returns the best network so far.
    n_jobs : Workers. None uses every core where that pays.
    device : A torch device for the chains. The search stays on the CPU.
    progress : Whether to show a progress bar.
    random_state : The seed.

    Attributes
    ----------
    structure_, n_weights_ : The small network's inputs × hidden nodes × outputs, and its weights.
    elbo_, elbo_parts_ : A bound on the small network's log evidence, in nats, and its parts.
    estimate_ : The joint posterior's estimate of that evidence, which is no bound.
    path_ : The expected extra error of a small network at each size.
    nodes_ : Each node's precision and γ, before pruning and after.
    trials_, committee_ : The search's trials, and each restart's network.
    feature_importances_ : Each column's share of the inputs' importance.
    noise_, noise_sd_ : The name of the likelihood, and the typical size of the noise.
    discounted_rows_ : The places of the rows that were taken for outliers.
    n_features_in_, feature_names_in_ : The number of X's columns, and any names.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(400, 8, noise=1.0, random_state=0)
    >>> model = NRDRegressor(effort="quick", random_state=0).fit(X, y)
    >>> model.get_support(indices=True).tolist()
    [0, 1, 2, 3, 4]
    """

    def __init__(
        self,
        prior: str | Prior = "nrd",
        hidden: int = 8,
        *,
        likelihood: str | Likelihood | None = None,
        exposure: Any = None,
        trials: Any = None,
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
        self.exposure = exposure
        self.trials = trials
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None, censored: Any = None) -> Self:
        """Search for the small network, and sample the wide one.

        With `censored`, y holds times, and true means that the event had not yet come.
        scikit-survival's array of (event, time) serves as y too.
        """
        return self._fit_shown(X, y, sample_weight, censored)

    def _each(
        self, x: Any, measure: Measure, far: list[np.ndarray] | None = None
    ) -> list[np.ndarray]:
        """Some measures of the predictive distribution, each of rows, or of rows × targets."""
        frame = self._frame(x)
        predictor = self._fitted.predictor
        results = list[np.ndarray]()
        for rows, codes, given in self._chunks(frame):
            for places, mixture in predictor.mixtures(codes, given):
                assert isinstance(mixture, NumberMixture)
                parts = measure(mixture)
                results = results or [np.empty((len(frame), len(part))) for part in parts]
                for result, part in zip(results, parts, strict=True):
                    result[rows.start + places] = part.T
            if far is not None:
                far.append(self._far(codes, frame))
        return [result[:, 0] if result.shape[1] == 1 else result for result in results]

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean; with `return_std`, also the sd of a new observation."""
        if return_std:
            return tuple(self._each(X, lambda mixture: mixture.moments()))
        return self._each(X, lambda mixture: [mixture.mean()])[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None, censored: Any = None) -> float:
        """R², or for times to an event Harrell's concordance, which allows for censoring."""
        if not self._fitted.predictor.likelihood.wording.is_of_times:
            return float(super().score(X, y, sample_weight))
        sample = self._sample(X, y, censored)
        weights = row_weights(sample_weight, pd.RangeIndex(len(sample.weight)))[None]
        predicted = self.predict(X).reshape(sample.values.shape)
        pairs = zip(predicted.T, sample.values.T, strict=True)
        return float(np.mean([concordance(*pair, sample.given > 0, weights) for pair in pairs]))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper end of the central interval for a new observation."""
        levels = tails(coverage)
        lower, upper = self._each(X, lambda mixture: [mixture.quantile(level) for level in levels])
        return lower, upper

    def predict_quantiles(self, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> np.ndarray:
        """Rows × quantiles of a new observation, which never cross; × targets, if several."""
        levels = np.atleast_1d(np.asarray(quantiles, float))
        if levels.ndim > 1 or not len(levels) or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"quantiles must be numbers between 0 and 1, not {quantiles!r}")
        rising, places = np.unique(levels, return_inverse=True)
        each = self._each(X, lambda mixture: [mixture.quantile(level) for level in rising])
        # Each is solved for alone, so rounding could put two close ones out of order.
        return np.asarray(np.maximum.accumulate(np.stack(each, 1), 1)[:, places])

    def predict_survival(self, X: Any, times: Any) -> np.ndarray:
        """Rows × times: the chance that the target is later, or larger, than each."""
        times = self._times(times)
        if (
            self._fitted.predictor.targets.count > 1
            or times.ndim > 1
            or not np.isfinite(times).all()
        ):
            raise ValueError("predict_survival needs one target, and a list of finite times")

        def chances(mixture: NumberMixture) -> list[np.ndarray]:
            return [1 - mixture.cdf(np.full((len(mixture.given), 1), time)) for time in times]

        return np.column_stack(self._each(X, chances)).clip(0, 1)

    def predict_table(self, X: Any, coverage: float = 0.9) -> pd.DataFrame:
        """mean, sd, lower, upper, the sd's two parts, and in `far` the inputs that are unusual.

        With several targets, each of those names follows its target's: `fat_mean`.
        """
        frame = self._frame(X)
        levels = tails(coverage)
        names = self._fitted.predictor.targets.names

        def measures(mixture: NumberMixture) -> list[np.ndarray]:
            mean, sd = mixture.moments()
            function_sd = mixture.moments(with_noise=False)[1]
            noise = sd * np.sqrt((1 - (function_sd / sd) ** 2).clip(min=0))
            return [mean, sd, *map(mixture.quantile, levels), noise, function_sd]

        far: list[np.ndarray] = []
        columns = dict(
            zip(
                ("mean", "sd", "lower", "upper", "noise_sd", "function_sd"),
                self._each(frame, measures, far),
                strict=True,
            )
        )
        if len(names) > 1:
            columns = {
                f"{name}_{key}": value[:, at]
                for at, name in enumerate(names)
                for key, value in columns.items()
            }
        return pd.DataFrame(columns | {"far": np.concatenate(far)}, frame.index)

    @property
    def noise_(self) -> str:
        """The small network's likelihood, which the evidence chose unless it was given."""
        return self._fitted.best.model.likelihood.name

    @property
    def noise_sd_(self) -> Any:
        """The noise's scale at a typical training row, for each target in its own units."""
        scales = noise_sd(self._fitted)
        return float(scales[0]) if len(scales) == 1 else scales

    @property
    def discounted_rows_(self) -> np.ndarray:
        """The places of the training rows that Student noise all but ignored."""
        if not self._fitted.has_rows:
            raise AttributeError("The model file holds no rows, so it names no outliers")
        return np.array(self._fitted.discounted, int)
