"""Whether the formula is the law: on Feynman's equations, and past the range of real
measurements.
"""

import json
import time
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import optimize

from benchmarks.equations import Problem, equations, problem
from benchmarks.harness import DATA, Record, arguments, geometric_mean, run, show
from nrd_pyro import NRDRegressor
from nrd_pyro.laws.posterior import Law
from nrd_pyro.laws.sheet import Sheet
from nrd_pyro.laws.tree import terms_of, with_numbers

SETS = {
    "feynman 1%": ("feynman", 0.01),
    "feynman 10%": ("feynman", 0.1),
    "realistic": ("srsd", 0.01),
}
MEASURED = DATA / "laws" / "measured"
# Refitted to rows with no noise, the right form leaves only rounding.
EXACT = 1e-5
FITTED_SHARE = 0.75


def _true_weights(law: Law, data: Problem, names: list[str]) -> np.ndarray | None:
    """The weights that match the rows with no noise, if the form is right."""
    model = law.model
    has_free_power = any(factor.free for term in terms_of(model.tree) for factor in term.factors)
    if has_free_power or any(names[id].startswith("idle") for id in law.ids):
        return None
    x = data.x[[names[id] for id, _ in law.columns]].to_numpy().T
    sheet = Sheet(x, data.clean, np.ones(len(data.clean)), model.units)
    start = with_numbers(model.tree, model.numbers(law.mean).tolist())
    exact = sheet.fitted_as_it_is(start, int(model.knee > 0), 200)
    if not exact.squares < sheet.count * (EXACT * sheet.noises[exact.noise].spread) ** 2:
        return None
    line = sheet.linearised(exact.tree, exact.noise)
    sizes = line.program.numbers[model.free] / model.scales
    return np.where(model.is_curved, np.log(np.abs(sizes)), sizes)


def _equation(kind: str, name: str) -> Record:
    collection, noise = SETS[kind]
    data = problem(collection, name, noise, seed=equations(collection).index.get_loc(name))
    start = time.process_time()
    model = NRDRegressor(n_jobs=1, random_state=0).fit(data.x, data.y)
    record = {"seconds": time.process_time() - start, "found": False}
    fitted = model._fitted
    if fitted.law is None or (truth := _true_weights(fitted.law, data, fitted.names)) is None:
        return record
    law = fitted.law
    draws = np.array([law.in_users_units(w) for w in law.draws(1000, np.random.default_rng(0))])
    lower, upper = np.quantile(draws[:, law.model.free], [0.025, 0.975], axis=0)
    # The rows with no noise are the mean already, so their constants need no factor.
    unscaled = law.model.units._replace(target=law.model.units.target / law.mean_factor)
    true = replace(law, model=replace(law.model, units=unscaled)).in_users_units(truth)[
        law.model.free
    ]
    covered = (lower <= true) & (true <= upper)
    return record | {"found": True, "constants": len(covered), "covered": int(covered.sum())}


def _accepted(about: pd.Series, train: pd.DataFrame, test: pd.DataFrame, link) -> np.ndarray:
    names, start = zip(*json.loads(about["fitted"]).items(), strict=True)

    def predicted(values: np.ndarray, rows: pd.DataFrame) -> np.ndarray:
        scope = (
            {"exp": np.exp, "log10": np.log10} | dict(rows) | dict(zip(names, values, strict=True))
        )
        return np.asarray(eval(about["formula"], scope))

    y = train[about["target"]].to_numpy()
    best = optimize.least_squares(
        lambda v: link(predicted(v, train)) - link(y), start, x_scale="jac"
    )
    return predicted(best.x, test)


def _operon(x: pd.DataFrame, y: pd.Series, new: pd.DataFrame, is_logged: bool) -> np.ndarray:
    """It gets the functions that a law may use, fits its constants, and is told the scale."""
    from pyoperon.sklearn import SymbolicRegressor

    peer = SymbolicRegressor(
        allowed_symbols="add,sub,mul,div,constant,variable,square,sqrt,pow,exp,log,sin,cos",
        optimizer_iterations=10,
        n_threads=1,
        random_state=0,
    )
    target = np.log(y) if is_logged else y
    peer.fit(x.to_numpy(float), target.to_numpy(float))
    predicted = peer.predict(new.to_numpy(float)).astype(float)
    predicted = np.where(np.isfinite(predicted), predicted, target.mean())
    return np.exp(predicted) if is_logged else predicted


def _measured(name: str, method: str) -> Record:
    about = pd.read_csv(MEASURED / "index.csv", index_col="name").loc[name]
    table = pd.read_csv(MEASURED / f"{name}.csv")
    table = table.sort_values(table.columns[0], kind="stable")
    train, test = (
        table[: round(FITTED_SHARE * len(table))],
        table[round(FITTED_SHARE * len(table)) :],
    )
    x, y, new = train.iloc[:, :-1], train.iloc[:, -1], test.iloc[:, :-1]
    least = table.iloc[:, -1].abs().min() / 100
    link = (lambda v: np.log(np.maximum(v, least))) if about["error_scale"] == "log" else np.asarray
    if method == "operon":
        predicted = _operon(x, y, new, about["error_scale"] == "log")
        text = ""
    else:
        model = NRDRegressor(n_jobs=1, random_state=0).fit(x, y)
        predicted = model.best_network().predict(new)
        text = model.formula(plain=True).splitlines()[-1]
    truth = link(test.iloc[:, -1].to_numpy())
    ours, theirs = (
        np.std(link(p) - truth, mean=0) for p in (predicted, _accepted(about, train, test, link))
    )
    return {"ratio": float(ours / theirs), "formula": text}


def measure(kind: str, name: str) -> Record:
    with warnings.catch_warnings(action="ignore"):
        return _equation(kind, name) if kind in SETS else _measured(name, kind)


def main() -> None:
    options = arguments(__doc__, sets=[*SETS, "measured", "operon"])
    tables = pd.read_csv(MEASURED / "index.csv")["name"]
    cases = [
        {"kind": kind, "name": name}
        for kind in options.sets
        for name in (equations(SETS[kind][0]).index if kind in SETS else tables)
    ]
    results = run("laws", measure, cases, options.jobs, warm=True)
    for kind, group in results.groupby("kind", sort=False):
        if kind in SETS:
            row = {"laws": len(group), "found": f"{group['found'].mean():.0%}"}
            row["95% intervals cover"] = f"{group['covered'].sum() / group['constants'].sum():.0%}"
            show(kind, [row | {"CPU seconds": f"{group['seconds'].mean():.1f}"}])
        else:
            ratios = group["ratio"]
            title = f"{kind}: error past the range, over the law's, has a geometric mean of "
            title += f"{geometric_mean(ratios):.2f}, and a median of {ratios.median():.2f}"
            show(title, group[["name", "ratio", "formula"]].round(2).to_dict("records"))


if __name__ == "__main__":
    main()
