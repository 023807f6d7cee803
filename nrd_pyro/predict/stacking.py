"""Which networks predict, by each row's density when it is left out (Yao et al. 2018)."""

from dataclasses import replace

import numpy as np
from scipy import stats

from nrd_pyro.laws.posterior import Law
from nrd_pyro.likelihoods import Categorical
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.predict.component import Weighted
from nrd_pyro.predict.held_out import left_out_densities, training_rows_left_out
from nrd_pyro.predict.law import Lawful
from nrd_pyro.predict.measures import mean_and_error
from nrd_pyro.predict.networks import Variational
from nrd_pyro.predict.predictor import Predictor
from nrd_pyro.predict.process import Process
from nrd_pyro.predict.sample import Sample
from nrd_pyro.tables.targets import heavily_tied
from nrd_pyro.wide.process.functions import ProcessFit

_ROWS = 1000
# The shares that are tried. A Beta prior of this shape pulls them towards a half.
_SHARES = np.linspace(0.025, 0.975, 20)
_SHARE_PRIOR = 2.0
# A network with less than this share is left out of the predictions.
_LEAST_SHARE = 0.2
# A searched network's leave-one-out flatters it, so it must lead by so many nats for each of its
# weights, and be this sure to.
_NATS_A_WEIGHT = 1.0
_CLEARLY = 0.977
# Fewer rows than this can agree on a lead by chance.
_LEAST_ROWS = 10
# The powers that may sharpen the chances of many classes. Leave-one-out flatters a higher one, so
# the gain must be this many standard errors.
_POWERS = (1.25, 1.5, 1.75)
_POWER_ERRORS = 4.0


def _mixed(share: np.ndarray | float, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Log densities, where the first has this share."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.logaddexp(np.log(share) + first, np.log1p(-share) + second))


def _rivals_share(of_rival: np.ndarray, of_sampled: np.ndarray, influential: float) -> float:
    """The sampled network's figure flatters a row that sways it, so it loses those rows' share."""
    log_posterior = _mixed(_SHARES[:, None], of_rival, of_sampled).sum(1)
    log_posterior += (_SHARE_PRIOR - 1) * np.log(_SHARES * (1 - _SHARES))
    posterior = np.exp(log_posterior - log_posterior.max())
    return float(1 - (1 - posterior @ _SHARES / posterior.sum()) * (1 - influential))


def _process_share(of_process: np.ndarray, of_sampled: np.ndarray, influential: float) -> float:
    share = _rivals_share(of_process, of_sampled, influential)
    return 0.0 if share < _LEAST_SHARE else 1.0 if share > 1 - _LEAST_SHARE else share


def _leads_clearly(lead: np.ndarray, weight: np.ndarray, weights: int, rows: float) -> bool:
    """`lead` is each row's, in nats, for a network of so many `weights` fitted on `rows`."""
    mean, error = mean_and_error(lead, weight)
    errors = stats.t.ppf(_CLEARLY, max(1, len(lead) - weights))
    return len(lead) >= _LEAST_ROWS and bool(
        mean > _NATS_A_WEIGHT * weights / rows + errors * error
    )


def _sharpened(wide: Predictor, sample: Sample) -> Predictor:
    """Short chains disagree about classes that are well apart, so their average is too unsure."""
    chances = training_rows_left_out(wide, sample).mean
    observed = sample.values[:, 0].astype(int), np.arange(len(sample.weight))
    gains = {1.0: 0.0}
    for power in _POWERS:
        sharper = chances**power / (chances**power).sum(0)
        gain, error = mean_and_error(np.log(sharper / chances)[observed], sample.weight)
        if gain > _POWER_ERRORS * error:
            gains[power] = gain
    return replace(wide, power=max(gains, key=gains.__getitem__))


def stacked(
    wide: Predictor, process: ProcessFit | None, small: Posterior, sample: Sample
) -> Predictor:
    """The wide network, mixed with any Gaussian process; or the small one, where it clearly
    wins.
    """
    rows = sample.weight.sum()
    sample = sample.take(slice(_ROWS))
    if isinstance(wide.likelihood, Categorical):
        wide = _sharpened(wide, sample)
    densities, influential = left_out_densities(wide, sample)
    if process:
        rival = Process(process)
        of_process = left_out_densities(wide.alone(rival), sample)[0]
        if share := _process_share(of_process, densities, influential):
            components = Weighted(1 - share, wide.network), Weighted(share, rival)
            wide = replace(wide, components=components)
            densities = _mixed(share, of_process, densities)
    if wide.likelihood.is_real and heavily_tied(sample.values):
        # A network that passes through the tied rows leads without limit, whatever else it does.
        return wide
    alone = wide.alone(Variational(small))
    lead = left_out_densities(alone, sample)[0] - densities
    return alone if _leads_clearly(lead, sample.weight, small.structure.size, rows) else wide


def with_law(wide: Predictor, law: Law, sample: Sample) -> Predictor:
    """The others always keep a share, since a law's form may be wrong where no row has been."""
    target_range = float(sample.values[:, 0].min()), float(sample.values[:, 0].max())
    lawful = Lawful(
        law, wide.encoder, wide.targets.scales[0], None if wide.extrapolate else target_range
    )
    sample = sample.take(slice(_ROWS))
    of_law = left_out_densities(wide.alone(lawful), sample)[0]
    share = _rivals_share(of_law, left_out_densities(wide, sample)[0], 0.0)
    others = (Weighted((1 - share) * each.share, each.component) for each in wide.components)
    return replace(wide, components=(*others, Weighted(share, lawful)))
