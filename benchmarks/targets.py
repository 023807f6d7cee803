"""Classes, outliers, noise that varies, and several outputs."""

import time
import warnings

import numpy as np
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import Record, arguments, friedman, rmse, run, show, with_error
from benchmarks.paper import tecator
from nrd_pyro import NRDClassifier, NRDRegressor

CLASS_SETS = ("breast_cancer", "wine", "iris", "digits")
CLASSIFIERS = {
    "nrd": lambda: NRDClassifier(random_state=0, n_jobs=1),
    "logistic": lambda: GridSearchCV(
        make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000)),
        {"logisticregression__C": np.logspace(-2, 3, 11)},
        scoring="neg_log_loss",
    ),
    "boosting": lambda: HistGradientBoostingClassifier(random_state=0),
}
MEATS = ["fat", "moisture", "protein"]


def classes(method: str, data: str, fold: int) -> Record:
    x, y = getattr(datasets, f"load_{data}")(return_X_y=True)
    train, test = list(StratifiedKFold(5, shuffle=True, random_state=0).split(x, y))[fold]
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        chances = CLASSIFIERS[method]().fit(x[train], y[train]).predict_proba(x[test])
    return {"loss": log_loss(y[test], chances), "seconds": time.process_time() - start}


def moons(sample: int) -> Record:
    x, y = datasets.make_moons(400, noise=0.2, random_state=sample)
    x = np.hstack([x, np.random.default_rng(sample).standard_normal((400, 20))])
    return {
        "exact": NRDClassifier(random_state=sample, n_jobs=1).fit(x, y).get_support(True).tolist()
        == [0, 1]
    }


def outliers(noise: str, spoilt: bool, sample: int) -> Record:
    (x, y), rng = friedman(2500, 10, sample), np.random.default_rng(sample)
    y[: 25 * spoilt] = (y.mean() + rng.choice([-1, 1], 25) * rng.uniform(20, 100, 25))[
        : 25 * spoilt
    ]
    model = NRDRegressor(noise=noise, random_state=sample, n_jobs=1).fit(x[:500], y[:500])
    named = set(model.discounted_rows_.tolist())
    exact = model.get_support(True).tolist() == [0, 1, 2, 3, 4]
    return {
        "rmse": rmse(model.predict(x[500:]), y[500:]),
        "exact": exact,
        "named": len(named & set(range(25))),
        "others": len(named - set(range(25))),
    }


def varying(noise: str, growth: str, sample: int) -> Record:
    rng = np.random.default_rng(sample)
    x = rng.random((3600, 3))
    sd = 0.05 * (10 ** x[:, 0] if growth == "exponential" else 1 + 9 * x[:, 0])
    y = np.sin(2 * np.pi * x[:, 0]) + x[:, 1] + sd * rng.standard_normal(3600)
    lower, upper = (
        NRDRegressor(noise=noise, random_state=sample, n_jobs=1)
        .fit(x[:600], y[:600])
        .predict_interval(x[600:])
    )
    covered, third = (lower <= y[600:]) & (y[600:] <= upper), (3 * x[600:, 0]).astype(int)
    return {name: covered[third == at].mean() for at, name in enumerate(("low", "middle", "high"))}


def outputs(together: bool, seed: int, sparse: bool = False) -> Record:
    prune = ("inputs", "hidden", *["weights"] * sparse)
    found: Record = {"weights": 0}
    for names in [MEATS] if together else [[name] for name in MEATS]:
        x, y, new, truth = tecator(names)
        model = NRDRegressor(prune=prune, random_state=seed, n_jobs=1).fit(x, y)
        predicted = model.predict(new).reshape(len(new), -1)
        found |= {name: rmse(predicted[:, at], truth[name]) for at, name in enumerate(names)}
        found["weights"] += model.structure_.size
    return found


def main() -> None:
    options = arguments(__doc__, parts=["classes", "moons", "outliers", "varying", "outputs"])
    jobs, parts = options.jobs, options.parts
    if "classes" in parts:
        cases = [
            {"method": m, "data": d, "fold": f}
            for d in CLASS_SETS
            for m in CLASSIFIERS
            for f in range(5)
        ]
        found, rows = run("classes", classes, cases, jobs), []
        for data in CLASS_SETS:
            by = {
                method: found[(found.data == data) & (found.method == method)]
                for method in CLASSIFIERS
            }
            ratio = by["nrd"].loss.mean() / min(
                by[peer].loss.mean() for peer in ("logistic", "boosting")
            )
            losses = {method: with_error(group.loss, ".3f") for method, group in by.items()}
            rows.append(
                {"set": data}
                | losses
                | {
                    "ratio to the better": f"{ratio:.2f}",
                    "nrd CPU s": f"{by['nrd'].seconds.mean():.0f}",
                }
            )
        show("Five-fold log loss", rows)
    if "moons" in parts:
        found = run("moons", moons, [{"sample": sample} for sample in range(10)], jobs)
        print(
            "\nTwo moons and 20 noise inputs: "
            f"just the true two stay in {found.exact.sum()} of {len(found)}."
        )
    if "outliers" in parts:
        fits = [("gaussian", False), ("gaussian", True), ("student", True), ("auto", True)]
        found = run(
            "outliers",
            outliers,
            [{"noise": n, "spoilt": b, "sample": s} for n, b in fits for s in range(5)],
            jobs,
        )
        rows = [
            {
                "targets": "5% spoilt" if spoilt else "clean",
                "noise": noise,
                "RMSE": with_error(g.rmse),
                "true inputs": f"{g.exact.sum()} of {len(g)}",
                "spoilt rows named, of 25": g.named.mean(),
                "others named": g.others.mean(),
            }
            for (spoilt, noise), g in found.groupby(["spoilt", "noise"])
        ]
        show("Friedman, 500×10", rows)
    if "varying" in parts:
        cases = [
            {"noise": n, "growth": g, "sample": s}
            for g in ("exponential", "linear")
            for n in ("gaussian", "varying", "auto")
            for s in range(5)
        ]
        means = (
            run("varying", varying, cases, jobs)
            .groupby(["growth", "noise"])[["low", "middle", "high"]]
            .mean()
        )
        show(
            "Coverage of 90% intervals in each third",
            means.map("{:.1%}".format).reset_index().to_dict("records"),
        )
    if "outputs" in parts:
        cases = [{"together": t, "seed": s} for t in (True, False) for s in range(5)]
        found = run("outputs", outputs, cases + [case | {"sparse": True} for case in cases], jobs)
        rows = [
            {
                "networks": "one" if together else "three",
                "pruning": "weights too" if sparse else "default",
                "weights": g.weights.mean(),
            }
            | {name: with_error(g[name], ".3f") for name in MEATS}
            for (sparse, together), g in found.groupby([found["sparse"].notna(), "together"])
        ]
        show("Tecator, test RMSE over 5 seeds", rows)


if __name__ == "__main__":
    main()
