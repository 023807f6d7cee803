import gc
import os
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pyro
import pytest
import threadpoolctl
import torch
from hypothesis import settings

from nrd_pyro import NRDClassifier, NRDRegressor

matplotlib.use("Agg")
torch.set_num_threads(1)
# Tests run side by side, so workers of their own would only cost their start. Some ask for them.
os.environ["LOKY_MAX_CPU_COUNT"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"
threadpoolctl.threadpool_limits(1)
settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    # Or every full collection searches all that torch and the rest imported.
    gc.freeze()


@pytest.fixture(autouse=True)
def own_store():
    with pyro.get_param_store().scope():
        yield


@pytest.fixture
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.exists():
        pytest.skip("the data in ../shared is not here")
    return folder


@pytest.fixture
def tensors():
    """A target that bends with input 0, follows input 1 and ignores input 2."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((60, 3))
    y = np.tanh(2 * x[:, 0]) + 0.5 * x[:, 1] + 0.1 * rng.standard_normal(60)
    return torch.tensor(x), torch.tensor(y)


@pytest.fixture
def curve(tensors):
    return tuple(part.numpy() for part in tensors)


@pytest.fixture
def quick():
    """A regressor of the least effort, with Gaussian noise."""
    return lambda **given: NRDRegressor(
        **{"effort": "quick", "likelihood": "gaussian", "random_state": 0} | given
    )


@pytest.fixture
def wide_predicts(monkeypatch):
    """Even where the small network would clearly do better."""
    monkeypatch.setattr("nrd_pyro.predict.stacking._leads_clearly", lambda *_: False)


@pytest.fixture(scope="session")
def houses():
    """Skewed prices, with a category, missing cells and columns of no use."""
    rng, rows = np.random.default_rng(1), 250
    area, age = np.exp(rng.normal(5, 0.6, rows)), rng.uniform(0, 80, rows)
    zone = rng.choice(["centre", "river", "suburb"], rows)
    premium = pd.Series(zone).map({"centre": 0.5, "river": 0.2, "suburb": 0.0}).to_numpy()
    price = 3000 * area**0.8 * np.exp(premium - 0.4 * np.tanh(age / 25) + rng.normal(0, 0.08, rows))
    age[::17] = np.nan
    columns = {"id": np.arange(rows), "floor area": area, "age": age, "zone": zone}
    x = pd.DataFrame(columns | {"luck": rng.normal(size=rows), "country": "UK"})
    return x, pd.Series(price, name="price")


@pytest.fixture(scope="session")
def house_model(houses):
    return NRDRegressor(restarts=2, width=16, random_state=0).fit(*houses)


@pytest.fixture(scope="session")
def flowers():
    from sklearn.datasets import load_iris

    iris = load_iris(as_frame=True)
    return iris.data, pd.Series(iris.target_names[iris.target], name="species")


@pytest.fixture(scope="session")
def flower_model(flowers):
    return NRDClassifier(effort="quick", restarts=2, random_state=0).fit(*flowers)
