import doctest

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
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


@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        (NRDRegressor(), estimator_checks.check_regressors_train),
        (NRDRegressor(), estimator_checks.check_fit_idempotent),
        (NRDRegressor(), estimator_checks.check_estimators_pickle),
        (NRDRegressor(), estimator_checks.check_methods_subset_invariance),
        (NRDClassifier(), estimator_checks.check_classifiers_train),
        (NRDClassifier(), estimator_checks.check_methods_sample_order_invariance),
    ],
)
def test_the_main_checks_under_the_defaults(estimator, check):
    check(type(estimator).__name__, estimator)


@pytest.mark.slow
def test_pipelines_and_searches_with_several_jobs(quick, curve):
    pipeline = make_pipeline(StandardScaler(), quick(hidden=2))
    assert cross_val_score(pipeline, *curve, cv=2, n_jobs=2).min() > 0.9
    search = GridSearchCV(pipeline, {"nrdregressor__prior": ["ard", "nrd"]}, cv=2, n_jobs=2).fit(
        *curve
    )
    assert search.best_score_ > 0.9


@pytest.mark.slow
def test_one_worker_or_two_give_the_same_network(quick, curve):
    one, two = (quick(restarts=3, n_jobs=jobs).fit(*curve) for jobs in (1, 2))
    assert one.structure_ == two.structure_
    assert np.array_equal(one.predict(curve[0], True), two.predict(curve[0], True))


@pytest.mark.parametrize("estimator", [NRDRegressor, NRDClassifier])
def test_the_docstrings_example(estimator):
    scope = {estimator.__name__: estimator}
    example = doctest.DocTestParser().get_doctest(estimator.__doc__, scope, "example", None, 0)
    results = doctest.DocTestRunner().run(example)
    assert results.attempted and not results.failed
