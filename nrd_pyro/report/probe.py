"""Questions put to the network's draws, on training rows with one input or two changed."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.covariance import ledoit_wolf

from nrd_pyro.fit.views import canonical
from nrd_pyro.predict.answers import remembered
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.predict.sample import Sample
from nrd_pyro.tables.dependence import determined_sets
from nrd_pyro.tables.encoding import NumberCoder

# The steepest so many inputs are measured against each other's correlations.
_MOST_CORRELATED = 300
_NEIGHBOURS = 20
# So are those of at most so many columns, on so many rows.
_MOST_WIDTH = 12
_CORRELATED_ROWS = 2000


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
        self.functions = self.predictor.functions(draws, np.random.default_rng(0))
        self.starts = np.cumsum([0, *self.predictor.encoder.widths])

    def columns(self, id: int) -> slice:
        return slice(self.starts[id], self.starts[id + 1])

    def respond(self, x: np.ndarray) -> Response:
        mixture = self.functions.at(x, self.sample.given)
        return Response(mixture.means(), mixture.parts.output.mT.numpy())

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
        kept = set(self.fitted.read)
        return sorted(range(len(slopes)), key=lambda id: (id not in kept, -slopes[id]))

    @cached_property
    def slopes(self) -> np.ndarray:
        squares = self.predictor.column_slopes(self.x) ** 2 * self.x.var(0)
        return np.sqrt(np.add.reduceat(squares, self.starts[:-1])) if len(squares) else squares

    @cached_property
    def _correlated(self) -> list[int]:
        """The inputs that are measured against each other."""
        widths = self.predictor.encoder.widths
        return [id for id in self.ranked[:_MOST_CORRELATED] if widths[id] <= _MOST_WIDTH]

    @cached_property
    def tied_sets(self) -> list[tuple[int, ...]]:
        """Inputs that determine each other, and so can only move together."""
        codes = distinct_rows(self.fitted).codes[:_CORRELATED_ROWS]
        columns = [np.zeros((len(codes), 0))]
        owners: list[int] = []
        for id in sorted(set(self._correlated) - set(self.fitted.group_ids)):
            coder = self.predictor.encoder.coders[id]
            if isinstance(coder, NumberCoder):
                columns.append(np.nan_to_num(codes[:, [id]], nan=coder.median))
            else:
                columns.append(codes[:, [id]] == np.unique(codes[:, id])[1:])
            owners += [id] * columns[-1].shape[1]
        return determined_sets(np.hstack(columns), np.array(owners, int))

    def set_of(self, id: int) -> tuple[int, ...]:
        """The input, with any that it is tied to."""
        return next((members for members in self.tied_sets if id in members), (id,))

    @cached_property
    def free_parts(self) -> np.ndarray:
        """Each encoded column, less what the inputs outside its set predict of it linearly."""
        structure = self.fitted.best.structure
        free = self.x - self.share @ self.x
        sets = list(dict.fromkeys(map(self.set_of, self._correlated)))
        if len(sets) < 2:
            return free
        columns = structure.columns(id for members in sets for id in members)
        many = representative(distinct_rows(self.fitted), _CORRELATED_ROWS)
        x = self.predictor.encoded(many.codes)[:, columns]
        share = many.weight / many.weight.sum()
        weighted = (x - share @ x) * np.sqrt(share * len(x))[:, None]
        covariance = ledoit_wolf(weighted, assume_centered=True)[0]
        precision = np.linalg.inv(covariance + 1e-6 * np.eye(len(columns)))
        pulled = free[:, columns] @ precision
        start = 0
        for members in sets:
            of_set = structure.columns(members)
            block = slice(start, start + len(of_set))
            free[:, of_set] = np.linalg.solve(precision[block, block], pulled[:, block].T).T
            start = block.stop
        return free

    def shuffled(self, id: int, x: np.ndarray | None = None, turn: int = 0) -> np.ndarray:
        """With the input's set taken from a row of which the others predict about the same."""
        x = (self.x if x is None else x).copy()
        members = self.set_of(id)
        of_input = self.fitted.best.structure.columns(members)
        rng = np.random.default_rng([members[0], turn])
        predicted = (self.x - self.free_parts)[:, of_input][:, :12]
        # Rows are drawn by their weights, among those within a tenth of the free part's spread.
        reach = 0.01 * self.free_parts[:, of_input].var(0).sum() + 1e-9
        apart = cdist(predicted, predicted, "sqeuclidean")
        reach = np.maximum(
            reach,
            np.partition(apart, min(len(x) - 1, _NEIGHBOURS), 1)[:, min(len(x) - 1, _NEIGHBOURS)],
        )
        chances = ((apart <= reach[:, None]) * self.share).cumsum(1)
        donors = (chances < rng.random((len(x), 1)) * chances[:, -1:]).sum(1)
        x[:, of_input] = self.x[donors][:, of_input]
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
