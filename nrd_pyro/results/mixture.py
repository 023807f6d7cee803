"""The committee's predictive distribution for real targets, in the user's units."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from nrd_pyro.model.classes import normal_quadrature
from nrd_pyro.tables.scaling import Scale

# Below this, Student's variance is infinite or too fickle to report.
_LEAST_FREEDOM = 3.0


@dataclass(frozen=True)
class Mixture:
    """Equal parts, one for each member. Arrays are members × outputs × rows, in standard units.

    A part is Gaussian, or Student-t where `freedom` is given, with squared scale function + noise.
    """

    centre: np.ndarray
    function: np.ndarray
    noise: np.ndarray
    freedom: np.ndarray | None
    scales: tuple[Scale, ...]

    @property
    def _width(self) -> np.ndarray:
        return np.sqrt(self.function + self.noise)

    @property
    def _unit(self) -> stats.rv_continuous:
        return stats.norm() if self.freedom is None else stats.t(self.freedom)

    def to_user(self, standard: np.ndarray) -> np.ndarray:
        """For an array whose last axes are outputs × rows."""
        return np.stack(
            [scale.inverse(standard[..., k, :]) for k, scale in enumerate(self.scales)], -2
        )

    def moments(self, with_noise: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation, each outputs × rows."""
        freedom = None if self.freedom is None else self.freedom.clip(min=_LEAST_FREEDOM)
        noise = self.noise if freedom is None else self.noise * freedom / (freedom - 2)
        variance = self.function + noise if with_noise else self.function
        pairs = [_moments(self.centre[:, k], variance[:, k], s) for k, s in enumerate(self.scales)]
        return np.array([mean for mean, _ in pairs]), np.array([sd for _, sd in pairs])

    def log_density(self, standard: np.ndarray) -> np.ndarray:
        """Of all of a row's targets together, in standard units."""
        parts = self._unit.logpdf((standard - self.centre) / self._width) - np.log(self._width)
        return special.logsumexp(parts.sum(1), 0) - np.log(len(parts))

    def cdf(self, standard: np.ndarray) -> np.ndarray:
        return self._unit.cdf((standard - self.centre) / self._width).mean(0)

    def quantile(self, level: float) -> np.ndarray:
        """By Newton's method, kept between the parts' own quantiles."""
        unit, width = self._unit, self._width
        own = self.centre + width * unit.ppf(level)
        low, high, guess = own.min(0), own.max(0), own.mean(0)
        for _ in range(100):
            z = (guess - self.centre) / width
            excess = unit.cdf(z).mean(0) - level
            if np.abs(excess).max(initial=0) < 1e-9:
                break
            low, high = np.where(excess < 0, guess, low), np.where(excess < 0, high, guess)
            newton = guess - excess / ((unit.pdf(z) / width).mean(0) + 1e-200)
            guess = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        return self.to_user(guess)

    def draw(self, members: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One draw for each row, from the member given for it."""
        draws = self.centre + self._width * self._unit.rvs(self.centre.shape, random_state=rng)
        return self.to_user(draws[members, :, np.arange(len(members))].T)


def _moments(
    centre: np.ndarray, variance: np.ndarray, scale: Scale
) -> tuple[np.ndarray, np.ndarray]:
    if not scale.bend:
        return scale.inverse(centre.mean(0)), scale.spread * np.sqrt(
            variance.mean(0) + centre.var(0)
        )
    points, weights = (part.numpy() for part in normal_quadrature(9))
    origin, sd = scale.inverse(centre.mean(0)), np.sqrt(variance)
    first, second = np.zeros((2, len(origin)))
    for point, weight in zip(points, weights, strict=True):
        # In units of the range, so that squares neither overflow nor cancel.
        offset = (scale.inverse(centre + point * sd) - origin) / scale.bend.far
        first += weight * offset.mean(0)
        second += weight * (offset * offset).mean(0)
    return origin + scale.bend.far * first, scale.bend.far * np.sqrt(
        (second - first**2).clip(min=0)
    )
