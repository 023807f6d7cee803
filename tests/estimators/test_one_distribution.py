"""Every answer reads one mixture, whose mean is a mean; and copies add no evidence."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate

from nrd_pyro import NRDClassifier, NRDRegressor, TableWarning
from nrd_pyro.tables.copies import original_shares

seeds = st.integers(0, 10**6)


def fitted(x, y, **given):
    with warnings.catch_warnings(action="ignore", category=TableWarning):
        return NRDRegressor(effort="quick", random_state=0, **given).fit(x, y)


@pytest.fixture(scope="module", params=["plain", "log", "student"])
def trend(request):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (150, 1))
    noise = rng.standard_t(3, 150) if request.param == "student" else rng.normal(size=150)
    y = 2 * x[:, 0] + 0.1 * noise
    return fitted(x, np.exp(2 * y) if request.param == "log" else y)


@given(place=st.floats(0, 1.6) | st.floats(-4, 6), level=st.floats(0.02, 0.98))
def test_quantiles_chances_and_densities_agree_at_any_distance(trend, place, level):
    row = np.array([[place]])
    with warnings.catch_warnings(action="ignore", category=TableWarning):
        low, high = np.ravel(trend.predict_quantiles(row, [0.01, level]))
        above = np.ravel(trend.predict_survival(row, [high]))[0]
        grid = np.ravel(trend.predict_quantiles(row, np.linspace(0.01, level, 200)))
        grid = np.interp(np.linspace(0, 199, 1500), np.arange(200), grid)
        density = np.exp(trend.log_density(row.repeat(len(grid), 0), grid))
    assert above == pytest.approx(1 - level, abs=1e-3) and low < high
    assert integrate.trapezoid(density, grid) == pytest.approx(level - 0.01, abs=0.02)


@pytest.mark.parametrize("times", [30, 1e3, 1e9, -1e3])
def test_a_mistyped_cell_gets_a_mean_near_the_targets(trend, times):
    usual = trend.predict(np.linspace(0, 1, 20)[:, None])
    with pytest.warns(TableWarning, match="range of 'x0'"):
        mistyped = trend.predict(np.full((20, 1), times))
    assert usual.min() - np.ptp(usual) < mistyped[0] < usual.max() + np.ptp(usual)


@pytest.mark.slow
@settings(max_examples=6)
@given(
    seed=seeds, share=st.floats(0.03, 0.15), size=st.floats(10, 200), sign=st.sampled_from([1, -1])
)
def test_rare_large_values_count_in_every_mean(seed, share, size, sign):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(400, 2))
    large = (rng.random(400) < share) * rng.gamma(4, size / 4, 400)
    y = x[:, 0] + rng.normal(size=400) + sign * large
    assert_means_are_means(fitted(x, y), x, y)


@pytest.mark.slow
@settings(max_examples=6)
@given(seed=seeds, skew=st.floats(0.3, 1.2), counts=st.booleans())
def test_skewed_targets_keep_their_mean(seed, skew, counts):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(300, 2))
    y = np.exp(0.8 * x[:, 0] + 0.5 * x[:, 1] + skew * rng.normal(size=300))
    y = rng.poisson(y) if counts else y
    assert_means_are_means(fitted(x, y), x, y)


def assert_means_are_means(model, x, y):
    error = y.std() / len(y) ** 0.5
    means = {
        "wide": model.predict(x).mean(),
        "small": model.best_network().predict(x).mean(),
        "one weight": model.best_network(max_weights=1).predict(x).mean(),
        "base": float(np.ravel(model.explain(x[:1]).base)[0]),
    }
    assert means == pytest.approx(dict.fromkeys(means, y.mean()), abs=2 * error)


@pytest.mark.parametrize("values", [(5, 6), (-1, 1), (0.25, 1000.5), (100, 101), (0, 7)])
def test_a_target_of_two_values_is_predicted_between_them(values):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(80, 2))
    y = np.where(x[:, 0] + 0.3 * rng.normal(size=80) > 0, values[1], values[0])
    model = fitted(x, y)
    predicted = model.predict(rng.normal(size=(200, 2)))
    assert values[0] <= predicted.min() < predicted.max() <= values[1]
    assert model.predict(x).mean() == pytest.approx(y.mean(), abs=0.05 * np.ptp(values))


@pytest.mark.parametrize("times", [10, 100, 10_000])
def test_large_rows_on_the_same_line_are_real(times):
    rng = np.random.default_rng(2)
    x = rng.uniform(1, 10, (200, 1))
    x[:6] *= times
    y = 3 * x[:, 0] + rng.normal(size=200)
    assert fitted(x, y).predict(x[:6]) == pytest.approx(y[:6], rel=0.1)


def test_a_mistyped_training_cell_does_not_flatten_the_line():
    rng = np.random.default_rng(2)
    x = rng.uniform(1, 10, (200, 1))
    y = 3 * x[:, 0] + rng.normal(size=200)
    x[0] *= 1000
    assert fitted(x, y).predict([[2.0], [9.0]]) == pytest.approx([6, 27], abs=0.7)


@given(seed=seeds, copied=st.integers(1, 200), most=st.integers(2, 60), classes=st.booleans())
def test_each_row_counts_once_under_any_pattern_of_copies(seed, copied, most, classes):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(200, 3))
    y = rng.integers(0, 2, (200, 1)) * 1.0 if classes else rng.normal(size=(200, 1))
    counts = np.ones(200, int)
    # The agreement of a few pairs in a class is no more than chance.
    copied = max(copied, 20) if classes else copied
    counts[:copied] = rng.integers(2, most + 1, copied)
    rows = rng.permutation(np.repeat(np.arange(200), counts))
    shares = original_shares(x[rows], y[rows], np.ones(len(rows)))
    assert np.bincount(rows, shares) == pytest.approx(np.ones(200))


@given(seed=seeds, chance=st.floats(0.005, 0.5), levels=st.integers(3, 12))
def test_real_repeats_of_a_rare_outcome_are_all_evidence(seed, chance, levels):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, levels, (2000, 2)) * 1.0
    y = (rng.random((2000, 1)) < chance) * 1.0
    assert original_shares(x, y, np.ones(2000)).min() == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_sure_set_holds_the_true_input_among_near_copies(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(150, 1)) + 0.03 * rng.normal(size=(150, 12))
    x = pd.DataFrame(x, columns=[f"copy{n}" for n in range(12)])
    relevance = fitted(x, x["copy7"] + rng.normal(size=150)).relevance()
    sure = relevance[relevance["set_probability"] > 0.99]
    assert "copy7" in sure.index


def test_class_weights_may_name_an_absent_class(curve):
    weights = {False: 1, True: 3, "never": 2}
    model = NRDClassifier(effort="quick", class_weight=weights, random_state=0)
    assert "True ×3" in model.fit(curve[0], curve[1] > 0).summary()


def test_a_mask_is_a_mask(curve):
    model = fitted(*curve, drop=[False, False, True])
    assert model.relevance().index.tolist() == ["x0", "x1"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_a_rare_large_input_leaves_the_mean_of_a_skewed_target_sane(seed):
    rows = 6000
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 7))
    x[:, 3:] = 0
    for column in range(3, 7):
        x[rng.choice(rows, 2), column] = rng.uniform(1, 9, 2)
    x[0, 3:] = 8
    noise = 0.25 * np.exp(0.4 * x[:, 2]) * rng.standard_t(8, rows)
    y = np.exp(0.6 * x[:, 0] + 0.3 * np.tanh(x[:, 1]) + noise)
    predicted = NRDRegressor(random_state=seed).fit(x, y).predict(x)
    assert predicted.max() < 2 * y.max()
    assert predicted[1:].mean() == pytest.approx(y.mean(), rel=0.02)
