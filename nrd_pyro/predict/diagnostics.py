"""Whether the chains agree. Weights need not mix across modes, so the function is judged."""

import numpy as np

from nrd_pyro.predict.fitted import Sample, chosen_rows
from nrd_pyro.predict.posteriors import Sampled
from nrd_pyro.predict.predictor import Predictor

_ROWS = 100
# At this R-hat, chains differ from each other by about as much as each one wanders.
_DISAGREEING = 1.4


def split_r_hat(values: np.ndarray) -> np.ndarray:
    """For chains × draws × anything, with each chain taken as two halves (Gelman et al. 2013)."""
    half = values.shape[1] // 2
    halves = np.concatenate([values[:, :half], values[:, -half:]])
    within = halves.var(1, ddof=1).mean(0) + 1e-300
    return np.asarray(np.sqrt((half - 1) / half + halves.mean(1).var(0, ddof=1) / within))


def r_hat(predictor: Predictor, sample: Sample) -> float | None:
    """Of the function, at the median of some training rows. None if there are no chains."""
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
