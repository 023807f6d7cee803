"""How well chains have mixed (Vehtari et al. 2021). Values are chains × draws × quantities."""

import numpy as np


def _halves(values: np.ndarray) -> np.ndarray:
    half = values.shape[1] // 2
    return np.concatenate([values[:, :half], values[:, -half:]])


def _variances(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance within a chain, and the posterior's as all chains together estimate it."""
    length = chains.shape[1]
    within = chains.var(1, ddof=1).mean(0) + 1e-300
    return within, within * (length - 1) / length + chains.mean(1).var(0, ddof=1)


def split_r_hat(values: np.ndarray) -> np.ndarray:
    within, total = _variances(_halves(values))
    return np.asarray(np.sqrt(total / within))


def effective_draws(values: np.ndarray) -> np.ndarray:
    """The draws over their autocorrelation time, summed by Geyer's initial monotone sequence."""
    chains = _halves(values)
    count, length = chains.shape[:2]
    within, total = _variances(chains)
    spectrum = np.fft.rfft(chains - chains.mean(1, keepdims=True), 2 * length, 1)
    autocovariance = np.fft.irfft(np.abs(spectrum) ** 2, axis=1)[:, :length].mean(0) / length
    correlation = 1 - (within - autocovariance) / total
    correlation[0] = 1
    pairs = correlation[: length // 2 * 2].reshape(length // 2, 2, -1).sum(1)
    time = 2 * np.minimum.accumulate(pairs).clip(min=0).sum(0) - 1
    return np.asarray(count * length / time.clip(min=1))
