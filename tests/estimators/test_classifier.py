import numpy as np
import pytest
from sklearn.datasets import make_moons

from nrd_pyro import NRDClassifier, TableError


def fit(x, y):
    return NRDClassifier(effort="quick", random_state=0).fit(x, y)


def test_named_classes(flower_model, flowers):
    x, y = flowers
    chances = flower_model.predict_proba(x)
    assert flower_model.score(x, y) > 0.95 and chances.sum(1) == pytest.approx(1)
    own = chances[np.arange(150), np.searchsorted(flower_model.classes_, y)]
    assert np.exp(flower_model.log_density(x, y)) == pytest.approx(own)


def test_two_moons_among_noise():
    x, y = make_moons(300, noise=0.2, random_state=100)
    model = fit(np.hstack([x, np.random.default_rng(0).normal(size=(300, 20))]), y)
    assert model.get_support(indices=True).tolist() == [0, 1]


def test_separable_classes_are_not_certain():
    x = np.linspace(-1, 1, 40)[:, None]
    chances = fit(x, x[:, 0] > 0).predict_proba([[-1.0], [0.0], [1.0]])[:, 1]
    assert 0 < chances[0] < 0.05 and 0.3 < chances[1] < 0.7 and 0.95 < chances[2] < 1


def test_a_rare_class_and_an_imbalance():
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1, 2], [50, 50, 3])
    x = np.array([[0, 0], [4, 0], [0, 7]])[y] + rng.normal(size=(103, 2))
    assert fit(x, y).predict_proba(x)[-3:, 2].min() > 0.4
    y = np.arange(510) < 10
    x = rng.normal(size=(510, 2)) + 2 * y[:, None]
    assert fit(x, y).predict_proba(x)[:, 1].mean() == pytest.approx(1 / 51, rel=0.3)


@pytest.mark.parametrize(
    ("y", "message"),
    [(["a"] * 60, "one class"), (np.arange(60) / 7, "continuous"), (np.arange(60), "limit is 50")],
)
def test_targets_that_are_not_classes(y, message, curve):
    with pytest.raises(TableError, match=message):
        fit(curve[0], y)
