"""32 real tables, as geometric means of ratios to default CatBoost on one thread."""

import time
import warnings

import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.harness import DATA, Record, arguments, rmse, run, show
from nrd_pyro import NRDClassifier, NRDRegressor
from nrd_pyro.report.summary import held_out

OURS = ("normal", "quick", "thorough")
PEERS = ("linear", "gaussian process", "explainable boosting")
# Tables with fewer rows are averaged over two splits.
FEW_ROWS = 450
# The Gaussian process's gradient holds rows² × columns numbers.
MOST_PROCESS_COLUMNS = 16


def split(
    name: str, task: str, number: int
) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame, pd.Series]:
    table = pd.read_csv(DATA / "suite" / task / f"{name}.csv")
    order, rows = (
        np.random.default_rng(number).permutation(len(table)),
        min(1000, int(0.7 * len(table))),
    )
    train, test = table.iloc[order[:rows]], table.iloc[order[rows : rows + 2000]]
    return train.iloc[:, :-1], train.iloc[:, -1], test.iloc[:, :-1], test.iloc[:, -1]


def error(predicted: np.ndarray, y: pd.Series, truth: pd.Series) -> float:
    """The root mean square error, or for probabilities the log loss."""
    if predicted.ndim == 1:
        return rmse(predicted, truth)
    return float(
        -np.log(
            predicted[np.arange(len(truth)), np.searchsorted(np.unique(y), truth)].clip(1e-15)
        ).mean()
    )


def ours(effort: str, name: str, task: str, number: int) -> Record:
    x, y, new, truth = split(name, task, number)
    kind, method = (
        (NRDClassifier, "predict_proba") if task == "classes" else (NRDRegressor, "predict")
    )
    start, model = time.process_time(), kind(effort=effort, n_jobs=1, random_state=0)
    predicted = getattr(model.fit(x, y), method)(new)
    found = {"seconds": time.process_time() - start, "error": error(predicted, y, truth)}
    found["small"] = error(getattr(model.best_network(), method)(new), y, truth)
    found["density"], said = float(model.log_density(new, truth).mean()), held_out(model._fitted)
    if task == "classes":
        return found | {"said": -said["log_density"]}
    lower, upper = model.predict_interval(new)
    return found | {
        "said": said["rmse"][0],
        "cover": float(np.mean((lower <= truth) & (truth <= upper))),
    }


def peer(method: str, name: str, task: str, number: int) -> Record:
    (x, y, new, truth), classes = split(name, task, number), task == "classes"
    if method in ("linear", "gaussian process") and not classes:
        own = (
            NRDRegressor(effort="quick", noise="gaussian", random_state=0)
            .fit(x, y)
            ._fitted.predictor
        )
    start = time.process_time()
    if method in ("catboost", "explainable boosting"):
        found = getattr(peers, method.replace(" ", "_"))(x, y, new, classes)
    elif classes:
        found = peers.logistic(x, y, new)
    else:
        found = getattr(peers, method.replace(" ", "_"))(x, y, new, truth, own.targets.scales[0])
    record = {"seconds": time.process_time() - start, "error": error(found.mean, y, truth)}
    return (
        record
        if found.density is None
        else record | {"density": found.density.mean(), "cover": found.covered.mean()}
    )


def measure(method: str, **table: Record) -> Record:
    with warnings.catch_warnings(action="ignore"):
        return (ours if method in OURS else peer)(method, **table)


def _geometric(ratios: pd.Series) -> str | None:
    return f"{np.exp(np.log(ratios).mean()):.3f}" if ratios.notna().any() else None


def main() -> None:
    options = arguments(__doc__, usual=["normal", "quick"], methods=[*OURS, *PEERS])
    cases = [
        {"method": method, "name": table.name, "task": table.task, "number": number}
        for table in pd.read_csv(DATA / "suite" / "index.csv").itertuples()
        for number in range(2 if table.rows < FEW_ROWS else 1)
        for method in ("catboost", *options.methods)
        if method != "gaussian process"
        or (table.task != "classes" and table.inputs <= MOST_PROCESS_COLUMNS)
    ]
    found = (
        run("suite", measure, cases, options.jobs, warm=True)
        .groupby(["task", "method", "name"])
        .mean()
    )
    for task, tables in found.groupby("task", sort=False):
        base, rows = tables.loc[task, "catboost"], []
        for method in options.methods:
            if method not in tables.loc[task].index:
                continue
            own = tables.loc[task, method]
            row = {
                "method": method,
                "tables": len(own),
                "error": _geometric(own.error / base.error),
            }
            row["CPU time"] = _geometric(own.seconds / base.seconds)
            row["small network's error"] = _geometric(own.small / base.error)
            row["leave-one-out error, over the test's"] = _geometric(own.said / own.error)
            if task != "classes" and own.density.notna().any():
                row["log density, less normal's"] = (
                    f"{(own.density - tables.loc[task, 'normal'].density).mean():+.3f}"
                )
                row["90% covers"] = f"{own.cover.mean():.1%}"
            rows.append(row)
        show(f"{task.capitalize()}; CatBoost takes {_geometric(base.seconds)} s", rows)
        ratios = (tables.loc[task, "normal"].error / base.error).sort_values()
        print("\n" + ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items()))


if __name__ == "__main__":
    main()
