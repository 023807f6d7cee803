"""Belief networks and Boltzmann machines: planted truths, standard tables, and questionnaires."""

import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.neural_network import BernoulliRBM

from benchmarks.harness import DATA, Record, arguments, run, show
from nrd_pyro import BeliefNetwork, BoltzmannMachine

MODELS = {"belief": BeliefNetwork, "boltzmann": BoltzmannMachine}
TABLES = ("nltcs", "mushrooms", "plants")
ROWS, ITEMS, IDLE = 2000, 20, 2
# The Eysenck Personality Inventory's key, by question. The rest are extraversion.
NEUROTICISM = (2, 4, 7, 9, 11, 14, 16, 19, 21, 23, 26, 28)
NEUROTICISM += (31, 33, 35, 38, 40, 43, 45, 47, 50, 52, 55, 57)
LIE = (6, 12, 18, 24, 30, 36, 42, 48, 54)


def every_state(count: int) -> np.ndarray:
    return np.arange(2**count)[:, None] >> np.arange(count) & 1


def planted(model: str, sample: int) -> Record:
    """Each item has one main cause, and a third of them a weaker second. Causes are independent."""
    rng, count = np.random.default_rng(sample), sample % 7
    loadings = np.zeros((count, ITEMS))
    for item in range(ITEMS - IDLE if count else 0):
        loadings[rng.integers(count), item] = rng.choice([0, 0, 1.5]) * rng.choice([-1, 1])
        loadings[item % count, item] = rng.uniform(3, 4.5) * rng.choice([-1, 1])
    bias, states = rng.normal(0, 0.5, ITEMS), every_state(count) - 0.5
    logits = states @ loadings + bias
    energy = states @ rng.normal(0, 0.4, count)
    if model == "boltzmann":
        energy += np.logaddexp(0, logits).sum(1) - states @ loadings @ expit(logits).mean(0)
    chosen = rng.choice(len(states), ROWS, p=np.exp(energy - logsumexp(energy)))
    fitted = MODELS[model](random_state=sample).fit(
        rng.random((ROWS, ITEMS)) < expit(logits[chosen])
    )
    idle = {f"x{item}" for item in range(ITEMS - IDLE if count else 0, ITEMS)}
    return {"right": fitted.hidden_nodes_ == count, "idle": set(fitted.unreached_) == idle}


def ising(sample: int) -> Record:
    rng = np.random.default_rng(sample)
    true = np.tril(rng.random((ITEMS, ITEMS)) < 0.13, -1)
    weights = true * rng.uniform(0.5, 1.5, true.shape) * rng.choice([-1, 1], true.shape)
    weights, x = weights + weights.T, rng.integers(0, 2, (ROWS, ITEMS))
    for item in np.tile(np.arange(ITEMS), 300):
        x[:, item] = rng.random(ROWS) < expit((x - 0.5) @ weights[item])

    def f1(edges_kept: np.ndarray) -> float:
        edges_kept = np.tril(edges_kept, -1)
        return float(2 * (edges_kept & true).sum() / (edges_kept.sum() + true.sum()))

    ours, lasso = np.zeros(true.shape, bool), np.zeros((2, *true.shape), bool)
    for edge in BoltzmannMachine(links=True, random_state=sample).fit(x).edges().itertuples():
        ours[int(edge.second[1:]), int(edge.first[1:])] = True
    with warnings.catch_warnings(action="ignore"):
        for item in range(ITEMS):
            others, y = np.arange(ITEMS) != item, x[:, item]
            options = {"penalty": "l1", "solver": "liblinear", "intercept_scaling": 100}
            lasso[0, item, others] = (
                LogisticRegressionCV(scoring="neg_log_loss", **options)
                .fit(x[:, others], y)
                .coef_[0]
                != 0
            )
            path = [
                LogisticRegression(C=c, **options).fit(x[:, others], y)
                for c in np.logspace(-2.5, 0, 25)
            ]
            price = np.log(ROWS) + 0.5 * np.log(ITEMS - 1)
            costs = [
                price * (m.coef_ != 0).sum()
                - 2 * m.predict_log_proba(x[:, others])[np.arange(ROWS), y].sum()
                for m in path
            ]
            lasso[1, item, others] = path[int(np.argmin(costs))].coef_[0] != 0
    return {
        "nrd": f1(ours),
        "lasso, cross-validated": f1(lasso[0] & lasso[0].T),
        "lasso, extended BIC": f1(lasso[1] & lasso[1].T),
    }


def table(name: str, part: str) -> np.ndarray:
    return pd.read_csv(DATA / "binary" / f"{name}.{part}.csv.gz").to_numpy(float)


def restricted_machine(x: np.ndarray, new: np.ndarray, hidden: int) -> float:
    """The exact test log likelihood of scikit-learn's, at the learning rate that is best on it."""
    scores, states = [], every_state(hidden)
    for rate in (0.003, 0.01, 0.03, 0.1):
        m = BernoulliRBM(hidden, learning_rate=rate, n_iter=30, random_state=0).fit(x)
        w, b, c = m.components_, m.intercept_visible_, m.intercept_hidden_
        partition = logsumexp(states @ c + np.logaddexp(0, states @ w + b).sum(1))
        scores.append(np.mean(new @ b + np.logaddexp(0, new @ w.T + c).sum(1)) - partition)
    return float(max(scores))


def density(data: str, model: str, links: bool) -> Record:
    x, new, start = table(data, "train"), table(data, "test"), time.process_time()
    fitted = MODELS[model](links=links, random_state=0).fit(x)
    results = {
        "causes": fitted.hidden_nodes_,
        "edges": len(fitted.edges()),
        "CPU s": round(time.process_time() - start),
    }
    results["test log likelihood"] = f"{fitted.score(new):.3f}"
    peer = model == "boltzmann" and not links
    return results | {
        "BernoulliRBM": f"{restricted_machine(x, new, fitted.hidden_nodes_):.3f}" if peer else None
    }


def questionnaire(data: str, model: str) -> Record:
    """Each cause's largest loadings, counted by the scale that their items were written for."""
    frame = pd.read_csv(DATA / "binary" / f"{data}.csv")
    numbers = {name: number for number, name in enumerate(frame, 1)}

    def scale(name: str) -> str:
        if data == "ability":
            return name.split(".")[0].split("_")[0]
        return (
            "neuroticism"
            if numbers[name] in NEUROTICISM
            else "lie"
            if numbers[name] in LIE
            else "extraversion"
        )

    results = []
    for _, of_cause in (
        MODELS[model](random_state=0).fit(frame).loadings().groupby("cause", sort=False)
    ):
        counts = (
            of_cause.loc[
                of_cause["estimate"].abs().nlargest(4 if data == "ability" else 8).index, "item"
            ]
            .map(scale)
            .value_counts()
        )
        results.append(f"{counts.index[0]} {counts.iloc[0]}/{counts.sum()}")
    return {
        "causes": len(results),
        "the scale of most of each cause's largest loadings": ", ".join(results),
    }


def main() -> None:
    options = arguments(__doc__, parts=["planted", "ising", "density", "questionnaires"])
    jobs, parts = options.jobs, options.parts
    if "planted" in parts:
        results = run(
            "causes-planted",
            planted,
            [{"model": m, "sample": s} for m in MODELS for s in range(20)],
            jobs,
        )
        counts = results.groupby("model")[["right", "idle"]].sum().reset_index()
        show(
            "Of 20 planted tables: the right number of causes, and just the idle items named",
            counts.to_dict("records"),
        )
    if "ising" in parts:
        results = run("causes-ising", ising, [{"sample": sample} for sample in range(6)], jobs)
        show(
            "F1 of the edges of a planted Ising network",
            [results.drop(columns="sample").mean().round(3).to_dict()],
        )
    if "density" in parts:
        kinds = [("belief", False), ("belief", True), ("boltzmann", False)]
        cases = [{"data": d, "model": m, "links": links} for d in TABLES for m, links in kinds]
        show("Density estimation", run("causes-density", density, cases, jobs).to_dict("records"))
    if "questionnaires" in parts:
        cases = [{"data": d, "model": m} for d in ("ability", "eysenck") for m in MODELS]
        show(
            "Questionnaires",
            run("causes-questionnaires", questionnaire, cases, jobs).to_dict("records"),
        )


if __name__ == "__main__":
    main()
