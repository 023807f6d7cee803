"""Speed and memory, each as a ratio to a peer in the same run. Let nothing else run meanwhile."""

import cProfile
import pstats
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import torch
from joblib.externals.loky import get_reusable_executor
from pyro.infer import SVI
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks import race
from benchmarks.harness import Record, arguments, friedman, run, show, uci_split, warm_up
from nrd_pyro import Guide, Network, Newton, NRDRegressor, Structure, read_table
from nrd_pyro.core.isolation import isolated
from nrd_pyro.tabular.variational.rows import Rows


def timed(work: Callable[[], Any]) -> tuple[Any, float, float]:
    """The result, the seconds, and the most megabytes that the process gained."""
    me, done = psutil.Process(), threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            seen.append(me.memory_info().rss)

    seen, watcher = [me.memory_info().rss], threading.Thread(target=watch)
    watcher.start()
    start, result = time.perf_counter(), work()
    seconds = time.perf_counter() - start
    done.set()
    watcher.join()
    return result, seconds, (max(*seen, me.memory_info().rss) - seen[0]) / 2**20


def in_new_process(function: Callable[..., Any], *given: Any) -> Any:
    """So that memory is the work's own, and not what earlier work freed."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *given).result()


def sweep() -> Record:
    """Beside JᵀJ and J·R in double precision, the products that a plain sweep needs."""
    x, y = (torch.tensor((v - v.mean(0)) / v.std(0)) for v in uci_split("concrete", 0)[:2])
    model, rows = Network(Structure.full(8, 16)), Rows.of(x, y)
    jacobian = torch.rand(len(x), model.structure.size, dtype=torch.float64)
    with isolated():
        newton = Newton()
        svi = SVI(model, Guide(model, "joint"), newton, newton.loss)
        svi.step(rows)
        ours = timed(lambda: [svi.step(rows) for _ in range(40)])[1]
        peer = timed(lambda: [(jacobian @ (jacobian.T @ jacobian)).shape for _ in range(40)])[1]
    return {"ours": ours / 40, "peer": peer / 40}


def cores(effort: str) -> Record:
    x, y, new, _ = uci_split("concrete", 0)
    models = (NRDRegressor(effort=effort, n_jobs=n, random_state=0) for n in (2, 1))
    two, one = (timed(lambda model=model: model.fit(x, y)) for model in models)
    same = np.array_equal(two[0].predict(new), one[0].predict(new))
    return {"ours": two[1], "peer": one[1], "note": f"the same predictions: {same}"}


def scaling(large: tuple[int, int], small: tuple[int, int]) -> Record:
    def fit(x: np.ndarray, y: np.ndarray) -> tuple[Any, float, float]:
        return timed(lambda: NRDRegressor(random_state=0).fit(x, y))

    model, seconds, megabytes = fit(*friedman(*large, 0))
    note = f"{megabytes:.0f} MB; keeps {model.get_support(True).tolist()}"
    return {"ours": seconds, "peer": fit(*friedman(*small, 0))[1], "note": note}


def prediction() -> Record:
    x, y = friedman(100_000, 20, 0)
    ours, peer = (
        model.fit(x[:1000], y[:1000])
        for model in (NRDRegressor(random_state=0), HistGradientBoostingRegressor())
    )
    seconds = timed(lambda: ours.predict(x, return_std=True))[1]
    return {"ours": seconds, "peer": timed(lambda: peer.predict(x))[1]}


def _read(reader: Callable[[Path], pd.DataFrame], path: Path) -> tuple[float, float]:
    return timed(lambda: reader(path))[1:]


def reading() -> Record:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(100_000, 10)).round(6)).add_prefix("x")
    table["shop"] = rng.choice(["north", "south", "east side"], len(table))
    header, body = table.to_csv(index=False).split("\n", 1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "long.csv"
        path.write_text(header + "\n" + body * 10)
        ours, peer = (in_new_process(_read, f, path) for f in (read_table, pd.read_csv))
    return {"ours": ours[0], "peer": peer[0], "note": f"{ours[1]:.0f} MB against {peer[1]:.0f}"}


def profile() -> Record:
    x, y, _, _ = uci_split("concrete", 0)
    with cProfile.Profile() as profiler:
        NRDRegressor(random_state=0, n_jobs=1).fit(x, y)
    times: dict[str, float] = {}
    for (_, _, name), (_, _, _, cumulative, _) in pstats.Stats(profiler).stats.items():
        times[name] = max(times.get(name, 0.0), cumulative)
    parts = {
        "the first search, and the choice of scales and likelihood": "run_pilot",
        "the rest of the search": "restarts",
        "sampling the wide network": "sampled",
        "trying its suggestions": "with_suggestions",
        "refits for each input's nats": "with_stakes",
    }
    shares = (f"{words} {times[name] / times['fit_table']:.0%}" for words, name in parts.items())
    return {"note": "; ".join(shares)}


WORK = {
    "race": ("Reaching one bound, against Pyro's Adam", race.against_pyro),
    "sweep": ("One SVI sweep on concrete, against its matrix products", sweep),
    "cores": ("A fit on concrete on two cores, against one", cores, "normal"),
    "thorough": ('The same with effort="thorough"', cores, "thorough"),
    "long": ("A fit at 1,000,000 × 20, against 1,000 rows", scaling, (10**6, 20), (1000, 20)),
    "wide": ("A fit at 300 × 2,000, against 300 × 200", scaling, (300, 2000), (300, 200)),
    "predict": ("Mean and sd for 100,000 rows, against HistGradientBoosting's mean", prediction),
    "read": ("Reading a 100 MB CSV with a text column, against pandas", reading),
    "profile": ("Where a fit on concrete spends its time", profile),
}


def _alone(name: str) -> Record:
    _, function, *given = WORK[name]
    warm_up()
    with warnings.catch_warnings(action="ignore"):
        found = function(*given)
    # Or this process would not end until joblib's idle workers time out.
    get_reusable_executor().shutdown()
    return found


def measure(name: str) -> Record:
    return in_new_process(_alone, name)


def main() -> None:
    cases, rows = [{"name": name} for name in arguments(__doc__, parts=WORK).parts], []
    for found in run("speed", measure, cases, 1).to_dict("records"):
        row = {"work": WORK[found["name"]][0]}
        if found["name"] != "profile":
            row |= {"ours": f"{found['ours']:.3g} s", "against": f"{found['peer']:.3g} s"}
            row["ratio"] = f"{found['ours'] / found['peer']:.3g}"
        rows.append(row | {"note": found.get("note")})
    show("Speed", rows)


if __name__ == "__main__":
    main()
