"""Bayes factors for giving a network one more term, from its linearisation at the posterior mean.

With s the log likelihood's slope along the term and v its curvature, once the network's own weights
have adapted, a prior variance w gives ln BF = ½·s²w/(1 + vw) − ½·ln(1 + vw).
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from nrd_pyro.nrd.moves.proposals import residuals
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.sweep.joint import output_jacobians
from nrd_pyro.nrd.sweep.rows import Rows

# A term's prior variances, over the noise's. A term that was large would have been kept.
_PRIOR_VARIANCES = np.array([0.015, 0.06, 0.25])
# The prior shares of a line, a square, and a product with one of the steepest few kept inputs.
_SHARES = 0.75, 0.15, 0.1
_PARTNERS = 4


def _standard(columns: np.ndarray) -> np.ndarray:
    centred = columns - columns.mean(0)
    return np.asarray(centred / (centred.std(0) + 1e-9))


@dataclass
class SingleEffects:
    """`gradient` and `tau` are outputs × rows. `x` and each `explained` are rows × columns.

    The columns of `explained` span what the model can already fit, as far as its prior lets it.
    """

    x: np.ndarray
    owners: np.ndarray
    partners: np.ndarray
    gradient: np.ndarray
    tau: np.ndarray
    weight: np.ndarray
    explained: list[np.ndarray]

    @classmethod
    def of(cls, posterior: Posterior, rows: Rows) -> "SingleEffects":
        structure = posterior.structure
        batch, terms = residuals(posterior, rows)
        x = batch.x.T
        weight = batch.weight.numpy()
        gradient = terms.gradient.numpy() * weight
        tau = terms.tau.numpy() * weight
        explained = []
        for jacobian, curvature in zip(output_jacobians(posterior, batch), tau, strict=True):
            weighted = jacobian * curvature[:, None]
            precision = weighted.T @ jacobian + np.diag(posterior.prior_precision.numpy())
            sizes, axes = np.linalg.eigh(precision)
            explained.append(weighted @ axes / np.sqrt(sizes.clip(min=1e-12 * sizes[-1])))
        standard = _standard(x.numpy())
        kept = standard[:, structure.columns(structure.inputs)]
        output = posterior.model.function(posterior.mean, x)[0].numpy()
        steepest = np.argsort(-np.abs(kept.T @ _standard(output)).max(1))[:_PARTNERS]
        owners = np.repeat(np.arange(len(structure.widths)), structure.widths)
        return cls(standard, owners, kept[:, steepest], gradient, tau, weight, explained)

    def _log_factors(self, terms: np.ndarray) -> np.ndarray:
        """For each input, of all its columns' terms together."""
        by_variance = np.zeros((len(_PRIOR_VARIANCES), terms.shape[1]))
        for gradient, tau, explained in zip(self.gradient, self.tau, self.explained, strict=True):
            whole = tau @ terms**2 + 1e-12
            curvature = (whole - ((explained.T @ terms) ** 2).sum(0)).clip(min=1e-3 * whole)
            # Skewed or uneven noise makes a slope vary more than its curvature says.
            dispersion = ((gradient**2 / self.weight) @ terms**2 / whole).clip(min=1)
            squared_z = (gradient @ terms) ** 2 / (curvature * dispersion)
            signal = _PRIOR_VARIANCES[:, None] * curvature * self.weight.sum() / (tau.sum() + 1e-12)
            by_variance += (squared_z * signal / (1 + signal) - np.log1p(signal)) / 2
        by_input = np.array([np.bincount(self.owners, each) for each in by_variance])
        return np.asarray(special.logsumexp(by_input, 0) - np.log(len(by_input)))

    def log_factors(self) -> np.ndarray:
        """For each input, averaged over the kinds of term."""
        line, square, product = _SHARES
        tame = self.x.clip(-3, 3)
        terms = [
            self.x,
            _standard(tame**2),
            *(_standard(tame * p[:, None]) for p in self.partners.T),
        ]
        shares = [line, square, *np.full(len(terms) - 2, product / max(1, len(terms) - 2))]
        factors = np.array([self._log_factors(each) for each in terms])
        return np.asarray(special.logsumexp(factors, 0, np.array(shares)[:, None] / sum(shares)))

    def admit(self, id: int) -> None:
        """Add this input's line and square to the model, so its stand-ins lose their evidence."""
        columns = self.x[:, self.owners == id]
        for term in np.hstack([columns, _standard(columns.clip(-3, 3) ** 2)]).T:
            for k, (tau, explained) in enumerate(zip(self.tau, self.explained, strict=True)):
                free = tau * term - explained @ (explained.T @ term)
                precision = max(term @ free, 0.0) + tau.mean() / _PRIOR_VARIANCES[-1] + 1e-12
                self.gradient[k] -= free * (self.gradient[k] @ term) / precision
                self.explained[k] = np.column_stack([explained, free / precision**0.5])
