"""Are the right inputs kept, are weak ones used, and do intervals widen in gaps?"""

import numpy as np
from sklearn.linear_model import RidgeCV

from benchmarks import peers
from benchmarks.harness import Record, arguments, friedman, run, show
from nrd_pyro import NRDRegressor

TABLES = {
    "Friedman 200×10": ("friedman", 200, 10),
    "Friedman 300×100": ("friedman", 300, 100),
    "noise 200×10": ("noise", 200, 10),
    "noise 40×500": ("noise", 40, 500),
    "a product of three, 500×50": ("product", 500, 50),
    "a product of three, 400×30": ("product", 400, 30),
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
        y, true = x[:, :3].prod(1) + 0.3 * y, {0, 1, 2}
    if method == "nrd":
        support = NRDRegressor(random_state=sample, n_jobs=1).fit(x, y).get_support()
    else:
        support = peers.ard_support(x, y)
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


def weak(sample: int) -> Record:
    rng = np.random.default_rng(sample)
    x = rng.standard_normal((2200, 40))
    y = x @ rng.normal(0, 0.16, 40) + rng.standard_normal(2200)
    models = {"nrd": NRDRegressor(random_state=sample), "ridge": RidgeCV(np.logspace(-1, 4, 20))}
    return {name: m.fit(x[:200], y[:200]).score(x[200:], y[200:]) for name, m in models.items()}


def main() -> None:
    options = arguments(__doc__, parts=["inputs", "gaps", "weak"])
    if "inputs" in options.parts:
        cases = [
            {"method": method, "table": table, "sample": sample}
            for method in ("nrd", "ARDRegression")
            for table, (kind, *_) in TABLES.items()
            for sample in range(10 if kind == "product" else 20)
        ]
        results = run("inputs", inputs, cases, options.jobs)
        rows = [
            {"table": table}
            | {
                method: f"{g.exact.sum()} of {len(g)} ({g.lost.mean():.1f}, "
                f"{g['false'].mean():.1f})"
                for method, g in results[results.table == table].groupby("method", sort=False)
            }
            for table in TABLES
        ]
        show("Samples with exactly the true inputs (mean lost, mean false)", rows)
    if "gaps" in options.parts:
        results = run(
            "gaps",
            gap,
            [{"function": f, "sample": s} for f in GAPS for s in range(5)],
            options.jobs,
        )
        groups = results.groupby("function", sort=False)
        rows = [
            {
                "function": f,
                "90% covers": f"{g.coverage.mean():.0%}",
                "mean width": f"{g.width.mean():.2f}",
            }
            for f, g in groups
        ]
        show("Inside a gap", rows)
    if "weak" in options.parts:
        results = run("weak", weak, [{"sample": sample} for sample in range(5)], options.jobs)
        show("R² on 40 weak inputs", [results[["nrd", "ridge"]].mean().round(2).to_dict()])


if __name__ == "__main__":
    main()
