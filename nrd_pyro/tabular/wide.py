"""The wide network, which loses no node and gives the predictions."""

from dataclasses import replace

import numpy as np
import pyro
import torch
from torch import Tensor

from nrd_pyro.core.workers import worker_count
from nrd_pyro.likelihoods import Student
from nrd_pyro.likelihoods.observation import first_latents
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.encoding import NumberCoder
from nrd_pyro.tabular.network.model import Network
from nrd_pyro.tabular.network.priors import Gain, Widened, usual_gains
from nrd_pyro.tabular.network.steps import Step, steps_along
from nrd_pyro.tabular.network.structure import Structure
from nrd_pyro.tabular.prediction.diagnostics import mixing
from nrd_pyro.tabular.prediction.fitted import Sample
from nrd_pyro.tabular.prediction.posteriors import Sampled
from nrd_pyro.tabular.sampling.chains import Chains
from nrd_pyro.tabular.sampling.effort import Sampling
from nrd_pyro.tabular.sampling.engines import engine_for, is_compiled
from nrd_pyro.tabular.sampling.langevin import Langevin
from nrd_pyro.tabular.settings import Settings, Stream
from nrd_pyro.tabular.variational.posterior import Posterior, shared_places
from nrd_pyro.tabular.views import Everything, View

# Past this many inputs, those that the small network dropped have only skip weights.
_MOST_FED = 120
# The wide network has at least so many nodes beyond the small one's.
_LEAST_SPARE = 8
# Steps are placed by so many rows.
_PLACING_ROWS = 20_000
# A chain's first weights into the outputs, over the prior's: it starts with a quiet function.
_QUIET = 0.1


def _steps(
    view: View, structure: Structure, sample: Sample, sampling: Sampling
) -> tuple[Step, ...]:
    x, y, weight = (part.numpy() for part in view.tensors(sample.take(slice(_PLACING_ROWS))))
    steps = []
    for id in structure.fed:
        if isinstance(view.encoder.coders[id], NumberCoder):
            values = x[:, structure.columns([id])[0]]
            steps += steps_along(id, values, y, weight, sampling.steps, sampling.steps_by_tree)
    return tuple(steps)


def wide_model(
    settings: Settings, sampling: Sampling, view: View, small: Structure, sample: Sample
) -> Network:
    """The graph depends on the table and the effort, and never on the prior."""
    inputs = tuple(range(len(small.widths)))
    fed = small.inputs if len(inputs) > _MOST_FED else inputs
    varying = view.likelihood.has_spread
    structure = replace(
        small,
        inputs=inputs,
        skip=settings.skip,
        spread=tuple(id for id in fed if id not in view.groups) if varying else (),
        cut=frozenset(),
        linear=tuple(small.absent) if len(inputs) > _MOST_FED else (),
    )
    if "hidden" in settings.prune:
        width = settings.width or max(sampling.width, len(small.hidden) + _LEAST_SPARE)
        structure = replace(
            structure,
            hidden=tuple(range(width)),
            ramps=min(sampling.ramps, max(0, width - len(small.hidden))),
            deep=sampling.deep,
            deeper=sampling.deeper,
            steps=_steps(view, structure, sample, sampling),
            curves=sampling.curves,
            # Without heavy tails, a noise that bends grows sure that a second mode never comes.
            curved_noise=varying and isinstance(view.likelihood, Student),
        )
    else:
        structure = replace(structure, hidden=tuple(range(len(small.hidden))))
    gains = usual_gains(structure, bool(view.targets.classes))
    prior = Widened(settings.prior.hyper, settings.prior, gains)
    return Network(structure, view.prior(prior), view.likelihood, settings.device)


def _ends_in_an_output(block: str) -> bool:
    return "output" in block or block in ("spread", "curved noise")


def _from_prior(model: Network, rng: np.random.Generator) -> dict[str, Tensor]:
    """Random weights, with each gain at its usual value and every other precision at 1."""
    tying = model.tying
    means = (tying.hyper_shape / tying.hyper_rate).cpu()
    precisions = means.where(torch.tensor([isinstance(key, Gain) for key in tying.keys]), 1.0)
    sd = tying.product(precisions.to(tying.hyper_rate)).rsqrt().cpu()
    weights = sd * torch.from_numpy(rng.standard_normal(len(sd)))
    for name, matrix in model.structure.matrices(weights).items():
        if _ends_in_an_output(name):
            matrix *= _QUIET
    model.structure.split(weights).output[:, -1] += getattr(model.likelihood, "first_output", 0.0)
    parameters = first_latents(model.likelihood, weights.new_zeros(model.structure.outputs))
    return {"weights": weights, "precisions": precisions} | parameters


def _from_small(model: Network, small: Posterior, rng: np.random.Generator) -> dict[str, Tensor]:
    """The small network in the first nodes, beside random ones that as yet have no effect."""
    sites = _from_prior(model, rng)
    structure = model.structure
    nodes = len(small.structure.hidden)
    for name, matrix in structure.matrices(sites["weights"]).items():
        if _ends_in_an_output(name):
            matrix.zero_()
        elif name in ("hidden", "curved hidden"):
            matrix[:nodes] = 0
    renumbered = replace(small.structure, hidden=tuple(range(nodes)), cut=frozenset())
    here, there = shared_places(renumbered.weights, structure.weights)
    sites["weights"][there] = small.structure.masked(small.mean)[here]
    return sites | small.model.likelihood.latents(small.noise)


def _kernels(
    settings: Settings, sampling: Sampling, model: Network, small: Posterior, rows: int
) -> list[Langevin]:
    """A compiled kernel for each chain, or else one for all of them as a batch."""
    starts = []
    for chain in range(sampling.chains):
        rng = np.random.default_rng([settings.seed, Stream.STARTS, chain])
        # Skip weights never level off, and only the small network is sure to put a trend on them.
        from_small = settings.extrapolate or chain < sampling.from_small * sampling.chains
        starts.append(_from_small(model, small, rng) if from_small else _from_prior(model, rng))
    if not is_compiled(model, torch.device(settings.device).type):
        starts = [{name: torch.stack([start[name] for start in starts]) for name in starts[0]}]
    kernels = []
    for chain, start in enumerate(starts):
        kernel = Langevin(
            model,
            sampling.steps_between_draws,
            batch_size=sampling.batch,
            total_rows=rows,
            seed=[settings.seed, Stream.CHAINS, chain],
        )
        kernel.initial_params = start
        kernels.append(kernel)
    return kernels


def sampled(
    settings: Settings,
    view: View,
    sample: Sample,
    everything: Everything | None,
    small: Posterior,
    watch: Watch,
) -> Sampled | None:
    """Sample on `everything`, or else on the sample. None means that time ran out.

    Call it in isolation.
    """
    if watch.expired():
        return None
    rows = everything.size if everything else len(sample.weight)
    sampling = settings.sampling(rows, small.structure.outputs)
    model = wide_model(settings, sampling, view, small.structure, sample)
    pages = everything.pages(view, settings.device) if everything else None
    data = pages(0) if pages else view.tensors(sample, settings.device)
    streamed = len(data[0]) < rows
    on_cpu = model if settings.device == "cpu" else model.rebuilt(device="cpu")
    x = view.encoder.for_training(sample.codes[:1000]).T

    with pyro.validation_enabled(False):
        kernels = _kernels(settings, sampling, model, small, rows)
        chains = Chains(kernels, engine_for(model, *data), sampling, pages if streamed else None)
        del data
        threads = min(len(kernels), worker_count(settings.n_jobs, True))
        for rounds_left in reversed(range(sampling.rounds)):
            chains.run(sampling.draws_each, threads, watch)
            if (draws := chains.draws()) is None:
                return None
            network = Sampled(on_cpu, draws.thinned(sampling.draws))
            if not rounds_left or mixing(network, x).effective_draws >= sampling.enough:
                break
    return network
