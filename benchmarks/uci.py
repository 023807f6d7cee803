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
        found = {"rmse": rmse(model.predict(new), truth), "seconds": time.process_time() - start}
        lower, upper = model.predict_interval(new)
        found["density"] = float(model.log_density(new, truth).mean())
        found["cover"] = float(np.mean((lower <= truth) & (truth <= upper)))
        found["small"] = rmse(model.best_network().predict(new), truth)
        frames = pd.DataFrame(x).add_prefix("x"), y, pd.DataFrame(new).add_prefix("x")
        found["catboost"] = rmse(peers.catboost(*frames, False).mean, truth)
        if data in PROCESS_SETS:
            scale = model._fitted.predictor.targets.scales[0]
            process = peers.gaussian_process(*frames, truth, scale)
            found |= {"process": rmse(process.mean, truth), "its": process.density.mean()}
    return found


def main() -> None:
    options = arguments(__doc__, sets=SETS)
    cases = [{"data": d, "split": s} for d in options.sets for s in range(SETS[d][0])]
    found, rows = run("uci", measure, cases, options.jobs, warm=True), []
    for data in options.sets:
        own, (_, dropout, hmc) = found[found.data == data], SETS[data]
        rows.append(
            {
                "set": data,
                "splits": len(own),
                "RMSE": f"{own.rmse.mean():.3g}",
                "small network's": f"{own.small.mean():.3g}",
                "CatBoost's": f"{own.catboost.mean():.3g}",
                "log density": with_error(own.density, ".3f"),
                "over dropout": f"{own.density.mean() - dropout:+.2f}",
                "over HMC": f"{own.density.mean() - hmc:+.2f}",
                "90% covers": f"{own.cover.mean():.1%}",
                "CPU s": f"{own.seconds.mean():.0f}",
            }
        )
        if data in PROCESS_SETS:
            print(f"{data}: a Gaussian process has {own.process.mean():.3g}, {own.its.mean():+.2f}")
    show("UCI regression", rows)


if __name__ == "__main__":
    main()
