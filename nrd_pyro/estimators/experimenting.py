"""What a regressor can say of the runs of an experiment."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nrd_pyro.core.arguments import seed_of, tails, whole
from nrd_pyro.estimators.exporting import Exporter
from nrd_pyro.experiments.region import Region, Where
from nrd_pyro.experiments.sensitivity import sensitivity
from nrd_pyro.experiments.suggesting import MOST_RUNS, best_setting, next_runs
from nrd_pyro.experiments.surface import Surface, checked_goal
from nrd_pyro.tables.errors import TableError


class Experimenter(Exporter):
    """The part of the regressor that chooses runs."""

    def _candidates(self, candidates: Any, region: Region) -> np.ndarray | None:
        if candidates is None:
            return None
        codes = self._fitted.schema.codes(self._frame(candidates))
        complete = ~np.isnan(codes).any(1) & (
            codes[:, [bool(c.levels) for c in self._fitted.schema.columns]] >= 0
        ).all(1)
        if not complete.all():
            raise TableError(
                f"Candidate {int(complete.argmin())} has a missing value or an unknown level"
            )
        codes = codes[region.contains(codes) & region.allows(codes)]
        if not len(codes):
            raise TableError("No candidate lies within the bounds and meets `where`")
        return codes

    def _generator(self, random_state: Any) -> np.random.Generator:
        # The rows' number varies the search from one round of a loop to the next.
        return np.random.default_rng([seed_of(random_state), self._fitted.rows])

    def suggest(
        self,
        n: int = 1,
        goal: str | float = "max",
        bounds: Mapping[Any, Any] | None = None,
        candidates: Any = None,
        where: Where = None,
        *,
        pending: Any = None,
        target: str | int | None = None,
        coverage: float = 0.9,
        random_state: Any = 0,
    ) -> pd.DataFrame:
        """`n` distinct rows to run next, with each one's predicted `mean`, `lower` and `upper`.

        `goal` is "max", "min", a value to hit, or "learn". `bounds` maps names to a (low, high)
        pair, a list of levels or a fixed value, and defaults to the training range. `candidates`
        lists the only rows allowed, and `where(rows)` says which are. `pending` are runs under way.
        """
        fitted = self._fitted
        region = Region(fitted, bounds, where, open_ended=candidates is not None)
        region.tell_of_equalities()
        surface = Surface(fitted, target)
        under_way = (
            fitted.stored.codes[:0]
            if pending is None
            else fitted.schema.codes(self._frame(pending))
        )
        codes = next_runs(
            surface,
            region,
            whole("n", n, 1, MOST_RUNS),
            checked_goal(goal),
            self._candidates(candidates, region),
            under_way,
            self._generator(random_state),
        )
        mixture = fitted.predictor.numbers(codes)
        predicted = [mixture.mean(), *map(mixture.quantile, tails(coverage))]
        table = region.frame(codes)
        for name, values in zip(("mean", "lower", "upper"), predicted, strict=True):
            table[f"predicted_{name}" if name in fitted.names else name] = values[surface.target]
        return table

    def optimum(
        self,
        goal: str | float = "max",
        bounds: Mapping[Any, Any] | None = None,
        candidates: Any = None,
        where: Where = None,
        *,
        target: str | int | None = None,
        coverage: float = 0.9,
        random_state: Any = 0,
    ) -> pd.DataFrame:
        """The best setting: `estimate`, `lower` and `upper` for each input, then the target.

        The target's interval is for its mean there, without noise. A category's runs over its
        levels in their order. The arguments are those of `suggest`.
        """
        region = Region(self._fitted, bounds, where, open_ended=candidates is not None)
        region.tell_of_equalities()
        return best_setting(
            Surface(self._fitted, target),
            region,
            checked_goal(goal),
            self._candidates(candidates, region),
            coverage,
            self._generator(random_state),
        )

    def sensitivity(
        self,
        bounds: Mapping[Any, Any] | None = None,
        *,
        target: str | int | None = None,
        coverage: float = 0.9,
        random_state: Any = 0,
    ) -> pd.DataFrame:
        """Sobol indices: each input's share of the variance alone (`first`) and in all (`total`).

        Inputs vary apart, each over its training values, or evenly within its `bounds`.
        """
        return sensitivity(self._fitted, bounds, target, coverage, self._generator(random_state))
