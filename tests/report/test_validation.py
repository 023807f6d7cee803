import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from nrd_pyro import NRDClassifier


def test_measures_for_numbers_on_new_rows_and_by_folds(quick, curve):
    x, y = curve
    model = quick().fit(x[:40], y[:40])
    table = model.validate(x[40:], y[40:])
    assert table.estimate["r2"] == pytest.approx(metrics.r2_score(y[40:], model.predict(x[40:])))
    assert list(table.index) == ["r2", "rmse", "coverage"]
    assert table.lower["rmse"] < table.estimate["rmse"] < table.upper["rmse"] < table.linear["rmse"]
    assert 0.08 < model.validate(folds=3).estimate["rmse"] < 0.25


def test_measures_for_a_rare_class_are_scikit_learns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2))
    y = rng.random(3000) < expit(1.5 * x[:, 0] - 4)
    model = NRDClassifier(effort="quick", random_state=0).fit(x[:1000], y[:1000])
    chance = model.predict_proba(x[1000:])[:, 1]
    logit = np.log(chance / (1 - chance))[:, None]
    expected = {
        "auc": metrics.roc_auc_score(y[1000:], chance),
        "brier": metrics.brier_score_loss(y[1000:], chance),
        "log_loss": metrics.log_loss(y[1000:], chance),
        "calibration_slope": LogisticRegression(C=1e9, tol=1e-9).fit(logit, y[1000:]).coef_.item(),
    }
    table = model.validate(x[1000:], y[1000:])
    assert table.estimate[list(expected)].to_dict() == pytest.approx(expected, rel=1e-3)
    assert table.lower["calibration_intercept"] < table.upper["calibration_intercept"]
    assert "AUC" in model.summary() and "% right" not in model.summary()


@pytest.mark.filterwarnings("ignore:.*repeat another")
@pytest.mark.parametrize(("rows", "columns", "copies"), [(40, 60, 1), (25, 4, 3)])
def test_the_headline_does_not_flatter_noise(rows, columns, copies, quick):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, columns + 1))).add_prefix("x")
    table = pd.concat([table] * copies, ignore_index=True)
    summary = quick().fit(table.iloc[:, 1:], table.x0).summary()
    headline = next(line for line in summary.splitlines() if line.startswith("Held out"))
    assert "R²" not in headline or float(headline.split("R² ")[1].split(";")[0]) < 0.2
