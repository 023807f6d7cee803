"""Rows drawn from Feynman's equations, with two idle inputs."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import DATA

ROWS = 300
FUNCTIONS = {
    name: getattr(np, name) for name in ("exp", "sqrt", "sin", "cos", "tanh", "arcsin", "pi")
}


class Problem(NamedTuple):
    """`clean` is y without its noise. The idle inputs' names start with "idle"."""

    x: pd.DataFrame
    y: pd.Series
    clean: np.ndarray


def equations(collection: str) -> pd.DataFrame:
    """Of "feynman"; or of "srsd", whose ranges are realistic, the easy and the medium ones."""
    table = pd.read_csv(DATA / "laws" / f"{collection}.csv", index_col="name")
    return table if collection == "feynman" else table[table["level"] != "hard"]


def _column(about: pd.Series, number: int, count: int, rng: np.random.Generator) -> np.ndarray:
    low, high, sampling, sign = (
        about.get(f"v{number}_{field}") for field in ("low", "high", "sampling", "sign")
    )
    if sampling == "log":
        values = np.exp(rng.uniform(np.log(low), np.log(high), count))
    elif sampling == "integer":
        values = rng.integers(low, high, count, endpoint=True) * 1.0
    else:
        values = rng.uniform(low, high, count)
    signs = {"both": rng.choice([-1, 1], count), "negative": -1}
    return values * signs.get(sign, 1)


def problem(collection: str, name: str, noise: float, seed: int) -> Problem:
    about = equations(collection).loc[name]
    rng = np.random.default_rng(seed)
    count = 20 * ROWS
    columns = {
        about[f"v{n}_name"]: _column(about, n, count, rng) for n in range(1, about.n_vars + 1)
    }
    with np.errstate(all="ignore"):
        clean = eval(about.formula, FUNCTIONS | columns)
    rows = np.flatnonzero(np.isfinite(clean))[:ROWS]
    x = pd.DataFrame(columns).iloc[rows].reset_index(drop=True)
    clean = clean[rows]
    is_realistic = collection == "srsd"
    for idle in ("idle1", "idle2"):
        x[idle] = 10 ** rng.uniform(-1, 1, len(x)) if is_realistic else rng.uniform(1, 5, len(x))
    unit = np.abs(clean).max()
    size = np.abs(clean) if is_realistic else unit * np.sqrt(np.mean((clean / unit) ** 2))
    y = pd.Series(clean + noise * size * rng.normal(size=len(x)), name="y")
    return Problem(x.iloc[:, rng.permutation(x.shape[1])], y, clean)
