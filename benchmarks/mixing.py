"""Whether the chains of `to_arviz()` agree, on 400 rows of each narrow suite regression."""

import time
import warnings

import arviz as az
from sklearn.exceptions import ConvergenceWarning

from benchmarks.harness import Record, arguments, run, show
from benchmarks.splits import split, tables_of
from nrd_pyro import NRDRegressor

ROWS = 400
MOST_COLUMNS = 16
LIMIT = 1.05


def measure(name: str) -> Record:
    x, y, _, _ = split("suite", name, "regression", 0, ROWS)
    if x.shape[1] > MOST_COLUMNS:
        return {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = NRDRegressor(n_jobs=1, random_state=0).fit(x, y)
        start = time.process_time()
        data = model.to_arviz()
    seconds = time.process_time() - start
    r_hat = az.rhat(data)
    return {
        "seconds": seconds,
        "inputs' R-hat": float(r_hat["input_precision"].max()),
        "their least draws": float(az.ess(data)["input_precision"].min()),
        "worst R-hat": max(float(each.max()) for each in r_hat.data_vars.values()),
        "warned": any(each.category is ConvergenceWarning for each in caught),
    }


def main() -> None:
    cases = [{"name": name} for name, task in tables_of("suite") if task == "regression"]
    results = run("mixing", measure, cases, arguments(__doc__).jobs, warm=True).dropna()
    show("Each table", results.round(3).to_dict("records"))
    agreeing = results[results["inputs' R-hat"] <= LIMIT]
    unwarned = (results["worst R-hat"] > LIMIT) & ~results["warned"].astype(bool)
    summary = {
        "tables": len(results),
        "inputs agree": len(agreeing),
        "their least draws": agreeing["their least draws"].quantile([0, 0.5]).round().tolist(),
        "fail with no warning": int(unwarned.sum()),
        "most CPU seconds": round(results["seconds"].max()),
    }
    show("In all", [summary])


if __name__ == "__main__":
    main()
