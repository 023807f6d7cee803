"""`predict`, the torch module, ONNX and the formula agree, for any kind of column and target."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import erf

from nrd_pyro import NRDClassifier, NRDRegressor

TARGETS = {
    "gaussian": lambda signal: 1e6 + signal,
    "student": np.exp,
    "counts": lambda signal: np.exp(signal).round(),
    "survival": np.exp,
    "classes": lambda signal: signal > 0,
}
FUNCTIONS = {"erf": erf} | {
    name: getattr(np, name) for name in ("log", "exp", "clip", "where", "isnan")
}


def table(rng, origin, unit, gap, likelihood):
    plain = rng.normal(size=(80, 2))
    zone = rng.choice(["north", "south", "west"], 80).astype(object)
    x = pd.DataFrame({"a": origin + unit * plain[:, 0], "b": np.exp(plain[:, 1]), "zone": zone})
    signal = plain[:, 0] + np.tanh(plain[:, 1]) + (zone == "west") + 0.2 * rng.normal(size=80)
    if gap is not None:
        x.loc[::7, "a"] = gap
        x.loc[3::9, "zone"] = None
    return x, TARGETS[likelihood](signal)


@pytest.mark.filterwarnings("ignore::nrd_pyro.TableWarning")
@settings(max_examples=3)
@given(
    scale=st.sampled_from([(0.0, 1.0), (1.7e9, 30.0), (0.0, 1e-12)]),
    gap=st.sampled_from([None, np.nan, -9999.0]),
    likelihood=st.sampled_from(list(TARGETS)),
    hidden=st.integers(0, 2),
)
@example(scale=(1.7e9, 30.0), gap=-9999.0, likelihood="student", hidden=2)
@example(scale=(0.0, 1e-12), gap=np.nan, likelihood="counts", hidden=0)
@pytest.mark.slow
def test_they_agree(scale, gap, likelihood, hidden, tmp_path_factory):
    runtime = pytest.importorskip("onnxruntime")
    x, y = table(np.random.default_rng(0), *scale, gap, likelihood)
    kind = NRDClassifier if likelihood == "classes" else NRDRegressor
    options = {"search": "none", "posterior": "joint", "warp": True, "missing": [-9999]}
    model = kind(hidden=hidden, likelihood=likelihood, random_state=0, **options).fit(x, y)
    new = x.assign(b=x.b * np.where(x.index == 1, 100, 1))
    expected = [model.predict_proba(new)] if kind is NRDClassifier else model.predict(new, True)
    tolerance = 1e-4 * np.std(expected[0])

    module = model.to_torch()
    codes = [np.nan if level is None else module.code("zone", level) for level in new.zone]
    rows = new.assign(zone=codes).to_numpy(float)
    model.export(path := tmp_path_factory.mktemp("export") / "m.onnx")
    by_torch = module(torch.tensor(rows))
    by_onnx = runtime.InferenceSession(path).run(None, {"x": rows})
    for results in ([by_torch] if kind is NRDClassifier else by_torch, by_onnx):
        for result, wanted in zip(results, expected, strict=True):
            assert np.asarray(result) == pytest.approx(
                wanted, abs=tolerance, rel=1e-3 * (wanted is not expected[0])
            )

    scope = FUNCTIONS | {name: cells.to_numpy() for name, cells in new.items()}
    exec(model.formula(), scope)
    if kind is NRDClassifier:
        assert ((scope["p_True"] > 0.5) == model.predict(new)).all()
    else:
        assert np.median(np.abs(scope["y"] / expected[0] - 1)) < 0.02


def test_the_module_converts_and_moves_whole(house_model):
    for model in (house_model, house_model.best_network()):
        module = model.to_torch()
        rows = torch.tensor([[1.0, 150.0, 20.0, 1.0, 0.0, 0.0]])
        before = module(rows)[0]
        assert module.float()(rows)[0] == pytest.approx(before, rel=1e-3)
        assert module.to("meta")(rows.to("meta"))[0].is_meta
