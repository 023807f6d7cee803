"""Are the right inputs kept, are gaps doubted, and does the starting width matter?"""

import importlib.util

import numpy as np

from benchmarks import peers
from benchmarks.harness import Record, arguments, friedman, rmse, run, show, uci_split, with_error
from nrd_pyro import NRDRegressor

TABLES = {
    "Friedman 200×10": ("friedman", 200, 10),
    "Friedman 500×50": ("friedman", 500, 50),
    "Friedman 300×100": ("friedman", 300, 100),
    "noise 200×10": ("noise", 200, 10),
    "noise 40×500": ("noise", 40, 500),
    "product 300×50": ("product", 300, 50),
}
GAPS = {
    "sin x": np.sin,
    "sin 2x": lambda x: np.sin(2 * x),
    "x/2 + exp(−4x²)": lambda x: x / 2 + np.exp(-4 * x * x),
    "exp(−4x²) alone": lambda x: np.exp(-4 * x * x),
}


def inputs(method: str, table: str, sample: int) -> Record:
    (kind, rows, columns), rng = TABLES[table], np.random.default_rng(sample)
    if kind == "friedman":
        (x, y), true = friedman(rows, columns, sample), set(range(5))
    else:
        x, y, true = rng.standard_normal((rows, columns)), rng.standard_normal(rows), set()
    if kind == "product":
        y, true = x[:, 0] * x[:, 1] + 0.3 * y, {0, 1}
    if method == "nrd":
        support = NRDRegressor(random_state=sample, n_jobs=1).fit(x, y).get_support()
    else:
        support = {"ARDRegression": peers.ard_support, "LassoNet": peers.lassonet_support}[method](
            x, y
        )
    kept = set(np.flatnonzero(support).tolist())
    return {"exact": kept == true, "lost": len(true - kept), "false": len(kept - true)}


def gap(function: str, sample: int) -> Record:
    rng, curve = np.random.default_rng(sample), GAPS[function]
    x, new = rng.uniform(1, 3, 200) * rng.choice([-1, 1], 200), np.linspace(-1, 1, 400)
    y, truth = (curve(at) + rng.normal(0, 0.1, len(at)) for at in (x, new))
    lower, upper = (
        NRDRegressor(random_state=sample).fit(x[:, None], y).predict_interval(new[:, None])
    )
    return {
        "coverage": np.mean((lower <= truth) & (truth <= upper)),
        "width": np.mean(upper - lower),
    }


def width(hidden: int, split: int) -> Record:
    x, y, new, truth = uci_split("concrete", split)
    model = NRDRegressor(hidden=hidden, random_state=split, n_jobs=1).fit(x, y)
    return {"rmse": rmse(model.predict(new), truth), "nodes": len(model.structure_.hidden)}


def main() -> None:
    options = arguments(
        __doc__, parts=["inputs", "gaps", "width"], methods=["nrd", "ARDRegression", "LassoNet"]
    )
    if "inputs" in options.parts:
        methods = [
            m for m in options.methods if m != "LassoNet" or importlib.util.find_spec("lassonet")
        ]
        cases = [
            {"method": method, "table": table, "sample": sample}
            for method in methods
            for table in TABLES
            for sample in range(3 if method == "LassoNet" else 20)
        ]
        found = run("inputs", inputs, cases, options.jobs)
        rows = [
            {"table": table}
            | {
                method: f"{g.exact.sum()} of {len(g)} ({g.lost.mean():.1f}, "
                f"{g['false'].mean():.1f})"
                for method, g in found[found.table == table].groupby("method", sort=False)
            }
            for table in TABLES
        ]
        show("Samples with exactly the true inputs (mean lost, mean false)", rows)
    if "gaps" in options.parts:
        found = run(
            "gaps",
            gap,
            [{"function": f, "sample": s} for f in GAPS for s in range(10)],
            options.jobs,
        )
        groups = found.groupby("function", sort=False)
        rows = [
            {
                "function": f,
                "90% covers": f"{g.coverage.mean():.0%}",
                "mean width": f"{g.width.mean():.2f}",
            }
            for f, g in groups
        ]
        show("Inside a gap", rows)
    if "width" in options.parts:
        found = run(
            "width",
            width,
            [{"hidden": h, "split": s} for h in (2, 50) for s in range(10)],
            options.jobs,
        )
        rows = [
            {"nodes at the start": h, "at the end": g.nodes.mean(), "RMSE": with_error(g.rmse)}
            for h, g in found.groupby("hidden")
        ]
        show("Concrete, 10 splits", rows)


if __name__ == "__main__":
    main()
