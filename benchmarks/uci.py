"""Test error, log density and coverage on nine UCI sets, beside peers on the same splits."""

import importlib.util
import time

import numpy as np
from scipy.stats import norm

from benchmarks import peers
from benchmarks.harness import Record, arguments, rmse, run, show, uci_split, with_error

# Splits, then the published log densities of MC dropout (Gal 2018) and HMC (Bui et al. 2016).
SETS = {
    "boston": (20, -2.40, -2.27),
    "concrete": (20, -2.93, -2.72),
    "energy": (20, -1.21, -0.93),
    "kin8nm": (3, 1.14, 1.35),
    "naval": (3, 4.45, 7.31),
    "power": (3, -2.80, -2.70),
    "protein": (3, -2.87, -2.77),
    "wine": (20, -0.93, -0.91),
    "yacht": (20, -1.25, -1.62),
}
PEERS = {"gp": peers.gaussian_process, "boosting": peers.boosting, "ngboost": peers.ngboost}
OURS = {"nrd": {}, "nrd-gaussian": {"noise": "gaussian"}}
GP_SETS = ("boston", "concrete", "energy", "wine", "yacht")


def measure(method: str, data: str, split: int) -> Record:
    x, y, new, truth = uci_split(data, split)
    extra: Record = {}
    if method in PEERS:
        start = time.process_time()
        mean, sd = PEERS[method](x, y, new)
        density, (lower, upper) = norm.logpdf(truth, mean, sd), norm.interval(0.9, mean, sd)
    else:
        from nrd_pyro import NRDRegressor

        start = time.process_time()
        model = NRDRegressor(random_state=split, n_jobs=1, **OURS[method]).fit(x, y)
        mean, density = model.predict(new), model.log_density(new, truth)
        lower, upper = model.predict_interval(new)
        nodes = [len(member.structure.hidden) for member in model.committee_]
        extra = {"nodes": float(np.median(nodes)), "noise": model.noise_}
    return extra | {
        "rmse": rmse(mean, truth),
        "density": float(density.mean()),
        "coverage": float(np.mean((lower <= truth) & (truth <= upper))),
        "seconds": time.process_time() - start,
    }


def main() -> None:
    options = arguments(__doc__, methods=[*OURS, *PEERS], sets=SETS)
    if importlib.util.find_spec("ngboost") is None and "ngboost" in options.methods:
        options.methods.remove("ngboost")
        print("NGBoost is not installed here; its rows come from earlier runs, if any.")
    cases = [
        {"method": method, "data": data, "split": split}
        for method in options.methods
        for data in options.sets
        for split in range(SETS[data][0])
        if method != "gp" or data in GP_SETS
    ]
    rows = []
    results = run("uci", measure, cases, options.jobs)
    for data, (_, dropout, hmc) in SETS.items():
        for method in [*OURS, *PEERS]:
            group = results[(results.data == data) & (results.method == method)]
            if group.empty:
                continue
            digits = max(2, 2 - int(np.ceil(np.log10(group.rmse.mean()))) + (data == "kin8nm"))
            row = {
                "set": data,
                "method": method,
                "splits": len(group),
                "RMSE": with_error(group.rmse, f".{digits}f"),
                "log density": with_error(group.density, ".3f"),
                "90% covers": f"{group.coverage.mean():.1%}",
                "CPU s": f"{group.seconds.mean():.1f}",
            }
            if method in OURS:
                row["nodes"] = f"{group.nodes.median():.0f}"
                row["over dropout"] = f"{group.density.mean() - dropout:+.2f}"
                row["over HMC"] = f"{group.density.mean() - hmc:+.2f}"
            rows.append(row)
    show("UCI regression", rows)


if __name__ == "__main__":
    main()
