import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import make_friedman1
from torch import nn

from nrd_pyro import NRDClassifier, NRDRegressor, load, prune_module

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
QUICK = {"effort": "quick", "random_state": 0, "device": "cuda"}


def test_a_fit_finds_the_true_inputs_and_its_file_needs_no_device(tmp_path):
    x, y = make_friedman1(700, 8, noise=1.0, random_state=0)
    state = torch.cuda.get_rng_state()
    model = NRDRegressor(**QUICK).fit(x[:300], y[:300])
    assert torch.equal(state, torch.cuda.get_rng_state())
    assert model.get_support(True).tolist() == [0, 1, 2, 3, 4]
    assert model.score(x[300:], y[300:]) > 0.9
    model.save(tmp_path / "model.nrd")
    np.testing.assert_array_equal(load(tmp_path / "model.nrd").predict(x), model.predict(x))


@pytest.mark.parametrize("kind", ["two", "three", "ordinal", "counts", "positive", "paper"])
def test_other_fits_agree_with_the_processors(kind):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"a": rng.normal(size=200), "b": rng.normal(size=200)})
    latent = 2 * x.a + rng.logistic(size=200)
    make, y, options = {
        "two": (NRDClassifier, latent > 0, {}),
        "three": (NRDClassifier, np.digitize(latent, [-1, 1]), {}),
        "ordinal": (NRDClassifier, np.digitize(latent, [-1, 1]), {"likelihood": "ordinal"}),
        "counts": (NRDRegressor, rng.poisson(np.exp(x.a)), {"likelihood": "counts"}),
        "positive": (NRDRegressor, rng.gamma(3, np.exp(x.a)), {"likelihood": "positive"}),
        "paper": (NRDRegressor, latent, {"search": "paper", "restarts": 1, "hidden": 2}),
    }[kind]
    there, here = (
        make(**QUICK | options | {"device": device}).fit(x, y) for device in ("cuda", "cpu")
    )
    assert abs(np.mean(there.log_density(x, y) - here.log_density(x, y))) < 0.05


def test_a_module_is_pruned_on_its_device():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(1000, 10, generator=generator)
    y = x[:, 2].abs() + x[:, 7] + 0.2 * torch.randn(1000, generator=generator)
    module = nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 1)).cuda()
    found = prune_module(module, (x, y), effort="quick", random_state=0)
    assert list(found.kept_inputs) == [2, 7]
    assert (found.module(x.cuda())[:, 0].cpu() - y).std() < 0.3
    lower, upper = found.predict_interval(x)
    assert 0.8 < ((lower.cpu() < y) & (y < upper.cpu())).float().mean() < 0.97
