"""Real tables, as geometric means of ratios to default CatBoost on one thread."""

import time
import warnings

import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.harness import Record, arguments, geometric_mean, rmse, run, show
from benchmarks.splits import SPLITS, Split, split, tables_of
from nrd_pyro import NRDClassifier, NRDRegressor
from nrd_pyro.tabular.prediction.diagnostics import mixing_of

OURS = ("normal", "quick", "thorough")
PEERS = ("linear", "gaussian process", "explainable boosting", "realmlp")
# These take minutes on a long table, and many times our time on a short one.
FIRST_SHORT_SPLITS_ONLY = ("gaussian process", "explainable boosting", "realmlp")
# The Gaussian process's gradient holds rows² × columns numbers.
MOST_PROCESS_COLUMNS = 16
MEASURES = ["seconds", "error", "small", "density", "cover", "effective"]


def error(predicted: np.ndarray, y: pd.Series, truth: pd.Series) -> float:
    """The root mean square error, or for probabilities the log loss."""
    if predicted.ndim == 1:
        return rmse(predicted, truth)
    of_truth = predicted[np.arange(len(truth)), np.searchsorted(np.unique(y), truth)]
    return float(-np.log(of_truth.clip(1e-15)).mean())


def ours(effort: str, data: Split, classes: bool) -> Record:
    """The time is for the whole fit and the prediction."""
    x, y, new, truth = data
    estimator = NRDClassifier if classes else NRDRegressor
    method = "predict_proba" if classes else "predict"
    start = time.process_time()
    model = estimator(effort=effort, n_jobs=1, random_state=0).fit(x, y)
    predicted = getattr(model, method)(new)
    record = {
        "seconds": time.process_time() - start,
        "error": error(predicted, y, truth),
        "small": error(getattr(model.best_network(), method)(new), y, truth),
    }
    if mixing := mixing_of(model._fitted.predictor, model._fitted.sample):
        record["effective"] = mixing.effective_draws
    if not classes:
        lower, upper = model.predict_interval(new)
        record["cover"] = truth.between(lower, upper).mean()
        record["density"] = model.log_density(new, truth).mean()
    return record


def peer(method: str, data: Split, classes: bool) -> Record:
    x, y, new, truth = data
    function = getattr(peers, method.replace(" ", "_"))
    given = (x, y, new, classes)
    if method == "linear" and classes:
        function = peers.logistic
        given = (x, y, new)
    elif method in ("linear", "gaussian process"):
        scaler = NRDRegressor(effort="quick", likelihood="gaussian", random_state=0).fit(x, y)
        given = (*data, scaler._fitted.predictor.targets.scales[0])
    start = time.process_time()
    prediction = function(*given)
    record = {"seconds": time.process_time() - start, "error": error(prediction.mean, y, truth)}
    if prediction.density is not None:
        record["density"] = prediction.density.mean()
        record["cover"] = prediction.covered.mean()
    return record


def measure(method: str, collection: str, name: str, task: str, number: int) -> Record:
    data = split(collection, name, task, number)
    classes = task == "classes"
    if method == "gaussian process" and (classes or data.x.shape[1] > MOST_PROCESS_COLUMNS):
        return {}
    with warnings.catch_warnings(action="ignore"):
        return (ours if method in OURS else peer)(method, data, classes)


def _row(results: pd.DataFrame, catboost: pd.DataFrame) -> Record:
    """Each table's mean over its splits, against CatBoost's over the same splits."""
    mine = results.groupby("name").mean()
    base = catboost.loc[results.index].groupby("name").mean()
    ratios = mine.error / base.error
    row = {
        "tables": len(mine),
        "error": f"{geometric_mean(ratios):.3f}",
        "CPU time": f"{geometric_mean(mine.seconds / base.seconds):.2f}",
        "worst table": f"{ratios.idxmax()} {ratios.max():.2f}",
    }
    if mine.small.notna().any():
        row["small network's error"] = f"{geometric_mean(mine.small / base.error):.2f}"
        row["effective draws"] = f"{mine.effective.median():.0f}"
    if mine.cover.notna().any():
        row["90% covers"] = f"{mine.cover.mean():.1%}"
        row["log density"] = f"{mine.density.mean():.3f}"
    return row


def main() -> None:
    usual = {"methods": ["normal", "quick"]}
    options = arguments(__doc__, usual, methods=[*OURS, *PEERS], tables=SPLITS)
    cases = [
        {"method": method, "collection": collection, "name": name, "task": task, "number": number}
        for collection in options.tables
        for number in range(SPLITS[collection])
        for name, task in tables_of(collection)
        for method in ("catboost", *options.methods)
        if method not in FIRST_SHORT_SPLITS_ONLY or (collection != "long" and not number)
    ]
    results = run("suite", measure, cases, options.jobs, warm=True).dropna(subset="error")
    results = results.set_index(["name", "number"])
    rows = []
    for (collection, task), group in results.groupby(["collection", "task"], sort=False):
        by_method = {m: part.reindex(columns=MEASURES) for m, part in group.groupby("method")}
        for method in options.methods:
            if method in by_method:
                head = {"set": f"{collection}, {task}", "method": method}
                rows.append(head | _row(by_method[method], by_method["catboost"]))
    show("Error and time, over CatBoost's", rows)


if __name__ == "__main__":
    main()
