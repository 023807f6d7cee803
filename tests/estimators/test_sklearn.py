import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from nrd_pyro import NRDClassifier, NRDRegressor

# Most checks are of the interface, which needs no sampler.
SMALL = {"hidden": 0, "search": "none"}
FITTING = ("idempotent", "invariance", "pickle", "one_sample", "1sample", "weights_list")


@parametrize_with_checks([NRDRegressor(**SMALL), NRDClassifier(**SMALL)])
def test_estimator_checks(estimator, check):
    if any(word in check.func.__name__ for word in FITTING):
        estimator = clone(estimator).set_params(hidden=1, search="grow", effort="quick")
    check(estimator)


def test_pipelines_and_searches_with_several_jobs(quick, curve):
    pipeline = make_pipeline(StandardScaler(), quick(hidden=2))
    assert cross_val_score(pipeline, *curve, cv=2, n_jobs=2).min() > 0.9
    search = GridSearchCV(pipeline, {"nrdregressor__prior": ["ard", "nrd"]}, cv=2, n_jobs=2).fit(
        *curve
    )
    assert search.best_score_ > 0.9


def test_one_worker_or_two_give_the_same_network(quick, curve):
    one, two = (quick(restarts=3, n_jobs=jobs).fit(*curve) for jobs in (1, 2))
    assert one.structure_ == two.structure_
    assert np.array_equal(one.predict(curve[0], True), two.predict(curve[0], True))
