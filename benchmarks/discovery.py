"""The share of false inputs among those found, and the share of true ones that are found."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.linear_model import lars_path

from benchmarks.harness import Record, arguments, run, show, with_error
from nrd_pyro import NRDClassifier, NRDRegressor

RATE = 0.1
SIZES = [(100, 20), (100, 200), (300, 100), (300, 1000), (1000, 50), (1000, 500)]
SIGNALS = ["straight", "curved", "interacting", "classes", "skewed noise", "pure noise"]
CORRELATIONS = [0.0, 0.5, 0.9]
SAMPLES = 2
TRUE_INPUTS = 6
# Meinshausen and Bühlmann's stability selection: halves of the rows, and the share that must agree.
HALVES = 50
STABLE = 0.6


def table(
    rows: int, columns: int, signal: str, correlation: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, set[int]]:
    """Each true input's z-score, were it alone, lies between 3 and 8."""
    x = rng.standard_normal((rows, columns))
    for at in range(1, columns):
        x[:, at] = correlation * x[:, at - 1] + (1 - correlation**2) ** 0.5 * x[:, at]
    noise = rng.standard_normal(rows)
    if signal == "pure noise":
        return x, noise, set()
    true = rng.choice(columns, TRUE_INPUTS, replace=False)
    terms = x[:, true].copy()
    if signal == "curved":
        terms[:, ::2] = np.abs(terms[:, ::2])
        terms[:, 1::2] = np.tanh(2 * terms[:, 1::2])
    if signal == "interacting":
        terms[:, :3] *= terms[:, 3:]
    sizes = np.linspace(3, 8, TRUE_INPUTS) * rng.choice([-1, 1], TRUE_INPUTS) / rows**0.5
    mean = stats.zscore(terms) @ sizes
    if signal == "classes":
        return x, rng.random(rows) < special.expit(2.5 * mean), set(true)
    return x, mean + (stats.zscore(np.exp(noise)) if signal == "skewed noise" else noise), set(true)


def benjamini_hochberg(x: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    """On the t tests of least squares, where there are more rows than columns."""
    freedom = len(x) - x.shape[1] - 1
    if freedom < 1:
        return None
    inverse = np.linalg.pinv(x - x.mean(0))
    slopes = inverse @ y
    variance = np.var(y - x @ slopes) * len(x) / freedom
    chances = 2 * stats.t.sf(np.abs(slopes) / np.sqrt(variance * (inverse**2).sum(1)), freedom)
    return np.flatnonzero(stats.false_discovery_control(chances) <= RATE)


def stability_selection(x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each lasso takes as many inputs as bound the expected false ones by one."""
    each = max(2, int(((2 * STABLE - 1) * x.shape[1]) ** 0.5))
    counts = np.zeros(x.shape[1])
    for _ in range(HALVES):
        half = rng.permutation(len(x))[: len(x) // 2]
        counts[
            lars_path(
                stats.zscore(x[half]), y[half] - y[half].mean(), method="lasso", max_iter=each
            )[1]
        ] += 1
    return np.flatnonzero(counts >= STABLE * HALVES)


def measure(rows: int, columns: int, signal: str, correlation: float, sample: int) -> Record:
    rng = np.random.default_rng(
        [sample, rows, columns, SIGNALS.index(signal), int(10 * correlation)]
    )
    x, y, true = table(rows, columns, signal, correlation, rng)
    estimator = NRDClassifier if signal == "classes" else NRDRegressor
    with warnings.catch_warnings(action="ignore"):
        # The probabilities come from the search alone, so the wide network is kept brief.
        model = estimator(random_state=0, n_jobs=1, chains=1, width=4).fit(x, y)
        found = {
            "fdr=0.1": model.get_support(True, fdr=RATE),
            "get_support()": model.get_support(True),
            "Benjamini-Hochberg": benjamini_hochberg(x, 1.0 * y),
            "stability selection": stability_selection(x, 1.0 * y, rng),
        }
    record = {}
    for method, inputs in found.items():
        if inputs is not None:
            record[f"{method}: false"] = len(set(inputs) - true) / max(1, len(inputs))
            record[f"{method}: power"] = len(set(inputs) & true) / len(true) if true else None
    return record


def _row(name: str, results: pd.DataFrame) -> Record:
    row = {"tables": f"{name} ({len(results)})"}
    for method in [column.removesuffix(": false") for column in results if ": false" in column]:
        false, power = (results[f"{method}: {part}"].dropna() for part in ("false", "power"))
        row[method] = with_error(false) + (f"; {power.mean():.2f}" if len(power) else "")
    return row


def main() -> None:
    cases = [
        {"rows": rows, "columns": columns, "signal": signal, "correlation": r, "sample": sample}
        for sample, (rows, columns), signal, r in product(
            range(SAMPLES), SIZES, SIGNALS, CORRELATIONS
        )
    ]
    results = run("discovery", measure, cases, arguments(__doc__).jobs)
    rows = [_row("all", results), _row("more rows than inputs", results.query("rows > columns"))]
    rows += [_row(signal, results[results.signal == signal]) for signal in SIGNALS]
    rows += [_row(f"correlation {r:g}", results[results.correlation == r]) for r in CORRELATIONS]
    show("False discovery rate ± its standard error; power", rows)


if __name__ == "__main__":
    main()
