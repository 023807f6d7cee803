"""Few runs of a simulator: error beside a Gaussian process, optimising, and Sobol indices."""

import time
import warnings

import numpy as np
import pandas as pd
import torch
from scipy.stats import norm, qmc
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from benchmarks import simulators
from benchmarks.harness import Record, arguments, geometric_mean, rmse, run, show
from nrd_pyro import NRDRegressor

DESIGNS = 5
LOOP_SEEDS = 10
# The function, its inputs, its least value, the first design's runs, rounds, and runs a round.
LOOPS = {
    "Branin": (simulators.branin, 2, 0.397887, 6, 12, 2),
    "Hartmann-6": (simulators.hartmann6, 6, -3.32237, 12, 12, 4),
    "Hartmann-3 among 20": (simulators.hartmann3, 20, -3.86278, 20, 10, 4),
}
ISHIGAMI = {"first": [0.3139, 0.4424, 0.0], "total": [0.5576, 0.4424, 0.2437]}
# Gauss-Hermite points, for the mean of a process on a log scale.
POINTS, WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


def design(inputs: int, runs: int, seed: int) -> np.ndarray:
    return qmc.LatinHypercube(inputs, seed=seed).random(runs)


def _matern(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Matérn 5/2 with a length for each standardised input, and noise. It starts three times."""
    kernel = ConstantKernel() * Matern(np.ones(x.shape[1]), (1e-2, 1e3), nu=2.5)
    kernel += WhiteKernel(1e-3, (1e-10, 1))
    process = GaussianProcessRegressor(
        kernel, normalize_y=True, n_restarts_optimizer=2, random_state=0
    )
    process.fit((x - x.mean(0)) / x.std(0), y)
    return process.predict((new - x.mean(0)) / x.std(0), return_std=True)


def accuracy(problem: str, seed: int) -> Record:
    function, inputs, runs, noise = simulators.PROBLEMS[problem]
    rng = np.random.default_rng(seed)
    x = design(inputs, runs, seed)
    new = rng.random((1000, inputs))
    exact = function(new)
    y = function(x) + noise * exact.std() * rng.normal(size=runs)
    observed = exact + noise * exact.std() * rng.normal(size=len(new))
    with warnings.catch_warnings(action="ignore"):
        model = NRDRegressor(random_state=0, n_jobs=1).fit(x, y)
        lower, upper = model.predict_interval(new)
        predicted = model.predict(new)
        mean, sd = _matern(x, y, new)
        scale = model._fitted.predictor.targets.scales[0]
        centre, spread = _matern(x, scale.forward(y), new)
    on_our_scale = WEIGHTS @ scale.inverse(centre + np.outer(POINTS, spread)) / WEIGHTS.sum()
    return {
        "nrd": rmse(predicted, exact),
        "matern": rmse(mean, exact),
        "warped": rmse(on_our_scale, exact),
        "cover": np.mean((lower <= observed) & (observed <= upper)),
        "matern_cover": np.mean(np.abs(observed - mean) < norm.ppf(0.95) * sd),
    }


def _by_nrd(x: np.ndarray, y: np.ndarray, runs: int, seed: int) -> np.ndarray:
    table = pd.DataFrame(x).add_prefix("x")
    model = NRDRegressor(random_state=seed, n_jobs=1).fit(table, y)
    return model.suggest(runs, "min", dict.fromkeys(table, (0.0, 1.0)))[table.columns].to_numpy()


def _by_botorch(x: np.ndarray, y: np.ndarray, runs: int, seed: int) -> np.ndarray:
    from botorch.acquisition import qLogExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    process = SingleTaskGP(torch.tensor(x), -torch.tensor(y)[:, None])
    fit_gpytorch_mll(ExactMarginalLogLikelihood(process.likelihood, process))
    improvement = qLogExpectedImprovement(process, -y.min())
    cube = torch.tensor([[0.0], [1.0]], dtype=torch.float64).expand(2, x.shape[1])
    return optimize_acqf(improvement, cube, runs, num_restarts=10, raw_samples=256)[0].numpy()


def _at_random(x: np.ndarray, y: np.ndarray, runs: int, seed: int) -> np.ndarray:
    return np.random.default_rng([seed, len(y)]).random((runs, x.shape[1]))


CHOOSERS = {"nrd": _by_nrd, "BoTorch": _by_botorch, "random": _at_random}


def loop(problem: str, method: str, seed: int) -> Record:
    function, inputs, least, first_runs, rounds, runs = LOOPS[problem]
    x = design(inputs, first_runs, seed)
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        for _ in range(rounds):
            x = np.vstack([x, CHOOSERS[method](x, function(x), runs, seed)])
    return {"regret": function(x).min() - least, "seconds": (time.process_time() - start) / rounds}


def sobol(seed: int) -> Record:
    x = pd.DataFrame(design(3, 200, seed), columns=list("abc"))
    with warnings.catch_warnings(action="ignore"):
        model = NRDRegressor(random_state=0, n_jobs=1).fit(x, simulators.ishigami(x.to_numpy()))
    indices = model.sensitivity().loc[list("abc")]
    return {"largest error": max(np.abs(indices[k] - ISHIGAMI[k]).max() for k in ISHIGAMI)}


def _show_accuracy(jobs: int) -> None:
    cases = [{"problem": p, "seed": s} for s in range(DESIGNS) for p in simulators.PROBLEMS]
    means = run("few-runs", accuracy, cases, jobs).groupby("problem").mean()
    means = means.loc[list(simulators.PROBLEMS)]
    ratios = means[["nrd", "warped"]].div(means.matern, axis=0)
    ratios.loc["geometric mean"] = ratios.apply(geometric_mean)
    means.loc["geometric mean"] = means.mean()
    rows = [
        {
            "problem": problem,
            "nrd": f"{ratios.nrd[problem]:.2f}",
            "Matérn on our scale": f"{ratios.warped[problem]:.2f}",
            "90% covers: nrd": f"{means.cover[problem]:.0%}",
            "90% covers: Matérn": f"{means.matern_cover[problem]:.0%}",
        }
        for problem in ratios.index
    ]
    show("Error over the Matérn process's", rows)


def _show_loops(jobs: int) -> None:
    cases = [
        {"problem": problem, "method": method, "seed": seed}
        for seed in range(LOOP_SEEDS)
        for problem in LOOPS
        for method in CHOOSERS
    ]
    medians = run("loops", loop, cases, jobs).groupby(["problem", "method"]).median()
    rows = []
    for problem, (*_, first_runs, rounds, runs) in LOOPS.items():
        row = {"problem": problem, "runs": f"{first_runs} + {rounds} × {runs}"}
        row |= {method: f"{medians.regret[problem, method]:.3g}" for method in CHOOSERS}
        seconds = medians.seconds[problem]
        rows.append(row | {"time over BoTorch's": f"{seconds['nrd'] / seconds['BoTorch']:.1f}"})
    show("Median regret", rows)


def main() -> None:
    options = arguments(__doc__, parts=["accuracy", "sobol", "loops"])
    if "accuracy" in options.parts:
        _show_accuracy(options.jobs)
    if "sobol" in options.parts:
        results = run("sobol", sobol, [{"seed": seed} for seed in range(3)], options.jobs)
        show("Ishigami's indices from 200 runs", results.round(3).to_dict("records"))
    if "loops" in options.parts:
        _show_loops(options.jobs)


if __name__ == "__main__":
    main()
