"""The plain linear model that stands beside a fit: least squares, logistic, or Weibull."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats
from sklearn.linear_model import LogisticRegression, RidgeCV

from nrd_pyro.predict.held_out import Checked
from nrd_pyro.predict.sample import Sample, chosen_rows
from nrd_pyro.tables.encoding import Encoder
from nrd_pyro.tables.schema import Schema

_MOST_ROWS = 100_000
_LEAST_CHANCE = 1e-15


class LinearModel(NamedTuple):
    """`slopes` is outputs × columns, the last of which is a constant.

    `kind` is "classes", "numbers" or "times". `noise` is the targets' sds, or Weibull's shape.
    """

    kind: str
    encoder: Encoder
    slopes: np.ndarray
    noise: np.ndarray

    def on(self, test: Sample) -> Checked:
        """Its predictions for some rows. For times, `mean` is the median."""
        output = _design(self.encoder, test) @ self.slopes.T
        y = test.values[:, 0]
        if self.kind == "classes":
            chances = special.softmax(output, 1).T.clip(min=_LEAST_CHANCE)
            return Checked(test, chances, None, np.log(chances[y.astype(int), np.arange(len(y))]))
        if self.kind == "times":
            times = stats.weibull_min(self.noise[0], scale=np.exp(output[:, 0]))
            log_density = np.where(test.given > 0, times.logpdf(y), times.logsf(y))
            return Checked(test, times.median()[None], times.cdf(y)[None], log_density)
        mean = output * test.given[:, None]
        normal = stats.norm(mean, self.noise)
        return Checked(test, mean.T, normal.cdf(test.values).T, normal.logpdf(test.values).sum(1))


def _design(encoder: Encoder, sample: Sample) -> np.ndarray:
    """The column of ones also lets a table with no usable input through."""
    return np.vstack([encoder.for_training(sample.codes), np.ones(len(sample.codes))]).T


def _logistic(x: np.ndarray, train: Sample, classes: int) -> tuple[np.ndarray, np.ndarray]:
    model = LogisticRegression(max_iter=2000).fit(x, train.values[:, 0], train.weight)
    fitted = model.coef_.copy()
    fitted[:, -1] += model.intercept_
    slopes = np.zeros((classes, x.shape[1]))
    slopes[:, -1] = np.log(_LEAST_CHANCE)
    # Of two classes, only the second has slopes.
    slopes[model.classes_.astype(int)] = np.pad(fitted, ((int(len(fitted) == 1), 0), (0, 0)))
    return slopes, np.zeros(0)


def _least_squares(x: np.ndarray, train: Sample) -> tuple[np.ndarray, np.ndarray]:
    """With a ridge that leave-one-out picks. Counts with an exposure are fitted as rates."""
    unit = np.abs(train.values).max(0) + 1e-300
    rates = train.values / unit / train.given[:, None]
    model = RidgeCV(np.logspace(-6, 4, 21)).fit(x, rates, train.weight * train.given)
    slopes = model.coef_.reshape(len(unit), -1).copy()
    slopes[:, -1] += model.intercept_
    errors = (x @ slopes.T - rates) * train.given[:, None]
    spare = max(1.0, train.weight.sum() - x.shape[1])
    return slopes * unit[:, None], unit * (np.sqrt(train.weight @ errors**2 / spare) + 1e-12)


def _weibull(x: np.ndarray, train: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Slopes have a standard normal prior."""
    centre = np.log(train.values[:, 0]).mean()
    log_time = np.log(train.values[:, 0]) - centre

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        shape = np.exp(values[-1])
        slopes = values[:-2]
        z = (shape * (log_time - x @ values[:-1])).clip(max=30)
        pull = train.weight * (np.exp(z) - train.given)
        value = train.weight @ (np.exp(z) - train.given * (z + values[-1])) + slopes @ slopes / 2
        by_slopes = np.append(slopes, 0) - shape * pull @ x
        return value, np.append(by_slopes, pull @ z - train.weight @ train.given)

    values = optimize.minimize(loss, np.zeros(x.shape[1] + 1), jac=True, method="L-BFGS-B").x
    values[-2] += centre
    return values[None, :-1], np.exp(values[-1:])


def linear_model(schema: Schema, train: Sample, classes: int, times: bool) -> LinearModel:
    train = train.take(chosen_rows(len(train.weight), _MOST_ROWS))
    encoder = Encoder.of(schema.columns, train.codes)
    x = _design(encoder, train)
    if classes:
        return LinearModel("classes", encoder, *_logistic(x, train, classes))
    if times:
        return LinearModel("times", encoder, *_weibull(x, train))
    return LinearModel("numbers", encoder, *_least_squares(x, train))
