"""Test error, log density and coverage on nine UCI sets, beside published figures and peers."""

import time
import warnings

import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.harness import Record, arguments, rmse, run, show, uci_split, with_error
from nrd_pyro import NRDRegressor

# Splits, then the published log densities of MC dropout (Gal 2018) and HMC (Bui et al. 2016).
SETS = {
    "boston": (20, -2.40, -2.27),
    "concrete": (20, -2.93, -2.72),
    "energy": (20, -1.21, -0.93),
    "wine": (20, -0.93, -0.91),
    "yacht": (20, -1.25, -1.62),
    "kin8nm": (3, 1.14, 1.35),
    "naval": (3, 4.45, 7.31),
    "power": (3, -2.80, -2.70),
    "protein": (3, -2.87, -2.77),
}
# On the other sets, a Gaussian process takes from minutes to hours.
PROCESS_SETS = ("yacht",)


def measure(data: str, split: int) -> Record:
    x, y, new, truth = uci_split(data, split)
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        model = NRDRegressor(random_state=split, n_jobs=1).fit(x, y)
        results = {"rmse": rmse(model.predict(new), truth), "seconds": time.process_time() - start}
        lower, upper = model.predict_interval(new)
        results["density"] = float(model.log_density(new, truth).mean())
        results["cover"] = float(np.mean((lower <= truth) & (truth <= upper)))
        results["small"] = rmse(model.best_network().predict(new), truth)
        frames = pd.DataFrame(x).add_prefix("x"), y, pd.DataFrame(new).add_prefix("x")
        results["catboost"] = rmse(peers.catboost(*frames, False).mean, truth)
        if data in PROCESS_SETS:
            scale = model._fitted.predictor.targets.scales[0]
            process = peers.gaussian_process(*frames, truth, scale)
            results |= {"process": rmse(process.mean, truth), "its": process.density.mean()}
    return results


def main() -> None:
    options = arguments(__doc__, sets=SETS)
    cases = [{"data": d, "split": s} for d in options.sets for s in range(SETS[d][0])]
    results, rows = run("uci", measure, cases, options.jobs, warm=True), []
    for data in options.sets:
        of_set, (_, dropout, hmc) = results[results.data == data], SETS[data]
        rows.append(
            {
                "set": data,
                "splits": len(of_set),
                "RMSE": f"{of_set.rmse.mean():.3g}",
                "small network's": f"{of_set.small.mean():.3g}",
                "CatBoost's": f"{of_set.catboost.mean():.3g}",
                "log density": with_error(of_set.density, ".3f"),
                "over dropout": f"{of_set.density.mean() - dropout:+.2f}",
                "over HMC": f"{of_set.density.mean() - hmc:+.2f}",
                "90% covers": f"{of_set.cover.mean():.1%}",
                "CPU s": f"{of_set.seconds.mean():.0f}",
            }
        )
        if data in PROCESS_SETS:
            error, density = of_set[["process", "its"]].mean()
            print(f"{data}: a Gaussian process has {error:.3g}, {density:+.2f}")
    show("UCI regression", rows)


if __name__ == "__main__":
    main()
