import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nrd_pyro.tables.scaling import PIVOTS, Scale, without_outliers

SKEWED = np.random.default_rng(0).lognormal(size=200)


@given(st.sampled_from([None, *PIVOTS]), st.sampled_from([1, -1]), st.floats(-50, 50))
def test_inverse_and_jacobian(pivot, sign, value):
    scale, values = Scale.of(sign * SKEWED, pivot), np.array([value - 1e-6, value, value + 1e-6])
    standard = scale.forward(values)
    assert scale.inverse(standard) == pytest.approx(values, abs=1e-9)
    assert np.exp(scale.log_slope(values))[1] == pytest.approx(
        (standard[2] - standard[0]) / 2e-6, rel=1e-3
    )


@given(st.sampled_from([None, *PIVOTS]), st.floats(-150, 150), st.floats(-100, 100))
def test_units_and_origin_do_not_matter(pivot, power, origin):
    other = (SKEWED + origin) * 10.0**power
    assert Scale.of(other, pivot).forward(other) == pytest.approx(
        Scale.of(SKEWED, pivot).forward(SKEWED), abs=1e-8
    )


def test_only_far_values_are_outliers():
    assert len(without_outliers(SKEWED)) == 200
    assert len(without_outliers(np.append(np.zeros(200), [1, 50]))) == 202
    assert without_outliers(np.append(SKEWED, [-9999, 1e6])).tolist() == sorted(SKEWED)
