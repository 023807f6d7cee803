"""The estimators for tables of yes and no."""

import os
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, DensityMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from nrd_pyro.causes.answers import Answers
from nrd_pyro.causes.belief import Belief
from nrd_pyro.causes.boltzmann import Boltzmann
from nrd_pyro.causes.fitted import Causes
from nrd_pyro.causes.model import CausesNetwork
from nrd_pyro.causes.recipe import MOST_HIDDEN, fit_causes
from nrd_pyro.core.arguments import one_of, seconds, seed_of, whole
from nrd_pyro.core.isolation import isolated
from nrd_pyro.estimators.base import by_name
from nrd_pyro.estimators.exporting import saved_parameters
from nrd_pyro.nrd.priors import Prior, as_prior
from nrd_pyro.progress import progress_bar
from nrd_pyro.report import causes, text
from nrd_pyro.search.trials import Move
from nrd_pyro.search.watch import Watch
from nrd_pyro.storage import model_file, outputs
from nrd_pyro.storage.causes import causes_data
from nrd_pyro.storage.outputs import write_atomically
from nrd_pyro.tables.errors import TableWarning, as_list
from nrd_pyro.tables.frames import as_frame, has_names
from nrd_pyro.tables.items import Items
from nrd_pyro.tables.repeats import repeated_answers_notice

# Distinct rows at a time, which with 4,096 states is 130 MB.
_ROWS = 4000


class CausesEstimator(TransformerMixin, DensityMixin, BaseEstimator):
    """Finds how many hidden causes lie behind items of yes and no, and which items each reaches.

    Parameters
    ----------
    prior : "nrd", "horseshoe", "grouped", "single", "per-weight", or a `Prior`.
    hidden : The most causes allowed, from 0 to 12. The search chooses how many of them to use.
    links : Whether items may also be joined directly. Links are pruned too.
    restarts : The number of searches. By default up to three, as the table's size allows.
    missing : Further codes for a missing answer. Missing cells are summed out.
    max_time : Seconds after which the fit returns the best network so far.
    progress : Whether to show a progress bar.
    random_state : The seed.
    """

    _network: ClassVar[type[CausesNetwork]]
    _result: Causes

    def __init__(
        self,
        prior: str | Prior = "nrd",
        hidden: int = MOST_HIDDEN,
        *,
        links: bool = False,
        restarts: int | None = None,
        missing: Any = None,
        max_time: float | None = None,
        progress: bool = False,
        random_state: Any = None,
    ) -> None:
        self.prior = prior
        self.hidden = hidden
        self.links = links
        self.restarts = restarts
        self.missing = missing
        self.max_time = max_time
        self.progress = progress
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_result" in vars(self)

    @property
    def _fitted(self) -> Causes:
        check_is_fitted(self)
        return self._result

    def fit(self, X: Any, y: Any = None) -> Self:
        """Each column holds 0 and 1, truth values or two labels, of which the later one is yes."""
        with progress_bar(bool(self.progress)) as listener:
            return self._fit(X, Watch(listener=listener))

    def _fit(self, x: Any, watch: Watch) -> Self:
        settings = (
            as_prior(self.prior),
            whole("hidden", self.hidden, 0, MOST_HIDDEN),
            bool(one_of("links", self.links, (True, False), False)),
            None if self.restarts is None else whole("restarts", self.restarts, 1, 1000),
            replace(watch, deadline=time.time() + seconds(self.max_time)),
            seed_of(self.random_state),
        )
        items = Items.of(frame := as_frame(x), as_list(self.missing))
        codes = items.codes(frame)
        if uncertainty := repeated_answers_notice(codes):
            warnings.warn(uncertainty, TableWarning, stacklevel=3)
        with isolated():
            causes = fit_causes(self._network, items, codes, *settings)
        notes = (*causes.notes, uncertainty) if uncertainty else causes.notes
        return self._adopt(replace(causes, notes=notes), has_names(x))

    def _adopt(self, fitted: Causes, named: bool) -> Self:
        self._result = fitted
        self.n_features_in_ = len(fitted.items.names)
        self.__dict__.pop("feature_names_in_", None)
        if named:
            self.feature_names_in_ = np.array(fitted.items.names, object)
        return self

    def _codes(self, x: Any) -> np.ndarray:
        return self._fitted.items.codes(by_name(self, x, self._fitted.items.names))

    def _each(self, x: Any, measure: Callable[[Answers], Tensor]) -> np.ndarray:
        codes = self._codes(x)
        if not len(codes):
            raise ValueError("X has no rows")
        merged = (
            Answers.of(codes[at : at + _ROWS], self._fitted.model.centre)
            for at in range(0, len(codes), _ROWS)
        )
        return np.concatenate([measure(answers).numpy()[which] for answers, which in merged])

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log likelihood at the posterior mean. `is_exact(X)` says if it is exact."""
        return self._each(X, partial(self._fitted.model.log_prob, self._fitted.matrices))

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def is_exact(self, X: Any) -> bool:
        """Whether these rows' scores come by enumeration. If not, they are sampled estimates."""
        return self._fitted.model.is_exact(Answers.of(self._codes(X))[0])

    def transform(self, X: Any) -> np.ndarray:
        """Rows × causes: the probability that each is on."""
        fitted = self._fitted
        return self._each(
            X, lambda answers: fitted.model.inferred(fitted.matrices, answers).causes
        ).clip(0, 1)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array(self._fitted.names, object)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Rows × items: for a missing cell, the probability of a yes; for any other, its 0 or 1."""
        fitted = self._fitted
        return self._each(
            X, lambda answers: fitted.model.inferred(fitted.matrices, answers).items
        ).clip(0, 1)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> pd.DataFrame:
        """New rows, in the table's own labels."""
        fitted = self._fitted
        rng = np.random.default_rng(seed_of(random_state))
        return fitted.items.frame(
            fitted.model.sample(
                fitted.matrices, whole("n_samples", n_samples, 1, 10**7), rng
            ).numpy()
        )

    def loadings(self, coverage: float = 0.95) -> pd.DataFrame:
        """How much each cause, from off to on, raises the log odds of a yes in each item."""
        return causes.loadings(self._fitted, coverage)

    def edges(self, coverage: float = 0.95) -> pd.DataFrame:
        """The direct links, strongest first, in log odds."""
        return causes.edges(self._fitted, coverage)

    @property
    def hidden_nodes_(self) -> int:
        return len(self._fitted.shares)

    @property
    def unreached_(self) -> list[str]:
        """The items that no cause reaches."""
        return causes.unreached(self._fitted)

    @property
    def estimate_(self) -> float:
        """The ELBO to second order in the weights, in nats. It is no bound."""
        return self._fitted.score.total

    @property
    def trials_(self) -> pd.DataFrame:
        return pd.DataFrame(list(self._fitted.moves), columns=Move._fields)

    def summary(self) -> str:
        return text.as_text(causes.blocks(self._fitted))

    def plot(self, ax: Any = None) -> Any:
        """The loadings and the links."""
        from nrd_pyro.report.plots.causes import network
        from nrd_pyro.report.plots.style import axes

        return network(self._fitted, axes(ax, self._size()))

    def _size(self) -> tuple[float, float]:
        height = min(10.0, 2.2 + 0.16 * self.n_features_in_)
        return height + 2 if self._fitted.model.layout.links else 6.0, height

    def report(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write one self-contained HTML page. It replaces only an earlier one, unless `force`."""
        from nrd_pyro.report.page import document, image

        outputs.check(path, outputs.REPORT, force)
        body = text.as_html(causes.blocks(self._fitted)) + image(
            self.plot, "The loadings and links", self._size()
        )
        write_atomically(path, document("The causes behind the items", body).encode())

    def to_arviz(self, X: Any = None, *, draws: int = 200, random_state: int = 0) -> Any:
        """Independent draws of the weights, as one chain. With rows, their log likelihoods too."""
        from nrd_pyro.report.inference_data import assembled

        fitted = self._fitted
        layout = self._fitted.model.layout
        drawn = list(
            map(
                layout.split,
                fitted.draws(whole("draws", draws, 1, 10**5), np.random.default_rng(random_state)),
            )
        )
        loadings, item_bias, cause_bias = (
            torch.stack([m[at] for m in drawn]).numpy() for at in range(3)
        )
        later, earlier = torch.tensor(layout.links, dtype=torch.long).view(-1, 2).T
        posterior = {"loading": (loadings, ["cause", "item"]), "item_bias": (item_bias, ["item"])}
        posterior |= {"cause_bias": (cause_bias, ["cause"])}
        groups = {
            "posterior": posterior
            | {"link": (np.array([m.links[later, earlier].numpy() for m in drawn]), ["pair"])}
        }
        if X is not None:
            logs = np.array([self._each(X, partial(fitted.model.log_prob, m)) for m in drawn])
            groups |= {
                "log_likelihood": {"items": (logs, ["row"])},
                "observed_data": {"items": (self._codes(X), ["row", "item"])},
            }
        names = fitted.items.names
        return assembled(
            groups,
            {
                "cause": fitted.names,
                "item": list(names),
                "pair": [f"{names[j]} – {names[i]}" for i, j in layout.links],
            },
            1,
        )

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write a model file, for `nrd_pyro.load`. It holds no training rows.

        Unless `force`, it replaces only an earlier model file, and a stopped fit no finished one.
        """
        model_file.check_destination(path, self._fitted.stopped_early, force)
        estimator = {
            "parameters": saved_parameters(self.get_params(deep=False)),
            "named": hasattr(self, "feature_names_in_"),
        }
        model_file.write(path, self._network.name, estimator, causes_data(self._fitted))


class BeliefNetwork(CausesEstimator):
    __doc__ = (
        "A sigmoid belief network: independent causes, and links "
        f"from earlier items to later.\n\n    {CausesEstimator.__doc__}"
    )
    _network = Belief


class BoltzmannMachine(CausesEstimator):
    __doc__ = (
        "A Boltzmann machine. With `hidden=0` and `links=True`, "
        f"an Ising network.\n\n    {CausesEstimator.__doc__}"
    )
    _network = Boltzmann
