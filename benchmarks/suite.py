"""Real tables, as geometric means of ratios to default CatBoost on one thread."""

import time
import warnings

import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.harness import Record, arguments, geometric_mean, rmse, run, show
from benchmarks.splits import SPLITS, Split, split, tables_of
from nrd_pyro import NRDClassifier, NRDRegressor
from nrd_pyro.predict.diagnostics import mixing_of

OURS = ("normal", "quick", "thorough")
READABLE = ("lasso", "additive", "explainable boosting", "operon")
# These take minutes on a long table, and many times our time on a short one.
FIRST_SHORT_SPLITS_ONLY = ("gaussian process", "realmlp", *READABLE)
PEERS = ("linear", *FIRST_SHORT_SPLITS_ONLY)
# The Gaussian process's gradient holds rows² × columns numbers.
MOST_PROCESS_COLUMNS = 16
MEASURES = ["seconds", "error", "size", "density", "cover", "effective"]
BUDGETS = {"small": {}, "within 2%": {"within": 0.02}}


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
    record = {"seconds": time.process_time() - start, "error": error(predicted, y, truth)}
    for name, budget in BUDGETS.items() if effort == "normal" else ():
        small = model.best_network(**budget)
        record[f"{name}: seconds"] = time.process_time() - start
        record[f"{name}: error"] = error(getattr(small, method)(new), y, truth)
        record[f"{name}: size"] = small.n_weights_
        record[f"{name}: expected"] = 1 + (small._fitted.extra_error or 0)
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
    record["size"] = prediction.size
    if prediction.density is not None:
        record["density"] = prediction.density.mean()
        record["cover"] = prediction.covered.mean()
    return record


def measure(method: str, collection: str, name: str, task: str, number: int) -> Record:
    data = split(collection, name, task, number)
    classes = task == "classes"
    if method == "gaussian process" and (classes or data.x.shape[1] > MOST_PROCESS_COLUMNS):
        return {}
    if method == "operon" and classes:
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
    if mine["size"].notna().any():
        row["numbers"] = f"{geometric_mean(mine['size']):.0f}"
    if mine.effective.notna().any():
        row["effective draws"] = f"{mine.effective.median():.0f}"
    if mine.cover.notna().any():
        row["90% covers"] = f"{mine.cover.mean():.1%}"
        row["log density"] = f"{mine.density.mean():.3f}"
    return row


def _small_rows(results: pd.DataFrame, catboost: pd.DataFrame) -> list[Record]:
    """Each budget's row, with its error over the wide network's: as expected, and as tested."""
    rows = []
    for name in BUDGETS:
        small = results.filter(like=f"{name}: ")
        small = small.rename(columns=lambda column: column.partition(": ")[2])
        over_wide = {
            "expected over wide": f"{geometric_mean(small.expected):.3f}",
            "tested over wide": f"{geometric_mean(small.error / results.error):.3f}",
        }
        rows.append({"method": name} | _row(small.reindex(columns=MEASURES), catboost) | over_wide)
    return rows


def main() -> None:
    usual = {"methods": ["normal"], "tables": ["suite", "fresh", "long"]}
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
        by_method = dict(list(group.groupby("method")))
        catboost = by_method["catboost"].reindex(columns=MEASURES)
        for method in (each for each in options.methods if each in by_method):
            head = {"set": f"{collection}, {task}", "method": method}
            rows.append(head | _row(by_method[method].reindex(columns=MEASURES), catboost))
            if method == "normal":
                rows += [head | row for row in _small_rows(by_method[method], catboost)]
    show("Error and time, over CatBoost's", rows)


if __name__ == "__main__":
    main()
