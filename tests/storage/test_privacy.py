"""Nothing that leaves the process by default holds a row, a label, a quoted cell or a subject."""

import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import nrd_pyro
from nrd_pyro import NRDRegressor
from nrd_pyro.predict.anonymous import anonymous_predictor
from nrd_pyro.predict.synthetic import made_up_rows
from nrd_pyro.wide.process.anchoring import _mean_maps

SAVED = Path(__file__).parent / "saved"
WILD = 98765.4
NOISE = 1000


def patients(rows, seed=0, grouped=False, faulty=False):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {"age": rng.uniform(20, 70, rows), "bmi": rng.normal(26, 4, rows)},
        [f"Marked-{number:04d}" for number in range(rows)],
    )
    y = 30000 + 8000 * np.sin(x["age"] / 8) + 300 * x["bmi"] + NOISE * rng.normal(size=rows)
    if grouped:
        x["who"] = [f"Marked-subject-{number}" for number in np.arange(rows) % 5]
    if faulty:
        y.iloc[7] += 60000
        x.iloc[3, 1] = WILD
    return x, y.rename("salary")


def opened(path):
    with np.load(path) as archive:
        arrays = [archive[name] for name in archive.files if name != "model"]
        return archive["model"].tobytes().decode(), arrays


def vectors(arrays):
    """Every row and column of every matrix of floats."""
    for array in arrays:
        if array.dtype.kind == "f" and array.size and array.ndim in (1, 2):
            yield from np.atleast_2d(array)
            yield from array.T if array.ndim == 2 else ()


def holds_column(arrays, values):
    """In any order, origin and unit."""
    alike = (v for v in vectors(arrays) if len(v) == len(values) and np.ptp(v) > 0)
    return any(np.corrcoef(np.sort(v), np.sort(values))[0, 1] > 1 - 1e-9 for v in alike)


def holds_row(arrays, model, x):
    """In the user's units, in standard ones, or as the anchors of unusual rows are scaled."""
    predictor = model._fitted.predictor
    codes = model._codes(x)
    standard = predictor.encoder.for_training(codes).T
    forms = codes, standard, standard * predictor.neighbourhood.slopes
    matrices = [array for array in arrays if array.ndim == 2 and array.shape[1] > 1]
    return any(
        np.isclose(matrix[:, None, :2], form[:, :2], 1e-7, 0).all(2).any()
        for form in forms
        for matrix in matrices
        if matrix.shape[1] == form.shape[1]
    )


@pytest.mark.slow
@settings(max_examples=3)
@given(st.integers(20, 400), st.integers(0, 99), st.booleans(), st.booleans())
@example(6000, 1, True, True)
@example(120, 2, False, False)
def test_default_outputs_hold_nothing_marked(tmp_path_factory, rows, seed, grouped, faulty):
    folder = tmp_path_factory.mktemp("outputs")
    x, y = patients(rows, seed, grouped, faulty)
    model = NRDRegressor(effort="quick", groups="who" if grouped else None, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        model.fit(x, y).save(folder / "m.nrd")
    text, arrays = opened(folder / "m.nrd")
    module = model.to_torch()
    arrays += [tensor.numpy() for tensor in module.buffers()]
    outputs = [text, model.formula(), pickle.dumps(module).decode("latin-1")]
    if faulty:
        assert "Marked-0003" in model.summary()
        model.report(folder / "m.html")
        outputs.append(re.sub('base64,[^"]*', "", (folder / "m.html").read_text("utf-8")))
    assert not any(mark in output for output in outputs for mark in ("Marked", str(WILD)))
    assert not any(holds_column(arrays, values) for values in (x["age"], x["bmi"], y))
    assert not holds_row(arrays, model, x)
    mean, sd = model.predict(x, True)
    assert (np.abs(nrd_pyro.load(folder / "m.nrd").predict(x) - mean) < 0.1 * sd).all()


@pytest.fixture(scope="module")
def few():
    x, y = patients(120)
    return x, y, NRDRegressor(effort="quick", random_state=0).fit(x, y)


def test_targets_cannot_be_solved_for_by_one_who_knows_the_inputs(few):
    """The mean is linear in the targets, so a faithful copy of it would give them back."""
    live = few[2]._fitted.predictor.components[1].component.fit
    shared = anonymous_predictor(few[2]._fitted).components[1].component.fit
    probes = np.vstack([live.x, shared.x])
    design = _mean_maps(live, probes).mean(0)
    noise = live.y - live.moments(live.x)[0].mean(0)

    def least_error(fit):
        seen = fit.moments(probes)[0].mean(0)
        guesses = (np.linalg.lstsq(design, seen, 10.0**-power)[0] for power in range(1, 14))
        return min((guess - live.y).std() for guess in guesses) / noise.std()

    assert least_error(live) < 0.3 < 0.7 < least_error(shared)


def test_the_checks_find_rows_where_they_are_kept(few, tmp_path):
    x, y, model = few
    model.save(tmp_path / "m.nrd", rows=True)
    text, arrays = opened(tmp_path / "m.nrd")
    assert "Marked-0003" in text and holds_column(arrays, y) and holds_row(arrays, model, x)
    assert np.array_equal(nrd_pyro.load(tmp_path / "m.nrd").predict(x), model.predict(x))


def test_a_default_file_gives_any_step_and_takes_its_rows_back(few, tmp_path):
    x, y, model = few
    model.save(tmp_path / "m.nrd")
    loaded = nrd_pyro.load(tmp_path / "m.nrd")
    asked = {"coverage": 0.8, "steps": {"age": 3, "bmi": 1}}
    live, carried = (each.effects(**asked) for each in (model, loaded))
    for end in ("estimate", "lower", "upper"):
        assert (abs(carried[end] - live[end]) < 0.5 * (live["upper"] - live["lower"])).all()
    assert loaded.summary() == model.summary() and loaded.noise_sd_ == model.noise_sd_
    assert loaded.validate(x, y)["linear"].equals(model.validate(x, y)["linear"])
    assert loaded.best_network().summary() and len(loaded.optimum()) == 3
    with pytest.raises(ValueError, match="pass X and y"):
        loaded.to_arviz(network="wide")
    with pytest.raises(ValueError, match="with_rows"):
        loaded.suggest()
    assert (
        loaded.with_rows(x, y).to_arviz(draws=32, network="wide").log_likelihood["y"].shape[-1]
        == 120
    )


def test_a_hashed_subject_is_still_known(tmp_path):
    x, y = patients(60, grouped=True)
    y = y + 20000 * (x["who"] == "Marked-subject-1")
    model = NRDRegressor(effort="quick", groups="who", random_state=0).fit(x, y)
    model.save(tmp_path / "m.nrd")
    assert np.array_equal(nrd_pyro.load(tmp_path / "m.nrd").predict(x), model.predict(x))
    module = model.to_torch()
    assert [module.code("who", name) for name in ("Marked-subject-1", "other")] == [1, -1]


@pytest.mark.parametrize("name", ["1-table", "2-table", "3-student", "3-infinite"])
def test_an_old_file_that_is_saved_again_loses_its_rows(name, tmp_path):
    old = nrd_pyro.load(SAVED / f"{name}.nrd")
    old.save(tmp_path / "new.nrd")
    text, arrays = opened(tmp_path / "new.nrd")
    assert not holds_column(arrays, old._fitted.sample.values[:, 0])
    assert not re.search(r"\b(row|line) \d", text)
    assert not nrd_pyro.load(tmp_path / "new.nrd")._fitted.predictor.neighbourhood.anchors_are_rows


def test_synthetic_rows_keep_shares_gaps_and_correlations():
    rng = np.random.default_rng(0)
    first = rng.lognormal(size=1000)
    table = np.column_stack([first, np.log(first) + rng.normal(0, 0.5, 1000), first > 2])
    table[::5, 1] = np.nan
    made = made_up_rows(table, np.ones(1000), np.arange(3) == 2, np.ones(3), 2000, rng)
    real, made = pd.DataFrame(table), pd.DataFrame(made)
    assert made.median().to_numpy() == pytest.approx(real.median(), abs=0.05)
    assert made.isna().mean().to_numpy() == pytest.approx(real.isna().mean(), abs=0.01)
    assert made.corr("spearman").to_numpy() == pytest.approx(real.corr("spearman"), abs=0.15)
