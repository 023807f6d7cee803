import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from nrd_pyro.core import gamma
from nrd_pyro.nrd.activation import Moments


@given(st.floats(-6, 6), st.floats(1e-4, 30))
def test_moments_match_quadrature(centre, spread):
    def moment(power):
        def integrand(z):
            return math.erf((centre + z * spread**0.5) / 2**0.5) ** power * stats.norm.pdf(z)

        return integrate.quad(integrand, -9, 9)[0]

    moments = Moments(*torch.tensor([[centre], [spread]], dtype=torch.float64))
    assert moments.mean.item() == pytest.approx(moment(1), abs=1e-7)
    assert moments.variance.item() == pytest.approx(moment(2) - moment(1) ** 2, abs=1e-6)


@given(st.lists(st.floats(0.05, 50), min_size=4, max_size=4))
def test_gamma_divergence_matches_torch(values):
    a, b, c, d = torch.tensor(values, dtype=torch.float64)
    pair = torch.distributions.Gamma(a, b), torch.distributions.Gamma(c, d)
    assert torch.isclose(gamma.divergence(a, b, c, d), torch.distributions.kl_divergence(*pair))
