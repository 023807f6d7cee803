"""A whole gradient of the wide network: with `core/lanes.py`, and with BLAS in its place."""

import inspect
import timeit
from functools import partial
from typing import Any

import numba
import numpy as np

from benchmarks.harness import Record, uci_split
from nrd_pyro import NRDRegressor
from nrd_pyro.core.isolation import isolated
from nrd_pyro.wide.sampling import kernels
from nrd_pyro.wide.sampling.compiled_engine import CompiledEngine

_jit = partial(numba.njit, fastmath=True, error_model="numpy")


@_jit
def _combine(weights, across, along, values, sums, nodes, sources, rows):
    below = values[: sources * rows].reshape(sources, rows)
    if along == 1 and across == sources:
        product = weights[: nodes * sources].reshape(nodes, sources) @ below
    else:
        product = weights[: nodes * sources].reshape(sources, nodes).T @ below
    flat = product.ravel()
    for at in range(len(flat)):
        sums[at] += flat[at]


@_jit
def _correlate(gradients, values, sums, nodes, sources, rows):
    below = values[: sources * rows].reshape(sources, rows)
    flat = (gradients[: nodes * rows].reshape(nodes, rows) @ below.T).ravel()
    for at in range(len(flat)):
        sums[at] += flat[at]


@_jit
def _drained(sums, at):
    total = sums[at]
    sums[at] = 0
    return total


def _gradient_on_blas() -> Any:
    """The kernels' own source, compiled afresh with the three products replaced."""
    source = inspect.getsource(kernels).replace("from nrd_pyro.core.lanes", "#")
    source = source.replace("compiled, compiled_inner, inlined", "inlined")
    scope = {"__name__": __name__, "compiled": _jit, "compiled_inner": _jit, "LANES": 1}
    scope |= {"combine": _combine, "correlate": _correlate, "drained": _drained}
    exec(source, scope)
    return scope["gradient"]


def against_blas() -> Record:
    fit = NRDRegressor(random_state=0).fit(*uci_split("concrete", 0)[:2]).to_pyro()
    engine = CompiledEngine(fit.model, fit.x, fit.y, fit.x.new_ones(len(fit.x)))
    blocks, work = engine._space()
    weights = engine.packing.packed(fit.draws["weights"][:1].numpy())[0]
    table = engine.packing.plan, engine.table, blocks, engine.likelihood, np.array([20.0, 5.0])
    seconds = {}
    forces = []
    with isolated():
        for name, gradient in (("ours", kernels.gradient), ("peer", _gradient_on_blas())):
            forces.append(np.zeros_like(weights))
            call = partial(gradient, weights, *table, work, forces[-1])
            call()
            seconds[name] = float(np.median(timeit.repeat(call, number=1, repeat=500)))
    assert np.abs(forces[0] - forces[1]).max() < 1e-3 * np.abs(forces[0]).max()
    return seconds
