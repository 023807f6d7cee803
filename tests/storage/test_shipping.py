import numpy as np
import pandas as pd
import pytest
import torch

import nrd_pyro
from nrd_pyro import NRDClassifier, NRDRegressor
from nrd_pyro.storage import outputs


def as_numbers(module, x):
    places = {name: x[name].map(levels.index) for name, levels in module.levels.items()}
    return x.assign(**places)[module.columns].apply(pd.to_numeric, errors="coerce").to_numpy(float)


@pytest.fixture(params=["sampled", "small", "process", "classes"])
def shipped(request, house_model, houses, flower_model, flowers, tmp_path):
    """A model, some rows, and what it predicts for them."""
    if request.param == "classes":
        return flower_model, flowers[0], [flower_model.predict_proba(flowers[0])]
    x, y = houses
    model = house_model.best_network() if request.param == "small" else house_model
    if request.param == "process":
        x = x[["floor area", "zone"]]
        model = NRDRegressor(effort="quick", random_state=0).fit(
            x[:20], np.sqrt(x["floor area"][:20])
        )
        # The module lacks the training rows, which moves a mean by a small part of its sd.
        mean, sd = model.predict(x, return_std=True)
        module = model.to_torch()
        shipped_mean, shipped_sd = (t.numpy() for t in module(torch.tensor(as_numbers(module, x))))
        assert (np.abs(shipped_mean - mean) < 0.2 * sd).all()
        assert np.median(shipped_sd / sd) == pytest.approx(1, abs=0.2)
        model.save(tmp_path / "m.nrd")
        model = nrd_pyro.load(tmp_path / "m.nrd")
    return model, x, model.predict(x, return_std=True)


def test_the_torch_module_predicts_alike_and_has_slopes(shipped):
    model, x, expected = shipped
    module = model.to_torch()
    rows = torch.tensor(as_numbers(module, x), requires_grad=True)
    results = module(rows)
    results = results if isinstance(results, tuple) else [results]
    for result, wanted in zip(results, expected, strict=True):
        assert result.detach().numpy() == pytest.approx(wanted, rel=2e-3, abs=1e-4)
    results[0].square().sum().backward()
    assert rows.grad.isfinite().all() and rows.grad.any()


@pytest.mark.slow
@pytest.mark.parametrize("shipped", ["sampled", "process", "classes"], indirect=True)
def test_onnxruntime_predicts_alike(shipped, tmp_path):
    runtime = pytest.importorskip("onnxruntime", reason="the onnx extra is not installed")
    model, x, expected = shipped
    model.export(tmp_path / "m.onnx")
    assert outputs.EXPORT.recognises(tmp_path / "m.onnx")
    session = runtime.InferenceSession(tmp_path / "m.onnx")
    results = session.run(None, {"x": as_numbers(model.to_torch(), x)})
    for result, wanted in zip(results, expected, strict=True):
        assert result == pytest.approx(wanted, rel=2e-3, abs=1e-4)


def test_a_file_without_rows_answers_alike_and_holds_no_target(house_model, houses, tmp_path):
    house_model.save(tmp_path / "m.nrd")
    loaded = nrd_pyro.load(tmp_path / "m.nrd")
    assert np.array_equal(loaded.predict(houses[0]), house_model.predict(houses[0]))
    assert loaded.summary() == house_model.summary()
    pd.testing.assert_frame_equal(loaded.effects(), house_model.effects())
    with np.load(tmp_path / "m.nrd") as arrays:
        assert not any(np.isin(houses[1], arrays[name]).any() for name in arrays)
    with pytest.raises(ValueError, match="rows"):
        loaded.contrast("age", 10, 20, within="zone")


TARGETS = {
    "student-varying": lambda signal: signal,
    "counts": lambda signal: np.exp(signal).round(),
    "proportion": lambda signal: (signal / 4 + 0.5).clip(0, 1),
    "positive": lambda signal: np.exp(signal) * (signal > -1),
    "survival": np.exp,
    "ordinal": lambda signal: np.digitize(signal, [-1, 0, 1]),
}


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", TARGETS)
def test_every_likelihood_exports(likelihood, tmp_path):
    runtime = pytest.importorskip("onnxruntime", reason="the onnx extra is not installed")
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 2))
    y = TARGETS[likelihood](x[:, 0] + np.tanh(x[:, 1]) + 0.3 * rng.normal(size=80))
    kind = NRDClassifier if likelihood == "ordinal" else NRDRegressor
    model = kind(likelihood=likelihood, effort="quick", random_state=0).fit(x, y)
    model.export(tmp_path / "m.onnx")
    results = runtime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x})
    expected = [model.predict_proba(x)] if kind is NRDClassifier else model.predict(x, True)
    for result, wanted in zip(results, expected, strict=True):
        assert result == pytest.approx(wanted, rel=2e-3, abs=1e-4)
