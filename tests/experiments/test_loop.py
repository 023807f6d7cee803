import sys

import numpy as np
import pandas as pd
import pytest

from nrd_pyro import NRDRegressor, TableWarning
from nrd_pyro.cli import commands


def strength(rows):
    """It peaks at heat 60 and 4 passes, with steel b."""
    return 10 - ((rows.heat - 60) / 20) ** 2 - (rows.passes - 4) ** 2 / 4 + (rows.steel == "b")


@pytest.fixture(scope="module")
def runs():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"heat": rng.uniform(20, 80, 30), "passes": rng.integers(1, 7, 30)})
    x["steel"] = rng.choice(["a", "b"], 30)
    return x, NRDRegressor(random_state=0).fit(x, strength(x).rename("strength"))


def test_suggestions_are_distinct_and_of_the_inputs_kinds(runs):
    rows = runs[1].suggest(4)
    assert list(rows) == ["heat", "passes", "steel", "mean", "lower", "upper"]
    assert not rows.duplicated(["heat", "passes", "steel"]).any() and not (rows.passes % 1).any()
    assert strength(rows).max() > 10.95


def test_goals_bounds_constraints_and_candidates(runs):
    x, model = runs
    assert strength(model.suggest(goal="min"))[0] < strength(x).min()
    assert strength(model.suggest(goal=8.0))[0] == pytest.approx(8, abs=0.2)
    bounds = {"heat": (20, 40), "steel": "a"}
    rows = model.suggest(3, "learn", bounds, where=lambda rows: rows.passes != 4)
    assert (
        rows.heat.between(20, 40).all() and set(rows.steel) == {"a"} and 4 not in set(rows.passes)
    )
    options = pd.DataFrame({"heat": [25.0, 59.0, 75.0], "passes": 4, "steel": "b"})
    assert model.suggest(candidates=options).heat[0] == 59
    with pytest.raises(ValueError, match="where"):
        model.suggest(where=lambda rows: rows.heat < 0)


def test_the_optimum_has_intervals_that_hold_the_truth(runs):
    best = runs[1].optimum()
    assert best.lower["heat"] - 0.5 < 60 < best.upper["heat"] + 0.5
    assert best.estimate[["passes", "steel"]].tolist() == [4, "b"]
    assert best.estimate["strength"] == pytest.approx(11, abs=0.05)


def test_an_idle_input_has_no_sure_optimum():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.random((30, 4)), columns=[*"abcd"])
    y = -((x.a - 0.6) ** 2) + rng.normal(0, 0.002, 30)
    best = NRDRegressor(random_state=0).fit(x, y).optimum()
    widths = best.upper - best.lower
    assert widths["a"] < 0.1 and (widths[[*"bcd"]] > 0.6).all()


@pytest.mark.slow
def test_sobol_indices_match_a_closed_form_and_correlation_is_warned_of():
    x = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (50, 3)), columns=[*"abc"])
    model = NRDRegressor(random_state=0).fit(x, x.a + 3**0.5 * x.a * x.b)
    indices = model.sensitivity(dict.fromkeys("abc", (-1, 1))).loc[[*"abc"]]
    assert indices["first"].tolist() == pytest.approx([0.5, 0, 0], abs=0.04)
    assert indices["total"].tolist() == pytest.approx([1, 0.5, 0], abs=0.04)
    with pytest.warns(TableWarning, match="correlat"):
        model.set_params(effort="quick").fit(x.assign(c=x.a + 0.1 * x.c), x.a + x.b).sensitivity()


def test_the_command_counts_empty_targets_as_runs_under_way(runs, tmp_path, monkeypatch, capsys):
    x = runs[0]
    x.assign(y=(-strength(x)).where(x.index < 28)).to_csv(tmp_path / "t.csv", index=False)
    line = f"nrd suggest {tmp_path / 't.csv'} --target y --minimise -n 2 --out {tmp_path / 'o.csv'}"
    monkeypatch.setattr(sys, "argv", line.split())
    with pytest.raises(SystemExit, match="0"):
        commands.main()
    assert "yet: 2" in capsys.readouterr().err
    assert strength(pd.read_csv(tmp_path / "o.csv")).max() > 10.9
