"""The plain linear model that stands beside a fit: least squares, logistic, or Weibull."""

import numpy as np
from scipy import optimize, stats
from sklearn.linear_model import LogisticRegression, RidgeCV

from nrd_pyro.tables.encoding import Encoder
from nrd_pyro.tables.schema import Schema
from nrd_pyro.tabular.prediction.fitted import Sample, chosen_rows
from nrd_pyro.tabular.prediction.held_out import Checked

_MOST_ROWS = 100_000
_LEAST_CHANCE = 1e-15


def _logistic(x: np.ndarray, new: np.ndarray, train: Sample, test: Sample, classes: int) -> Checked:
    model = LogisticRegression(max_iter=2000).fit(x, train.values[:, 0], train.weight)
    chances = np.full((classes, len(new)), _LEAST_CHANCE)
    chances[model.classes_.astype(int)] += model.predict_proba(new).T
    chances /= chances.sum(0)
    of_truth = chances[test.values[:, 0].astype(int), np.arange(len(new))]
    return Checked(test, chances, None, np.log(of_truth))


def _least_squares(x: np.ndarray, new: np.ndarray, train: Sample, test: Sample) -> Checked:
    """With a ridge that leave-one-out picks. Counts with an exposure are fitted as rates."""
    unit = np.abs(train.values).max(0) + 1e-300
    rates = train.values / unit / train.given[:, None]
    model = RidgeCV(np.logspace(-6, 4, 21)).fit(x, rates, train.weight * train.given)
    errors = (model.predict(x).reshape(rates.shape) - rates) * train.given[:, None]
    spare = max(1.0, train.weight.sum() - x.shape[1])
    sd = unit * (np.sqrt(train.weight @ errors**2 / spare) + 1e-12)
    mean = model.predict(new).reshape(test.values.shape) * unit * test.given[:, None]
    normal = stats.norm(mean, sd)
    return Checked(test, mean.T, normal.cdf(test.values).T, normal.logpdf(test.values).sum(1))


def _weibull(x: np.ndarray, new: np.ndarray, train: Sample, test: Sample) -> Checked:
    """Its `mean` is the median time. Slopes have a standard normal prior."""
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
    times = stats.weibull_min(np.exp(values[-1]), scale=np.exp(centre + new @ values[:-1]))
    y = test.values[:, 0]
    log_density = np.where(test.given > 0, times.logpdf(y), times.logsf(y))
    return Checked(test, times.median()[None], times.cdf(y)[None], log_density)


def linear_predictions(
    schema: Schema, train: Sample, test: Sample, classes: int, times: bool
) -> Checked:
    train = train.take(chosen_rows(len(train.weight), _MOST_ROWS))
    encoder = Encoder.of(schema.columns, train.codes)
    # The column of ones also lets a table with no usable input through.
    x, new = (
        np.vstack([encoder.for_training(s.codes), np.ones(len(s.codes))]).T for s in (train, test)
    )
    if classes:
        return _logistic(x, new, train, test, classes)
    return _weibull(x, new, train, test) if times else _least_squares(x, new, train, test)
