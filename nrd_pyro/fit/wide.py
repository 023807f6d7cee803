"""The wide network, which loses no node and gives the predictions."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.core.graph import Node
from nrd_pyro.core.workers import worker_count
from nrd_pyro.fit.selection.restart import full_structure
from nrd_pyro.fit.settings import Settings, Stream
from nrd_pyro.fit.views import Everything, View
from nrd_pyro.likelihoods import Student
from nrd_pyro.likelihoods.observation import first_latents
from nrd_pyro.nrd.model import Network
from nrd_pyro.nrd.posterior import Posterior, shared_places
from nrd_pyro.nrd.structure import Structure
from nrd_pyro.predict.held_out import left_out_densities
from nrd_pyro.predict.networks import Sampled
from nrd_pyro.predict.predictor import Predictor
from nrd_pyro.predict.sample import Sample
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.encoding import NumberCoder
from nrd_pyro.wide.draws import Draws
from nrd_pyro.wide.effort import Sampling
from nrd_pyro.wide.network import WideStructure, network_of
from nrd_pyro.wide.priors import RELEVANT, Gain, Widened, usual_gains
from nrd_pyro.wide.sampling.chains import Chains
from nrd_pyro.wide.sampling.engines import engine_for, is_compiled
from nrd_pyro.wide.sampling.langevin import Langevin
from nrd_pyro.wide.sigmoids import Sigmoid, sigmoids_along

# Past this many inputs, those that the small network dropped have only skip weights.
_MOST_FED = 120
# The chains are judged on so many rows, and draws.
_JUDGED_ROWS = 1000
_JUDGED_DRAWS = 50
# Sigmoids are placed by so many rows.
_PLACING_ROWS = 20_000
# More sigmoids than the rows can pin down only slow the chains, as on spectra.
_ROWS_FOR_A_SIGMOID = 2
# A chain's first weights into the outputs, over the prior's: it starts with a quiet function.
_QUIET = 0.1
# Weights of fixed sign are not whitened, so on a short table the chains get so many times longer.
_SLOWER_WITH_SIGNS = 2.5


def _sigmoids(
    view: View, structure: Structure, sample: Sample, sampling: Sampling
) -> tuple[Sigmoid, ...]:
    x, y, weight = (part.numpy() for part in view.tensors(sample.take(slice(_PLACING_ROWS))))
    numbers = [id for id in structure.fed if isinstance(view.encoder.coders[id], NumberCoder)]
    each = min(sampling.sigmoids, int(weight.sum() / _ROWS_FOR_A_SIGMOID / max(1, len(numbers))))
    sigmoids = []
    for id in numbers if each else ():
        values = x[:, structure.columns([id])[0]]
        sigmoids += sigmoids_along(
            id, values, y, weight, each, min(each, sampling.sigmoids_by_tree)
        )
    return tuple(sigmoids)


def needs_the_small_network(settings: Settings, view: View) -> bool:
    """To say which of very many inputs feed the nodes, or to put a trend on the skip weights."""
    return len(view.encoder.widths) > _MOST_FED or settings.extrapolate


def wide_model(
    settings: Settings, sampling: Sampling, view: View, small: Posterior | None, sample: Sample
) -> Network:
    """The graph depends on the table and the effort, and never on the prior."""
    structure = WideStructure.of(full_structure(settings, view), linear=())
    if small and len(structure.inputs) > _MOST_FED:
        structure = replace(structure, linear=tuple(small.structure.absent))
    varying = view.likelihood.has_spread
    if varying:
        drivers = tuple(id for id in structure.may_drive_noise if id not in view.groups)
        structure = replace(structure, spread=drivers)
    if "hidden" in settings.prune:
        taken = len(small.structure.hidden) if small else 0
        width = settings.width or max(sampling.width, taken)
        structure = replace(
            structure,
            hidden=tuple(range(width)),
            # The rectifier dips before it rises, so it cannot keep a sign.
            ramps=0 if view.signs else min(sampling.ramps, max(0, width - taken)),
            deep=sampling.deep,
            deeper=sampling.deeper,
            sigmoids=_sigmoids(view, structure, sample, sampling),
            curves=sampling.curves,
            # Without heavy tails, a noise that bends grows sure that a second mode never comes.
            curved_noise=varying and isinstance(view.likelihood, Student) and not view.signs,
        )
    gains = usual_gains(structure, bool(view.targets.classes))
    prior = Widened(settings.prior.hyper, settings.prior, gains, structure.rectifiers)
    return network_of(structure, view.prior(prior), view.likelihood, settings.device)


def _ends_in_an_output(block: str) -> bool:
    return "output" in block or block in ("spread", "curved noise")


def _from_prior(model: Network, rng: np.random.Generator) -> dict[str, Tensor]:
    """Random weights, with each gain at its usual value and every input taken to matter."""
    tying = model.tying
    means = (tying.hyper_shape / tying.hyper_rate).cpu()
    precisions = means.where(torch.tensor([isinstance(key, Gain) for key in tying.keys]), 1.0)
    precisions[[isinstance(key, Node) and key.kind == "input" for key in tying.keys]] = RELEVANT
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
    return sites | small.model.likelihood.expectations.latents(small.noise)


def _kernels(
    settings: Settings, sampling: Sampling, model: Network, small: Posterior | None, rows: int
) -> list[Langevin]:
    """A compiled kernel for each chain, or else one for all of them as a batch."""
    starts = []
    for chain in range(sampling.chains):
        rng = np.random.default_rng([settings.seed, Stream.STARTS, chain])
        starts.append(_from_small(model, small, rng) if small else _from_prior(model, rng))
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


class WideChains:
    """The wide network's chains, on `everything` or else on the sample.

    Set them up in isolation. They then run no Pyro site, so another thread may meanwhile.
    """

    def __init__(
        self,
        settings: Settings,
        view: View,
        sample: Sample,
        everything: Everything | None,
        small: Posterior | None,
    ) -> None:
        rows = everything.size if everything else len(sample.weight)
        self.view = view
        self.judged = sample.take(slice(_JUDGED_ROWS))
        self.sampling = settings.sampling(rows, view.likelihood.outputs(view.targets.count))
        if view.signs and not self.sampling.batch:
            gradients = round(_SLOWER_WITH_SIGNS * self.sampling.gradients)
            self.sampling = replace(self.sampling, gradients=gradients)
        model = wide_model(settings, self.sampling, view, small, sample)
        self.on_cpu = model if settings.device == "cpu" else model.rebuilt(device="cpu")
        pages = everything.pages(view, settings.device) if everything else None
        data = pages(0) if pages else view.tensors(sample, settings.device)
        streamed = pages if len(data[0]) < rows else None
        kernels = _kernels(settings, self.sampling, model, small, rows)
        self.chains = Chains(kernels, engine_for(model, *data), self.sampling, streamed)
        self.threads = min(len(kernels), worker_count(settings.n_jobs, True))

    def _score(self, draws: Draws) -> float:
        """The mixture's mean log density of a training row that is left out."""
        predictor = Predictor.of(self.view.encoder, self.view.targets, Sampled(self.on_cpu, draws))
        densities = left_out_densities(predictor, self.judged)[0]
        return float(np.average(densities, weights=self.judged.weight))

    def run(self, watch: Watch, share: float) -> Sampled | None:
        """Double the chains' length for as long as that helps. None means that time ran out."""
        sampling = self.sampling
        watch = watch.share(share)
        length = sampling.draws_each
        for rounds_left in reversed(range(sampling.rounds)):
            self.chains.run(length, self.threads, watch)
            if (draws := self.chains.draws()) is None:
                return None
            if not rounds_left or watch.expired() or self._gain(draws) < sampling.least_gain:
                return Sampled(self.on_cpu, draws.thinned(sampling.draws))
            length = 2 * length + sampling.warm_up_calls
        return None

    def _gain(self, draws: Draws) -> float:
        """How much better the later half of the draws predicts than the earlier half."""
        earlier, later = (self._score(half.thinned(_JUDGED_DRAWS)) for half in draws.halves())
        return later - earlier
