"""Everything that a released program could name must still be there.

`surface.json` is `surface()` as the last release gave it. Run this file to add today's names.
"""

import contextlib
import inspect
import io
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import nrd_pyro
from nrd_pyro.cli import commands

RECORD = Path(__file__).with_name("surface.json")
COMMANDS = {
    "fit": "fit t.csv --target y --noise varying --half-samples 1 --formula --out m.nrd",
    "show": "show m.nrd",
    "check": "check t.csv --target y --folds 2 --restarts 1",
    "compare": "compare t.csv --target y --folds 2 --prior nrd",
    "forecast": "forecast t.csv --target y --lags 1 --steps 1 --backtest 10 --noise gaussian",
}


def parameters(name, function):
    """Those that may be given by place carry their place."""
    for at, (word, given) in enumerate(inspect.signature(function).parameters.items()):
        yield f"{name}({word})"
        if given.kind is given.POSITIONAL_OR_KEYWORD:
            yield f"{name}({word} at {at})"
        if given.default is not given.empty:
            yield f"{name}({word} optional)"


def members(name, thing):
    yield name
    if inspect.isfunction(thing) or (inspect.isclass(thing) and not issubclass(thing, Exception)):
        yield from parameters(name, thing)
    if hasattr(thing, "_fields"):
        yield f"{name} unpacks as {thing._fields}"
    if inspect.isclass(thing):
        own = [vars(kind) for kind in thing.__mro__ if kind.__module__.startswith("nrd_pyro")]
        for word in {word for words in own for word in words if not word.startswith("_")}:
            yield f"{name}.{word}"
            if inspect.isfunction(method := getattr(thing, word, None)) and "_request" not in word:
                yield from parameters(f"{name}.{word}", method)


def keys(name, value):
    if isinstance(value, list):
        yield from (key for item in value for key in keys(f"{name}[]", item))
    elif isinstance(value, dict):
        for word, item in value.items():
            yield f"{name}.{word}"
            yield from keys(f"{name}.{word}", item)


def printed(line):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        commands.app(line.split(), standalone_mode=False)
    return out.getvalue()


def from_the_command(table):
    for name in re.findall(r"^  (\w+)  ", printed("--help").split("Commands:")[1], re.M):
        for line in re.findall(r"^  (--.*?)(?:  |$)", printed(f"{name} --help"), re.M):
            flags = re.findall(r"--[\w-]+", line)
            yield from (f"nrd {name} {flag}" for flag in flags)
            if "|" in line:
                yield from (
                    f"nrd {name} {flags[0]} {c}" for c in re.findall(r"[\w-]+", line.split()[1])
                )
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        table.to_csv("t.csv", index=False)
        for name, line in COMMANDS.items():
            yield from keys(f"json {name}", json.loads(printed(line + " --json")))
        yield from (f"csv {n}" for n in printed("predict m.nrd t.csv").split("\n")[0].split(","))


def from_results(x, y):
    quick = {"restarts": 1, "hidden": 2, "random_state": 0}
    regressor = nrd_pyro.NRDRegressor(noise="varying", **quick).fit(x, y)
    plain = nrd_pyro.NRDRegressor(noise="gaussian", warp=False, **quick).fit(x, y)
    classifier = nrd_pyro.NRDClassifier(**quick).fit(x, y > 0)
    ahead = nrd_pyro.forecast(y, lags=1, steps=1, backtest=10, noise="gaussian", **quick)
    tables = {
        "predict_table": regressor.predict_table(x),
        "class table": classifier.predict_table(x),
        "relevance": regressor.relevance(half_samples=1),
        "trials_": regressor.trials_,
        "compare_priors": nrd_pyro.compare_priors(x, y, ["nrd"], folds=2, hidden=2),
        "forecast": ahead.table,
        "backtest": ahead.backtest,
    }
    for name, table in tables.items():
        yield from (f"{name}[{column}]" for column in (table.index.name, *table))
    start = nrd_pyro.Guide(nrd_pyro.Network(nrd_pyro.Structure.full(3, 2))).posterior()
    chosen = nrd_pyro.select(start, torch.tensor(x.to_numpy()), torch.tensor(y.to_numpy()))
    values = {"Forecast": ahead, "Selection": chosen, "Score": chosen.score, "Posterior": start}
    values |= {"Trial": chosen.trials[0], "regressor": regressor, "classifier": classifier}
    values |= {"network": start.model, "tying": start.model.tying}
    for name, value in values.items():
        words = [*getattr(value, "_fields", ()), *getattr(value, "__dict__", ())]
        yield from (f"{name}.{word}" for word in words if not word.startswith("_"))
    for name, model in (("real", plain), ("classes", classifier)):
        data = model.to_arviz(draws=4)
        for group in ("posterior", "posterior_predictive", "log_likelihood", "observed_data"):
            found = data[group].data_vars
            yield from (f"arviz {name} {group} {word} {found[word].dims}" for word in found)


def surface():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(60, 3)), columns=list("abc"))
    y = (np.tanh(3 * x.a) + 0.5 * x.b + 0.1 * rng.normal(size=60)).rename("y")
    named = {name: getattr(nrd_pyro, name) for name in nrd_pyro.__all__}
    named |= {f"plots.{name}": getattr(nrd_pyro.plots, name) for name in nrd_pyro.plots.__all__}
    found = {entry for name, thing in named.items() for entry in members(name, thing)}
    return found | {*from_results(x, y), *from_the_command(x.assign(y=y))}


@pytest.mark.filterwarnings("ignore::nrd_pyro.TableWarning")
def test_nothing_released_has_gone():
    assert sorted(set(json.loads(RECORD.read_text("utf-8"))) - surface()) == []


if __name__ == "__main__":
    known = json.loads(RECORD.read_text("utf-8")) if RECORD.exists() else []
    RECORD.write_text(json.dumps(sorted({*known, *surface()}), indent=0) + "\n", "utf-8")
