"""Checks of a fit on its own rows: whether chains agree, and which rows are written off."""

import numpy as np

from nrd_pyro.likelihoods import Likelihood
from nrd_pyro.predict.general import observed
from nrd_pyro.tabular.prediction.fitted import Sample, chosen_rows
from nrd_pyro.tabular.prediction.posteriors import Sampled, Variational
from nrd_pyro.tabular.prediction.predictor import Predictor

_ROWS = 100
# A row is named once it has less than this share of a typical row's weight.
_DISCOUNTED = 0.1
# At this R-hat, chains differ from each other by about as much as each one wanders.
_DISAGREEING = 1.4


def split_r_hat(values: np.ndarray) -> np.ndarray:
    """For chains × draws × anything, with each chain taken as two halves (Gelman et al. 2013)."""
    half = values.shape[1] // 2
    halves = np.concatenate([values[:, :half], values[:, -half:]])
    within = halves.var(1, ddof=1).mean(0) + 1e-300
    return np.asarray(np.sqrt((half - 1) / half + halves.mean(1).var(0, ddof=1) / within))


def r_hat(predictor: Predictor, sample: Sample) -> float | None:
    """Of the function at a median row, since weights need not mix. None if there are no chains."""
    network = predictor.network
    if not isinstance(network, Sampled):
        return None
    x = predictor.held(sample.codes[chosen_rows(len(sample.codes), _ROWS)])
    output = network.outputs(network.kept, x)[0].numpy()
    if output.shape[-1] == len(predictor.targets.classes):
        # Adding one number to all the classes' outputs changes nothing.
        output = output - output.mean(-1, keepdims=True)
    return float(np.median(split_r_hat(output.reshape(network.kept.chains, -1, *output.shape[1:]))))


def disagreement(predictor: Predictor, sample: Sample) -> list[str]:
    if (found := r_hat(predictor, sample)) is None or found < _DISAGREEING:
        return []
    return [
        f"The chains disagree about the function (R-hat {found:.1f}), so its error bars are rough. "
        'effort="thorough" (--effort thorough) samples for longer.'
    ]


def discounted(small: Predictor, sample: Sample) -> np.ndarray:
    """The places of the rows that a variational network's likelihood all but ignores."""
    network, likelihood, found = small.network, small.likelihood, [np.zeros(0, int)]
    assert isinstance(network, Variational)
    if type(likelihood).trust is Likelihood.trust or likelihood.even:
        return found[0]
    for start in range(0, len(sample.weight), small.chunk_rows):
        codes, values, _, given = sample.take(slice(start, start + small.chunk_rows))
        y = observed(likelihood, small.targets, values, given).T.clamp(-1e6, 1e6)
        trust = likelihood.trust(y, network.belief(small.held(codes)), network.posterior.noise)
        found.append(start + np.flatnonzero(trust.amin(0).numpy() < _DISCOUNTED))
    return np.concatenate(found)
