"""Speed and memory, each as a ratio to a peer in the same run. Let nothing else run meanwhile."""

import cProfile
import pickle
import pstats
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from typing import Any

import numpy as np
import psutil
import torch
from joblib.externals.loky import get_reusable_executor
from pyro.infer import SVI
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks import peers, race
from benchmarks.harness import Record, arguments, friedman, rmse, run, show, uci_split
from nrd_pyro import Guide, Network, Newton, NRDRegressor, Structure
from nrd_pyro.core.isolation import isolated
from nrd_pyro.networks.shallow.joint import HeldPass
from nrd_pyro.networks.shallow.rows import BATCH_ROWS, Rows


def timed(work: Callable[[], Any]) -> tuple[Any, float, list[float]]:
    """The result, the seconds, and the most megabytes gained by this process and by its workers."""
    me, done = psutil.Process(), threading.Event()

    def memory() -> list[int]:
        workers = 0
        for process in me.children():
            with suppress(psutil.NoSuchProcess):
                workers += process.memory_info().rss
        return [me.memory_info().rss, workers]

    def watch() -> None:
        while not done.wait(0.25):
            seen.append(memory())

    seen, watcher = [memory()], threading.Thread(target=watch)
    watcher.start()
    start, result = time.perf_counter(), work()
    seconds = time.perf_counter() - start
    done.set()
    watcher.join()
    return result, seconds, ((np.max([*seen, memory()], 0) - seen[0]) / 2**20).tolist()


def against_gp(data: str, rows: int, splits: int) -> Record:
    found = []
    for split in range(splits):
        x, y, new, truth = uci_split(data, split)
        x, y = x[:rows], y[:rows]
        peer, peer_seconds, _ = timed(lambda: peers.gaussian_process(x, y, new)[0])  # noqa: B023
        ours, seconds, _ = timed(lambda: NRDRegressor(random_state=0).fit(x, y).predict(new))  # noqa: B023
        found.append([seconds, peer_seconds, rmse(ours, truth), rmse(peer, truth)])
    return dict(zip(("ours", "peer", "rmse", "peer_rmse"), np.mean(found, 0).tolist(), strict=True))


def one_step() -> Record:
    """Beside JᵀJ alone, and beside the smaller products that symmetry leaves, on one thread."""
    x, y = (torch.tensor((part - part.mean(0)) / part.std(0)) for part in friedman(100_000, 20, 0))
    model, rows, batches = Network(Structure.full(20, 16)), Rows.of(x, y), 100_000 / BATCH_ROWS

    def products(*shapes: tuple[int, int, torch.dtype]) -> float:
        pairs = [
            (torch.rand(a, BATCH_ROWS, dtype=t), torch.rand(b, BATCH_ROWS, dtype=t))
            for a, b, t in shapes
        ]
        return batches * float(
            np.median([timed(lambda: [a @ b.T for a, b in pairs * 10])[1] / 10 for _ in range(5)])
        )

    with isolated():
        guide, newton = Guide(model, "joint"), Newton(hold=3)
        svi = SVI(model, guide, newton, newton.loss)
        seconds = float(np.median([timed(lambda: svi.step(rows))[1] for _ in range(12)][3:]))
        single, double = torch.float32, torch.float64
        own = products(
            (136, 231, single), (336, 17, single), *[(16, 21, double)] * 4, *[(17, 17, double)] * 2
        )
        moments = HeldPass(guide.posterior())
        sums = moments.sums(newton.loss.state.rows.batches[0])
        sent = 3 * len(pickle.dumps(moments)) + sum(part.numel() * 8 for part in sums)
        return {"ours": seconds, "peer": own, "plain": products((353, 353, double)), "bytes": sent}


def scaling(rows: int, columns: int) -> Record:
    x, y = friedman(rows, columns, 0)
    model, seconds, megabytes = timed(lambda: NRDRegressor(random_state=0).fit(x, y))
    return {"ours": seconds, "megabytes": megabytes, "kept": model.get_support(True).tolist()}


def prediction() -> Record:
    x, y = friedman(1_000_000, 20, 0)
    ours, peer = (
        m.fit(x[:10_000], y[:10_000])
        for m in (NRDRegressor(random_state=0, n_jobs=1), HistGradientBoostingRegressor())
    )
    runs = [
        [timed(lambda: ours.predict(x, return_std=True))[1:], timed(lambda: peer.predict(x))[1:]]
        for _ in range(3)
    ]
    seconds, peer_seconds = np.median([[own[0], other[0]] for own, other in runs], 0)
    return {"ours": seconds, "peer": peer_seconds, "megabytes": runs[0][0][1]}


def profile() -> Record:
    x, y, _, _ = uci_split("concrete", 0)
    with cProfile.Profile() as profiler:
        NRDRegressor(random_state=0, n_jobs=1).fit(x, y)
    times: dict[str, float] = {}
    for (_, _, name), (_, _, _, cumulative, _) in pstats.Stats(profiler).stats.items():
        times[name] = times.get(name, 0.0) + cumulative
    parts = {
        "SVI steps, in all": "step",
        "– moving the mean": "_move_mean",
        "– gradient and curvature": "sums",
        "– each row's variance": "hold",
        "– inverting the precision": "root_of",
        "changing structure": "moved",
        "ranking what to remove": "_spare",
    }
    return {"shares": {words: times[name] / times["fit_table"] for words, name in parts.items()}}


WORK = {
    **{f"pyro {rate}": (race.against_pyro, rate) for rate in race.RATES},
    **{f"numpyro {rate}": (race.against_numpyro, rate) for rate in race.RATES},
    "concrete": (against_gp, "concrete", 927, 5),
    "kin8nm": (against_gp, "kin8nm", 4000, 1),
    "step": (one_step,),
    "100k": (scaling, 100_000, 20),
    "1m": (scaling, 1_000_000, 20),
    "200": (scaling, 300, 200),
    "2000": (scaling, 300, 2000),
    "predict": (prediction,),
    "profile": (profile,),
}


def _alone(name: str) -> Record:
    function, *given = WORK[name]
    try:
        return function(*given)
    finally:
        get_reusable_executor().shutdown()


def measure(name: str) -> Record:
    """In a new process, so that workers start cold and memory is the work's own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_alone, name).result()


def main() -> None:
    names = arguments(__doc__, parts=WORK).parts
    found = run("speed", measure, [{"name": name} for name in names], 1).set_index("name")
    if set(found.index) != set(WORK):
        print(found.dropna(axis=1, how="all").to_string())
        return
    rows = []

    def memory(r: Any) -> str:
        own, workers = r.megabytes
        return f"{own:.0f} MB" + f", and {workers:.0f} MB in workers" * (workers > 50)

    def add(work: str, target: str, ours: float, peer: float, result: str) -> None:
        rows.append(
            {
                "work": work,
                "ours": f"{ours:.3g} s",
                "against": f"{peer:.3g} s",
                "result": result,
                "target": target,
            }
        )

    for peer, words, target in [
        ("pyro", "Pyro with Adam", 200),
        ("numpyro", "NumPyro, compiled", 10),
    ]:
        r = found.loc[found[found.index.str.startswith(peer)].bound.idxmax()]
        work = f"The bound ({r.bound:.0f}) of 20,000 steps of {words}, rate {r.name.split()[1]}"
        add(
            work,
            f"{target}×",
            r.ours,
            r.peer,
            f"{r.peer / r.ours:.0f}× sooner, in {r.steps:.0f} steps",
        )
    for name, words, target in [
        ("concrete", "concrete", "1×"),
        ("kin8nm", "4,000 rows of kin8nm", "10×, no worse"),
    ]:
        r = found.loc[name]
        result = f"{r.peer / r.ours:.1f}× as fast; RMSE {r.rmse:.3g} against {r.peer_rmse:.3g}"
        add(f"Default fit on {words}, against a Gaussian process", target, r.ours, r.peer, result)
    r = found.loc["step"]
    add(
        "One step at 100,000 × 20 × 16, against its own matrix products",
        "2×",
        r.ours,
        r.peer,
        f"{r.ours / r.peer:.1f}× the time",
    )
    add(
        "The same, against a plain JᵀJ in double precision",
        "",
        r.ours,
        r.plain,
        f"{r.ours / r.plain:.1f}× the time",
    )
    for large, small, words, target in [
        ("1m", "100k", "1,000,000 × 20, against 100,000 rows", "10×, 1 GB"),
        ("2000", "200", "300 × 2,000, against 300 × 200", "15×, 2 GB"),
    ]:
        r, base = found.loc[large], found.ours[small]
        result = f"{r.ours / base:.1f}× the time; {memory(r)}; keeps {r.kept}"
        add(f"Default fit at {words}", target, r.ours, base, result)
    r = found.loc["predict"]
    result = f"{r.peer / r.ours:.1f}× as fast; {memory(r)}"
    add(
        "Mean and sd for 1,000,000 rows, against HistGradientBoosting", "1×", r.ours, r.peer, result
    )
    show("Speed", rows)
    show(
        "Where a default fit on concrete spends its time",
        [{"part": k, "share": f"{v:.0%}"} for k, v in found.shares["profile"].items()],
    )
    print(
        f"\nOne step at 20 inputs × 16 nodes moves about {found.bytes['step'] / 1000:.0f} kB for "
        "each Dask partition."
    )


if __name__ == "__main__":
    main()
