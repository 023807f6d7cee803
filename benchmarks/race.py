"""Time to one bound, by our sweeps and by stock SVI: concrete, 16 nodes, a diagonal guide."""

import time
from typing import Any

import pandas as pd
import pyro
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.optim import Adam

from benchmarks.harness import DATA, Record
from nrd_pyro import ClosedFormELBO, Guide, Network, Newton, Structure
from nrd_pyro.core.isolation import isolated

STEPS, RATES = 5000, (0.01, 0.03)
# The aim lies this far under the best bound that Adam reaches, past its noisy plateau's edge.
SLACK = 10.0


def _climb(optimiser: Any, loss: Any, checks: int, every: int) -> pd.Series:
    """The exact bound, by the seconds of stepping so far. Checking it is not timed."""
    table = torch.tensor(pd.read_csv(DATA / "uci" / "concrete.csv").to_numpy(float))
    table = (table - table.mean(0)) / table.std(0)
    model, x, y = Network(Structure.full(8, 16)), table[:, :-1], table[:, -1]
    with isolated(), pyro.validation_enabled(False):
        torch.manual_seed(0)
        guide, spent, bounds = Guide(model, "diagonal"), 0.0, {}
        svi = SVI(model, guide, optimiser, loss)
        for _ in range(checks):
            start = time.perf_counter()
            for _ in range(every):
                svi.step(x, y)
            spent += time.perf_counter() - start
            bounds[spent] = -ClosedFormELBO().loss(model, guide, x, y)
    return pd.Series(bounds)


def against_pyro() -> Record:
    """Each is charged its first passage, and Adam has the better of its rates."""
    adam = pd.concat([_climb(Adam({"lr": r}), Trace_ELBO(), STEPS // 50, 50) for r in RATES])
    newton, aim = Newton(), adam.max() - SLACK
    ours = _climb(newton, newton.loss, 100, 1)
    return {"ours": ours.index[ours >= aim].min(), "peer": adam.index[adam >= aim].min()}
