"""A fit in other forms: for ArviZ, Pyro and torch, and as files."""

import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from nrd_pyro.core.arguments import one_of, whole
from nrd_pyro.estimators.base import Estimator
from nrd_pyro.fit.exact import sampled_exactly
from nrd_pyro.likelihoods import Likelihood
from nrd_pyro.nrd.priors import Prior
from nrd_pyro.predict.anonymous import anonymous_predictor, unlabelled
from nrd_pyro.predict.as_module import PredictingModule
from nrd_pyro.predict.component import Component
from nrd_pyro.predict.law import Lawful
from nrd_pyro.predict.sample import Sample
from nrd_pyro.progress import progress_bar
from nrd_pyro.report.to_pyro import PyroFit, as_pyro
from nrd_pyro.search.watch import Watch
from nrd_pyro.storage import model_file, outputs
from nrd_pyro.storage.classes import classes_data
from nrd_pyro.storage.format1.committee import Committee
from nrd_pyro.storage.onnx import onnx_bytes
from nrd_pyro.storage.outputs import write_atomically
from nrd_pyro.storage.tables import fitted_data
from nrd_pyro.tables.errors import TableWarning, as_list

# In a model file, this stands for a likelihood that was given as an object.
OWN = "(own)"


def saved_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """As plain data. Objects are kept with the fitted network, or not at all."""

    def plain(value: Any) -> Any:
        if isinstance(value, Prior | np.random.RandomState | np.random.Generator):
            return None
        if isinstance(value, Likelihood):
            return OWN
        if isinstance(value, Mapping | pd.Series):
            return list(value.items())
        return (
            as_list(value)
            if isinstance(value, Collection) and not isinstance(value, str)
            else value
        )

    return {name: plain(value) for name, value in parameters.items()}


class Exporter(Estimator):
    @property
    def _exported(self) -> Component:
        """The network that leads. A law is given only by `best_network()`, where it is alone."""
        sharing = self._fitted.predictor.sharing
        networks = [each for each in sharing if not isinstance(each.component, Lawful)] or sharing
        return max(networks, key=lambda each: each.share).component

    def _labelled_rows(self, x: Any, y: Any, censored: Any) -> tuple[Sample, Sequence[Any]]:
        """Given rows that have no target are left out, as in a fit."""
        if x is None:
            return self._sample(), self._fitted.labels
        frame = self._frame(x)
        sample, used = self._with_targets(frame, y, censored)
        return sample, frame.index[used].tolist()

    def to_arviz(
        self,
        X: Any = None,
        y: Any = None,
        *,
        censored: Any = None,
        network: str | None = None,
        draws: int = 1000,
        random_state: int = 0,
        prior: bool = False,
        progress: bool | None = None,
    ) -> Any:
        """A posterior for ArviZ, with its predictions of the given rows or else the training rows.

        By default the paper's network, with every input, is sampled exactly until its chains pass
        ArviZ's checks or the effort's work is spent. A warning says if they still disagree.
        `network="wide"` gives the draws that predict, at once. `best_network().to_arviz()` gives
        independent draws from the guide, as one chain.

        Chains are thinned to at most `draws` in all, and `prior` adds the prior's groups.
        `progress` shows a bar, and with None does so on a terminal only.
        """
        from nrd_pyro.report import publishing
        from nrd_pyro.report.to_arviz import exported_component

        fitted = self._fitted
        rng = np.random.default_rng(random_state)
        usual = "paper" if fitted.budget is None else "wide"
        network = one_of("network", network, ("paper", "wide"), usual)
        if X is None:
            self._warn_of_stored_rows()
        count = whole("draws", draws, 1, 10**6)
        sample, labels = self._labelled_rows(X, y, censored)
        if network == "wide":
            return exported_component(self._exported, fitted, count, sample, labels, rng, prior)

        rows = self._training_rows(X, y, censored)
        settings = replace(self._settings, seed=int(rng.integers(2**31)))
        with progress_bar(self.progress or progress) as listener:
            is_enough = partial(publishing.passes, fitted, rows)
            sampled = sampled_exactly(fitted, settings, rows, is_enough, Watch(listener=listener))
        if words := publishing.disagreement(fitted, sampled, rows):
            warnings.warn(words, ConvergenceWarning, stacklevel=2)
        return publishing.published(fitted, sampled, count, sample, labels, rng, prior)

    def _training_rows(self, x: Any, y: Any, censored: Any) -> Sample:
        """A model that lacks some of its rows takes the given ones for them."""
        fitted = self._fitted
        if x is not None and not (fitted.all_rows or fitted.keeps_all_rows):
            fitted = self.with_rows(x, y, censored=censored)._fitted
        return fitted.all_rows or fitted.stored

    def to_pyro(
        self,
        X: Any = None,
        y: Any = None,
        *,
        censored: Any = None,
        draws: int = 1000,
        random_state: int = 0,
    ) -> PyroFit:
        """The network that predicts as a Pyro `model`, with standardised `x` and `y`, and `draws`.

        `Predictive(p.model, p.draws)(p.x)` is the fit's predictive distribution, and NUTS runs on
        `p.model(p.x, p.y)`. A variational network, such as `best_network()`, has a `guide` too.
        """
        if X is None:
            self._warn_of_stored_rows()
        rng = np.random.default_rng(random_state)
        return as_pyro(
            self._fitted.predictor.alone(self._exported),
            self._labelled_rows(X, y, censored)[0],
            whole("draws", draws, 1, 10**6),
            rng,
        )

    def _warn_of_stored_rows(self) -> None:
        if self._fitted.has_rows and not self._fitted.keeps_all_rows:
            message = (
                f"The model keeps only {len(self._fitted.labels):,} of its training rows, so only "
                "those are exported. Pass X and y."
            )
            warnings.warn(message, TableWarning, stacklevel=3)

    def sample_nuts(
        self,
        X: Any = None,
        y: Any = None,
        *,
        censored: Any = None,
        draws: int = 300,
        warmup: int = 300,
        chains: int = 2,
        random_state: int = 0,
    ) -> Any:
        """Run NUTS on the best network, from its variational fit, and return ArviZ data."""
        from nrd_pyro.report.to_arviz import exported, nuts_draws

        fitted = self._fitted
        sample, labels = self._labelled_rows(X, y, censored)
        if X is None and not fitted.keeps_all_rows:
            raise ValueError(
                f"The model keeps only {len(sample.weight):,} of its training rows: pass X and y"
            )
        counts = (
            whole("draws", draws, 1, 10**6),
            whole("warmup", warmup, 0, 10**6),
            whole("chains", chains, 1, 64),
        )
        rng = np.random.default_rng(random_state)
        drawn = nuts_draws(fitted, sample, *counts, rng)
        return exported(fitted, fitted.small_network, drawn, "sampled", sample, labels, rng)

    def save(
        self, path: str | os.PathLike[str], *, rows: bool = False, force: bool = False
    ) -> None:
        """Write a model file, for `nrd_pyro.load`. It holds no training row and names nobody.

        With `rows=True` it holds up to 5,000 rows, with their labels. Unless `force`, it replaces
        only an earlier model file, and a stopped fit replaces no finished one.
        """
        model_file.check_destination(path, self._fitted.stopped_early, force)
        classes = getattr(self, "classes_", None)
        estimator = {
            "parameters": saved_parameters(self._parameters),
            "named": hasattr(self, "feature_names_in_"),
            "classes": None if classes is None else classes_data(classes),
            "lagging": self._lagging,
        }
        model_file.write(path, "table", estimator, fitted_data(self._to_record(rows)))

    def to_torch(self) -> PredictingModule:
        """The network that predicts, as a differentiable module of a tensor of X's columns.

        It gives the mean and sd, or the classes' probabilities. A category is the place of its
        level in `module.levels[name]`, or `module.code(name, label)`, which serves for groups too.
        Columns that the fit set aside may hold any number.
        """
        fitted = unlabelled(self._fitted)
        if isinstance(fitted.predictor, Committee):
            raise ValueError(
                "A model of format 1 predicts by a committee. Fit it again to export it."
            )
        return PredictingModule(anonymous_predictor(self._fitted), fitted.schema).eval()

    def export(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write `to_torch()` as an ONNX file. This needs the `onnx` extra.

        It replaces only an earlier export, unless `force`.
        """
        if Path(path).suffix.lower() != ".onnx":
            raise ValueError(f"The file's name must end in .onnx, not {Path(path).name!r}")
        outputs.check(path, outputs.EXPORT, force)
        write_atomically(path, onnx_bytes(self.to_torch()))
