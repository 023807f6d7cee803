"""What the benchmarks share: the data, a resumable runner, and Markdown tables."""

import argparse
import ast
import hashlib
import inspect
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("NRD_DATA", ROOT.parent / "shared" / "data"))
RESULTS = ROOT / "benchmarks" / "results"
WARMED: list[bool] = []
Record = dict[str, Any]


def arguments(
    description: str | None, usual: Record | None = None, **choices: Iterable[str]
) -> argparse.Namespace:
    """Parse `--jobs`, and a flag for each list of `choices`. All run, unless `usual` names some."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--jobs", type=int, default=2, help="cases at a time, one thread each")
    for name, values in choices.items():
        default = (usual or {}).get(name, values)
        parser.add_argument(f"--{name}", nargs="*", default=list(default), choices=list(values))
    return parser.parse_args()


def code_key(measure: Callable[..., Record]) -> str:
    """A digest of the library and of the benchmark, without their comments and layout."""
    paths = [
        *sorted((ROOT / "nrd_pyro").rglob("*.py")),
        Path(inspect.getfile(measure)),
        ROOT / "benchmarks" / "peers.py",
    ]
    trees = (ast.dump(ast.parse(path.read_text("utf-8"))) for path in paths)
    return hashlib.sha256("".join(trees).encode()).hexdigest()[:10]


def warm_up() -> None:
    """Load the kernels, so that no timed fit pays for that."""
    from nrd_pyro import NRDClassifier, NRDRegressor

    if not WARMED:
        WARMED.append(True)
        x, y = friedman(60, 5, 0)
        NRDRegressor(effort="quick", random_state=0).fit(x, y).predict_interval(x)
        NRDClassifier(effort="quick", random_state=0).fit(x, y > 14)


def uci_split(name: str, split: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Training inputs and targets, then test inputs and targets."""
    table = pd.read_csv(DATA / "uci" / f"{name}.csv").to_numpy(float)
    test = np.zeros(len(table), bool)
    test[json.loads((DATA / "uci" / f"{name}.splits.json").read_text())[split]] = True
    return table[~test, :-1], table[~test, -1], table[test, :-1], table[test, -1]


def friedman(
    rows: int, inputs: int, seed: int, noise: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Friedman's first function, with noise of this sd. The first five inputs matter."""
    from sklearn.datasets import make_friedman1

    return make_friedman1(rows, inputs, noise=noise, random_state=seed)


def rmse(predicted: Any, observed: Any) -> float:
    return float(np.sqrt(np.mean((np.asarray(predicted) - np.asarray(observed)) ** 2)))


def run(
    name: str, measure: Callable[..., Record], cases: list[Record], jobs: int, warm: bool = False
) -> pd.DataFrame:
    """Measure each case that `results/` lacks for this very code, and return the cases' records."""
    RESULTS.mkdir(exist_ok=True)
    path = RESULTS / f"{name}-{code_key(measure)}.jsonl"
    path.touch()

    def saved() -> list[Record]:
        return [json.loads(line) for line in path.read_text().splitlines()]

    def measured(case: Record) -> Record:
        if warm:
            warm_up()
        return {"case": case, "result": measure(**case)}

    done = [record["case"] for record in saved()]
    with parallel_config("loky", inner_max_num_threads=1):
        pool = Parallel(jobs, return_as="generator_unordered", batch_size=1)
        for record in pool(delayed(measured)(case) for case in cases if case not in done):
            with path.open("a") as file:
                file.write(json.dumps(record, default=lambda value: value.item()) + "\n")
    return pd.DataFrame(
        [record["case"] | record["result"] for record in saved() if record["case"] in cases]
    )


def geometric_mean(ratios: Any) -> float:
    return float(np.exp(np.log(ratios).mean()))


def with_error(values: pd.Series, form: str = ".2f") -> str:
    """A mean and its standard error."""
    return f"{values.mean():{form}}" + f" ± {values.sem():{form}}" * (len(values) > 1)


def show(title: str, rows: list[Record]) -> None:
    """Print rows as a Markdown table."""
    table = pd.DataFrame(rows, dtype=object).where(pd.notna, "–")
    lines = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy().tolist()]
    print(f"\n{title}\n")
    print("\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines), flush=True)
