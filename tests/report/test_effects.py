import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.feature_selection import RFE, SelectFromModel

from nrd_pyro import NRDClassifier, NRDRegressor, TableError
from nrd_pyro.report.effects import curve as curve_of
from nrd_pyro.report.effects import curve as effect_curve
from nrd_pyro.report.findings import left_out


@pytest.fixture(scope="module")
def trial():
    """The drug adds 1 at the north site and 3 at the south. `twin` only follows `age`."""
    rng, rows = np.random.default_rng(0), 300
    age, site = rng.normal(50, 10, rows), rng.choice(["north", "south"], rows)
    x = pd.DataFrame({"drug": rng.integers(0, 2, rows), "age": age, "site": site})
    x = x.assign(twin=age + rng.normal(0, 2, rows), luck=rng.normal(size=rows))
    y = x.drug * np.where(site == "south", 3, 1) - 0.2 * age + rng.normal(0, 0.5, rows)
    return x, y, NRDRegressor(keep=["drug", "luck"], random_state=0).fit(x, y)


def test_effects_are_signed_and_in_the_users_units(trial):
    x, _, model = trial
    table = model.effects()
    common, rare = x.site.value_counts().index
    assert list(table.index) == list(x) and table["change"]["site"] == f"{rare} vs {common}"
    assert table["estimate"]["age"] / table["step"]["age"] == pytest.approx(-0.2, rel=0.2)
    assert table["lower"]["drug"] < 1 + 2 * (x.site == "south").mean() < table["upper"]["drug"]
    assert (
        table["lower"]["twin"] < 0 < table["upper"]["twin"] and table["probability"]["age"] > 0.99
    )
    assert model.get_support().tolist() == [True, True, True, False, True]


def test_a_contrast_is_the_average_change_in_the_prediction(trial):
    x, _, model = trial
    by_hand = (model.predict(x.assign(age=55)) - model.predict(x.assign(age=45))).mean()
    assert model.contrast("age", 45, 55, corrected=False)["estimate"] == pytest.approx(by_hand)
    within = model.contrast("drug", 0, 1, within="site")
    assert within["estimate"].to_dict() == pytest.approx({"north": 1, "south": 3}, abs=0.3)
    for given, words in [
        (("site", "north", "east"), "no level 'east'"),
        (("age", 0, 500), "outside"),
    ]:
        with pytest.raises(TableError, match=words):
            model.contrast(*given)


def test_a_kept_effect_is_that_of_least_squares(quick):
    rng = np.random.default_rng(1)
    x = np.column_stack([rng.integers(0, 2, 200), rng.normal(size=(200, 3))])
    y = 0.2 * x[:, 0] + x[:, 1] + rng.normal(size=200)
    design = np.column_stack([x, np.ones(200)])
    estimate = np.linalg.lstsq(design, y, rcond=None)[0][0]
    error = np.linalg.inv(design.T @ design)[0, 0] ** 0.5
    found = quick(keep=[0], effort="normal").fit(x, y).contrast(0, 0, 1)
    assert found.estimate == pytest.approx(estimate, abs=0.4 * error)
    assert found.upper - found.lower == pytest.approx(3.92 * error, rel=0.25)


def test_curves_and_flags_stay_on_the_data(trial):
    x, _, model = trial
    places, draws, _ = effect_curve(model._fitted, 1)
    assert np.polyfit(places, draws.mean(0)[0], 1)[0] == pytest.approx(-0.2, rel=0.2)
    assert effect_curve(model._fitted, 0).names == ["0", "1"]
    far = model.predict_table(x[:2].assign(age=[65, 65], twin=[64, 40]))["far"]
    assert far[0] == "" and far[1] in ("age", "twin")


@pytest.mark.slow
def test_only_true_pairs_are_claimed(trial):
    assert trial[2].interactions()[["first", "second"]].to_numpy().tolist() == [["drug", "site"]]
    x, y = make_friedman1(300, 7, noise=1.0, random_state=100)
    pairs = NRDRegressor(random_state=0).fit(x, y).interactions()
    assert pairs[["first", "second"]].to_numpy().tolist() == [["x0", "x1"]]
    # The sd of the part of 10·sin(π·x0·x1) that is not additive is 1.34.
    assert (
        pairs["strength"][0] == pytest.approx(1.34, rel=0.3)
        and 0.85 < pairs.attrs["additive"] < 0.97
    )
    additive = NRDRegressor(random_state=0).fit(
        x, y - 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 3 * np.sin(6 * x[:, 0])
    )
    assert additive.interactions().empty and additive.interactions().attrs["additive"] > 0.97


def test_leave_one_out_is_that_of_least_squares(quick):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 8))
    y = 3 * x.sum(1) + rng.normal(size=40)
    found = left_out(quick(hidden=0, search="none", prior="single").fit(x, y)._fitted)
    design, y = np.column_stack([found.sample.codes, np.ones(40)]), found.sample.values[:, 0]
    hat = design @ np.linalg.pinv(design)
    assert found.mean[0] == pytest.approx(y - (y - hat @ y) / (1 - hat.diagonal()), abs=0.25)


@pytest.mark.slow
def test_leave_one_out_holds_for_classes_that_are_well_apart():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3400, 6))
    y = (x[:, 0] > 0.8) & (x[:, 1] + 0.05 * rng.normal(size=3400) < 0)
    # One fit's figure rests on its handful of rows near the border, so three are pooled,
    # and the same rows are scored by the fits that have not seen them.
    parts = [slice(start, start + 400) for start in (0, 400, 800)]
    models = [NRDClassifier(random_state=0).fit(x[part], y[part]) for part in parts]
    said = [left_out(model._fitted).log_density for model in models]
    seen = [
        model.log_density(x[part], y[part])
        for model in models
        for part in parts
        if part is not parts[models.index(model)]
    ]
    assert 0.5 < np.mean(said) / np.mean(seen) < 2


def test_weights_and_repeats_give_one_answer(quick, curve):
    (x, y), counts = curve, 1 + 4 * (curve[0][:, 0] > 1)
    weighted = quick(weight_kind="repeats").fit(x, y, counts)
    repeated = quick(weight_kind="repeats").fit(x.repeat(counts, 0), y.repeat(counts))
    assert weighted.effects().equals(repeated.effects()) and weighted.relevance().equals(
        repeated.relevance()
    )


def test_the_summary_leads_with_the_answer(trial):
    text = trial[2].summary()
    places = [text.index(words) for words in ("not seen", "95% interval", "drug with site")]
    assert places == sorted(places)
    assert "nats" not in text and "nats" in trial[2].summary(details=True)


def test_an_input_that_nothing_reads_does_not_stay(quick, curve):
    model = quick(prune=("hidden",)).fit(curve[0], np.random.default_rng(5).normal(size=60))
    assert model.structure_.size == 1 and not model.get_support().any()


def test_scikit_learns_selectors(quick, curve):
    assert SelectFromModel(quick(), threshold=0.1).fit(*curve).get_support().tolist() == [
        True,
        True,
        False,
    ]
    assert RFE(quick(hidden=2), n_features_to_select=2).fit(*curve).support_.tolist() == [
        True,
        True,
        False,
    ]


def test_a_curve_of_chances_stays_possible():
    x = np.random.default_rng(0).normal(size=(200, 2))
    model = NRDClassifier(effort="quick", random_state=0).fit(x, np.sin(2 * x[:, 0]) > x[:, 1])
    draws = curve_of(model._fitted, 0).draws
    assert draws.min() >= 0 and draws.max() <= 1 and np.ptp(draws.mean(0)[-1]) > 0.3
