"""Speed and memory, each as a ratio to a peer in the same run. Let nothing else run meanwhile."""

import cProfile
import pstats
import tempfile
import threading
import time
import timeit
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

from benchmarks import gradient, race
from benchmarks.harness import Record, arguments, friedman, run, show, uci_split, warm_up
from nrd_pyro import Guide, Network, Newton, NRDRegressor, Structure, read_table
from nrd_pyro.core.isolation import isolated
from nrd_pyro.nrd.sweep.rows import Rows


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


def each_call(work: Callable[[], Any], calls: int) -> float:
    """The median seconds, after a first call that may compile."""
    work()
    return float(np.median(timeit.repeat(work, number=1, repeat=calls)))


def in_new_process(function: Callable[..., Any], *given: Any) -> Any:
    """So that memory is the work's own, and not what earlier work freed."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *given).result()


def sweep() -> Record:
    """Beside JᵀJ in single precision, which is the one large product in a sweep."""
    x, y = (torch.tensor((v - v.mean(0)) / v.std(0)) for v in uci_split("concrete", 0)[:2])
    model = Network(Structure.full(8, 16))
    rows = Rows.of(x, y)
    jacobian = np.random.default_rng(0).random((len(x), model.structure.size), np.float32)
    with isolated():
        newton = Newton()
        svi = SVI(model, Guide(model, "joint"), newton, newton.loss)
        svi.step(rows)
        ours = each_call(lambda: svi.step(rows), 40)
        return {"ours": ours, "peer": each_call(lambda: jacobian.T @ jacobian, 400)}


def cores(effort: str) -> Record:
    x, y, new, _ = uci_split("concrete", 0)
    # Or the first timed fit alone would pay to load the kernels that the warm-up does not use.
    NRDRegressor(random_state=0).fit(x, y)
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


def one_row() -> Record:
    x, y = friedman(1000, 20, 0)
    ours = NRDRegressor(random_state=0).fit(x, y)
    peer = HistGradientBoostingRegressor().fit(x, y)
    return {
        "ours": each_call(lambda: ours.predict(x[:1]), 200),
        "peer": each_call(lambda: peer.predict(x[:1]), 200),
    }


def explaining() -> Record:
    from catboost import CatBoostRegressor, Pool

    x, y = friedman(1000, 20, 0)
    ours = NRDRegressor(random_state=0, n_jobs=1).fit(x, y)
    peer = CatBoostRegressor(verbose=0, thread_count=1, allow_writing_files=False).fit(x, y)
    _, seconds, megabytes = timed(lambda: ours.explain(x))
    shap = timed(lambda: peer.get_feature_importance(Pool(x), "ShapValues", thread_count=1))
    more = timed(lambda: ours.explain(np.tile(x, (5, 1))))[2]
    note = f"{megabytes:.0f} MB, and {more:.0f} more for 5,000 rows"
    return {"ours": seconds, "peer": shap[1], "note": note}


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
        "the choice of scales and likelihood": "chosen",
        "the search": "searched",
        "the chains": "run",
        "the stack": "stacked",
        "the projection": "_projected",
    }
    shares = (f"{words} {times[name] / times['train']:.0%}" for words, name in parts.items())
    return {"note": "; ".join(shares)}


WORK = {
    "race": ("Reaching one bound, against Pyro's Adam", race.against_pyro),
    "sweep": ("One SVI sweep on concrete, against its matrix product", sweep),
    "gradient": ("A gradient of the wide network, against one on BLAS", gradient.against_blas),
    "cores": ("A fit on concrete on two cores, against one", cores, "normal"),
    "thorough": ('The same with effort="thorough"', cores, "thorough"),
    "long": ("A fit at 1,000,000 × 20, against 1,000 rows", scaling, (10**6, 20), (1000, 20)),
    "wide": ("A fit at 300 × 2,000, against 300 × 200", scaling, (300, 2000), (300, 200)),
    "predict": ("Mean and sd for 100,000 rows, against HistGradientBoosting's mean", prediction),
    "row": ("The mean for one row, against HistGradientBoosting's", one_row),
    "explain": ("Explaining 1,000 rows of 20 inputs, against CatBoost's SHAP", explaining),
    "read": ("Reading a 100 MB CSV with a text column, against pandas", reading),
    "profile": ("Where a fit on concrete spends its time", profile),
}


def _alone(name: str) -> Record:
    _, function, *given = WORK[name]
    warm_up()
    with warnings.catch_warnings(action="ignore"):
        result = function(*given)
    # Or this process would not end until joblib's idle workers time out.
    get_reusable_executor().shutdown()
    return result


def measure(name: str) -> Record:
    return in_new_process(_alone, name)


def main() -> None:
    cases, rows = [{"name": name} for name in arguments(__doc__, parts=WORK).parts], []
    for result in run("speed", measure, cases, 1).to_dict("records"):
        row = {"work": WORK[result["name"]][0]}
        if result["name"] != "profile":
            row |= {"ours": f"{result['ours']:.3g} s", "against": f"{result['peer']:.3g} s"}
            row["ratio"] = f"{result['ours'] / result['peer']:.3g}"
        rows.append(row | {"note": result.get("note")})
    show("Speed", rows)


if __name__ == "__main__":
    main()
