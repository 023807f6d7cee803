"""What a model file loses where the Gaussian process is saved without its rows."""

import tempfile
from pathlib import Path

import numpy as np

import nrd_pyro
from benchmarks.harness import Record, arguments, friedman, rmse, run, show

SEEDS = 3
# Rows, inputs, and the noise's sd. Friedman's function has an sd of about 5.
TABLES = [(30, 5, 1), (120, 10, 1), (300, 5, 1), (30, 5, 0), (120, 5, 0), (300, 5, 0)]


def measure(rows: int, inputs: int, noise: int, seed: int) -> Record:
    x, y = friedman(rows, inputs, seed, noise)
    new, truth = friedman(1000, inputs, 100 + seed, noise)
    live = nrd_pyro.NRDRegressor(n_jobs=1, random_state=0).fit(x, y)
    with tempfile.TemporaryDirectory() as folder:
        live.save(Path(folder, "m.nrd"))
        loaded = nrd_pyro.load(Path(folder, "m.nrd"))
    mean, sd = live.predict(new, return_std=True)
    its_mean, its_sd = loaded.predict(new, return_std=True)
    return {
        "largest move, in sds": np.max(np.abs(its_mean - mean) / sd),
        "error": rmse(its_mean, truth) / rmse(mean, truth),
        "sd": np.median(its_sd / sd),
    }


def main() -> None:
    cases = [
        {"rows": rows, "inputs": inputs, "noise": noise, "seed": seed}
        for rows, inputs, noise in TABLES
        for seed in range(SEEDS)
    ]
    results = run("sharing", measure, cases, arguments(__doc__).jobs).drop(columns="seed")
    summary = {"largest move, in sds": "max", "error": "mean", "sd": "mean"}
    table = results.groupby(["noise", "rows", "inputs"]).agg(summary).round(2).reset_index()
    show("The loaded model over the live one", table.to_dict("records"))


if __name__ == "__main__":
    main()
