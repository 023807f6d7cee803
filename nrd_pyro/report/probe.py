"""Questions put to the network's draws, on training rows with one input or two changed."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.covariance import ledoit_wolf

from nrd_pyro.core.isolation import one_thread
from nrd_pyro.predict.draws import Draws
from nrd_pyro.tabular.prediction.fitted import Fitted, Sample
from nrd_pyro.tabular.views import canonical

# The steepest so many inputs are measured against each other's correlations.
_MOST_CORRELATED = 300
_NEIGHBOURS = 20
_Result = TypeVar("_Result")


def remembered(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Worked out once for each fitted model and arguments."""

    @wraps(function)
    def wrapper(fitted: Fitted, *given: Any) -> Any:
        key = (function.__name__, *given)
        if key not in fitted.cache:
            # These arrays are small, and on a busy machine a second thread is mostly waited for.
            with one_thread():
                fitted.cache[key] = function(fitted, *given)
        return fitted.cache[key]

    return wrapper


def recorded_as(key: str, rebuild: Callable[[Any], Any]) -> Callable[..., Any]:
    """The fit's own answer, where a model file has recorded it, in place of the stand-ins'."""

    def decorate(function: Callable[[Fitted], _Result]) -> Callable[[Fitted], _Result]:
        @wraps(function)
        def wrapper(fitted: Fitted) -> Any:
            return rebuild(fitted.recorded[key]) if key in fitted.recorded else function(fitted)

        return wrapper

    return decorate


@remembered
def distinct_rows(fitted: Fitted) -> Sample:
    return canonical(fitted.typical)


def representative(sample: Sample, most: int) -> Sample:
    """At most so many rows, which stand for the shuffled sample and its weights."""
    if len(sample.weight) <= most:
        return sample
    marks = (np.arange(most) + 0.5) * (sample.weight.sum() / most)
    rows, counts = np.unique(np.searchsorted(sample.weight.cumsum(), marks), return_counts=True)
    return sample.take(rows)._replace(weight=counts.astype(float))


class Response(NamedTuple):
    """Draws × targets × rows: expected targets or chances; and the network's own outputs."""

    mean: np.ndarray
    output: np.ndarray


class Probe:
    """`x` is the rows as the network reads them, and `share` their weights, which sum to 1."""

    def __init__(self, fitted: Fitted, rows: int, draws: int) -> None:
        self.fitted = fitted
        self.predictor = fitted.predictor
        self.sample = representative(distinct_rows(fitted), rows)
        self.share = self.sample.weight / self.sample.weight.sum()
        self.x = self.predictor.encoded(self.sample.codes)
        self.draws: Draws = self.predictor.network.draws(draws, np.random.default_rng(0))
        self.starts = np.cumsum([0, *self.predictor.encoder.widths])

    def columns(self, id: int) -> slice:
        return slice(self.starts[id], self.starts[id + 1])

    def respond(self, x: np.ndarray) -> Response:
        output, spread = self.predictor.network.outputs(self.draws, x)
        mixture = self.predictor.of_outputs(self.draws, output, spread, self.sample.given)
        return Response(mixture.means(), output.mT.numpy())

    def with_codes(
        self, id: int, codes: np.ndarray | float, x: np.ndarray | None = None
    ) -> np.ndarray:
        x = (self.x if x is None else x).copy()
        encoder = self.predictor.encoder
        columns = np.array(encoder.coders[id].encode(np.broadcast_to(codes, len(x))))
        in_range = columns if self.predictor.extrapolate else columns.clip(*encoder.limits([id]))
        x[:, self.columns(id)] = in_range.T
        return x

    @cached_property
    def ranked(self) -> list[int]:
        """The inputs, those that the small network keeps first, and then by their slopes."""
        slopes = self.slopes
        kept = set(self.fitted.best.structure.read)
        return sorted(range(len(slopes)), key=lambda id: (id not in kept, -slopes[id]))

    @cached_property
    def slopes(self) -> np.ndarray:
        squares = self.predictor.column_slopes(self.x) ** 2 * self.x.var(0)
        return np.sqrt(np.add.reduceat(squares, self.starts[:-1])) if len(squares) else squares

    @cached_property
    def free_parts(self) -> np.ndarray:
        """Each encoded column, less what the other inputs predict of it linearly."""
        fitted = self.fitted
        encoder = self.predictor.encoder
        free = self.x - self.share @ self.x
        ids = [id for id in self.ranked[:_MOST_CORRELATED] if encoder.widths[id] <= 12]
        columns = np.array(fitted.best.structure.columns(ids), int)
        if len(ids) < 2:
            return free
        many = representative(distinct_rows(fitted), 2000)
        x = self.predictor.encoded(many.codes)[:, columns]
        share = many.weight / many.weight.sum()
        covariance = ledoit_wolf(
            (x - share @ x) * np.sqrt(share * len(x))[:, None], assume_centered=True
        )[0]
        precision = np.linalg.inv(covariance + 1e-6 * np.eye(len(columns)))
        pulled = free[:, columns] @ precision
        start = 0
        for id in ids:
            of_input = slice(start, start := start + encoder.widths[id])
            free[:, self.columns(id)] = np.linalg.solve(
                precision[of_input, of_input], pulled[:, of_input].T
            ).T
        return free

    def shuffled(self, id: int, x: np.ndarray | None = None, turn: int = 0) -> np.ndarray:
        """With the input taken from a row of which the other inputs predict about the same."""
        x = (self.x if x is None else x).copy()
        of_input = self.columns(id)
        rng = np.random.default_rng([id, turn])
        predicted = (self.x - self.free_parts)[:, of_input][:, :12]
        # Rows are drawn by their weights, among those within a tenth of the free part's spread.
        reach = 0.01 * self.free_parts[:, of_input].var(0).sum() + 1e-9
        apart = cdist(predicted, predicted, "sqeuclidean")
        reach = np.maximum(
            reach,
            np.partition(apart, min(len(x) - 1, _NEIGHBOURS), 1)[:, min(len(x) - 1, _NEIGHBOURS)],
        )
        chances = ((apart <= reach[:, None]) * self.share).cumsum(1)
        x[:, of_input] = self.x[
            (chances < rng.random((len(x), 1)) * chances[:, -1:]).sum(1), of_input
        ]
        return x

    def rms(self, values: np.ndarray) -> np.ndarray:
        """Over rows, without overflow."""
        unit = np.abs(values).max() or 1.0
        return np.asarray(unit * np.sqrt((values / unit) ** 2 @ self.share))

    def sd(self, values: np.ndarray) -> np.ndarray:
        return self.rms(values - (values @ self.share)[..., None])


@remembered
def probe(fitted: Fitted, rows: int, draws: int) -> Probe:
    return Probe(fitted, rows, draws)
