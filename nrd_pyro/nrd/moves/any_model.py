"""The networks inside any Pyro model, as a search sees them. The bound is `Trace_ELBO`.

Two things keep its noise from deciding a removal. A removed weight is cut, and keeps its place, so
every site gets the same random numbers before and after. And the networks' own sites enter by
their divergence in closed form, in place of a sampled one.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO, TraceEnum_ELBO
from pyro.infer.autoguide import AutoNormal
from pyro.optim import PyroOptim
from pyro.optim.clipped_adam import ClippedAdam
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample

from nrd_pyro.core.graph import Node, Part
from nrd_pyro.core.score import Score
from nrd_pyro.nrd.guide import Guide, sample_sites, with_best_precisions
from nrd_pyro.nrd.model import Network, site_name
from nrd_pyro.nrd.moves.space import removable
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.structure import Structure
from nrd_pyro.search.protocol import Stop
from nrd_pyro.search.schedule import Pace

Model = Callable[..., Any]
# Pyro's parameter store, as `get_state` gives it.
Store = Any

# Adam's rate at the start of a first fit and of a refit, and at the end of both. The last is well
# under a weight's posterior sd, so that its jitter costs the bound little.
_FIRST_RATE = 0.05
_REFIT_RATE = 0.01
_LAST_RATE = 0.001
# Steps between conjugate updates of the precisions.
_STEPS_AN_UPDATE = 10
# Draws by which the bounds are compared.
_DRAWS = 60
_PREFIX = "nrd."


class _InPlace(Messenger):
    """Put these networks in place of those of the same names, and note any others."""

    def __init__(self, networks: dict[str, Network]) -> None:
        super().__init__()
        self.networks = networks

    def _pyro_network(self, message: Any) -> None:
        message["value"] = self.networks.setdefault(message["name"], *message["args"])
        message["done"] = True


class _SameNumbers(Messenger):
    """Each site's random numbers depend only on its name and on the number of the `draw`."""

    def __init__(self, draw: int, unscored: list[str]) -> None:
        super().__init__()
        self.draw = draw
        self.unscored = unscored

    def _pyro_sample(self, message: Any) -> None:
        torch.default_generator.manual_seed(zlib.crc32(f"{message['name']} {self.draw}".encode()))
        if message["name"] in self.unscored:
            message["mask"] = False


def networks_in(model: Model, data: Any, named: Any) -> dict[str, Network]:
    """Each network that the model samples, by its name."""
    # Weights from the prior may be too wild for the model's distributions.
    with pyro.validation_enabled(False), _InPlace({}) as seen:
        model(*data, **named)
    if not seen.networks:
        raise ValueError("The model has no network to prune: it must call network.sample(name, x)")
    return dict(seen.networks)


def in_own_store(function: Model, store: Store) -> Model:
    """The function with these parameters, whatever is in Pyro's store."""

    def scoped(*data: Any, **named: Any) -> Any:
        with pyro.get_param_store().scope(store):
            return function(*data, **named)

    return scoped


def _copied(store: Store) -> Store:
    """Without the networks' parameters, which their posteriors hold."""
    names = [name for name in store["params"] if not name.startswith(_PREFIX)]
    return {
        "params": {name: store["params"][name].detach().clone().requires_grad_() for name in names},
        "constraints": {name: store["constraints"][name] for name in names},
    }


def _tidied(structure: Structure) -> Structure:
    """Without the nodes whose weights have all been cut."""
    return structure.without(node for node in structure.nodes if not structure.places[node])


def _qualified(name: str, part: Part) -> Part:
    """A part of the network of this name, told apart from those of the others."""
    if isinstance(part, Node):
        return part._replace(kind=site_name(name, part.kind))
    return part._replace(source=part.source._replace(kind=site_name(name, part.source.kind)))


class ModelFit(NamedTuple):
    """`store` has the parameters of the model, and of the guide for its further sites."""

    posteriors: dict[str, Posterior]
    store: Store
    score: Score = Score(-float("inf"), 0.0, 0.0, False)
    steps: int = 0


class ModelSpace:
    """It offers removals alone. Use it inside `isolated` and `seeded`."""

    def __init__(
        self,
        model: Model,
        guide: Model | None,
        starts: dict[str, Posterior],
        data: Any,
        named: Any,
        rng: np.random.Generator,
    ) -> None:
        self.model = model
        self.data = data
        self.named = named
        self.rng = rng
        self.first_draw = int(rng.integers(2**31))
        self.starts = {
            name: start.moved(start.model, rng, "node") if start.family == "joint" else start
            for name, start in starts.items()
        }
        self.sites = [
            site_name(name, site) for name in starts for site in ("precisions", "weights")
        ]
        means = {site_name(name, "weights"): start.mean for name, start in starts.items()}
        at_means = poutine.condition(self._with(starts), means)
        further = [
            site
            for site in poutine.trace(at_means).get_trace(*data, **named).nodes.values()
            if site["type"] == "sample" and not (site["is_observed"] or site_is_subsample(site))
        ]
        self.enumerated = [
            site["name"] for site in further if (site["infer"] or {}).get("enumerate")
        ]
        self.further_guide = guide or self._automatic_guide(at_means, further)

    def _automatic_guide(self, model: Model, further: list[Any]) -> Model:
        hidden = self.sites + self.enumerated
        guided = [site for site in further if site["name"] not in hidden]
        for site in guided:
            if site["fn"].support.is_discrete:
                raise ValueError(
                    f"The site {site['name']!r} is discrete. Give it "
                    'infer={"enumerate": "parallel"}, or give select a guide= for such sites.'
                )
        if not guided:
            return lambda *data, **named: None
        automatic = AutoNormal(poutine.block(model, hide=list(map(str, hidden))))
        automatic(*self.data, **self.named)
        return automatic

    def _with(self, posteriors: dict[str, Posterior]) -> Model:
        return _InPlace({name: each.model for name, each in posteriors.items()})(self.model)

    def start(self) -> ModelFit:
        return ModelFit(self.starts, _copied(pyro.get_param_store().get_state()))

    def label(self, fit: ModelFit) -> str:
        return ", ".join(str(_tidied(each.structure)) for each in fit.posteriors.values())

    def parts(self, fit: ModelFit, kind: str) -> list[Part]:
        return [
            _qualified(name, part)
            for name, posterior in fit.posteriors.items()
            for part in removable(_tidied(posterior.structure), kind)
        ]

    def _places(self, name: str, structure: Structure, parts: Sequence[Part]) -> list[int]:
        touched = (at for part, at in structure.places.items() if _qualified(name, part) in parts)
        return sorted({place for places in touched for place in places})

    def gamma(self, fit: ModelFit, parts: Sequence[Part]) -> float:
        return sum(
            float(posterior.determined[self._places(name, posterior.structure, parts)].sum())
            for name, posterior in fit.posteriors.items()
        )

    def without(self, fit: ModelFit, parts: Sequence[Part]) -> ModelFit:
        posteriors = {}
        for name, old in fit.posteriors.items():
            structure = old.structure
            cut = [structure.weights[at] for at in self._places(name, structure, parts)]
            posteriors[name] = old.moved(
                old.model.rebuilt(structure=structure.without(cut)), self.rng
            )
        return ModelFit(posteriors, fit.store)

    def log_prior(self, fit: ModelFit) -> float:
        return 0.0

    def step_cost(self, fit: ModelFit) -> float:
        return 1.0

    def _svi(self, fit: ModelFit, guides: dict[str, Guide], pace: Pace) -> SVI:
        def guide(*data: Any, **named: Any) -> None:
            for name, each in guides.items():
                posterior = each.decode(each.parameters())
                sample_sites(posterior, name)
                divergence = -torch.stack(posterior.penalties()).sum()
                pyro.factor(site_name(name, "divergence"), divergence, has_rsample=True)
            self.further_guide(*data, **named)

        def adam(name: str) -> dict[str, float]:
            rate = _FIRST_RATE if pace.hold else _REFIT_RATE
            is_conjugate = name.startswith(_PREFIX) and "precision_log" in name
            decay = (_LAST_RATE / rate) ** (1 / pace.steps)
            return {"lr": 0.0 if is_conjugate else rate, "lrd": decay, "clip_norm": float("inf")}

        loss = TraceEnum_ELBO() if self.enumerated else Trace_ELBO()
        optimiser = PyroOptim(ClippedAdam, adam)
        return SVI(self._with(fit.posteriors), guide, optimiser, loss)

    def refit(self, fit: ModelFit, pace: Pace, stop: Stop) -> ModelFit:
        guides = {name: Guide.starting_at(each, name=name) for name, each in fit.posteriors.items()}
        for guide in guides.values():
            guide.prefix = _PREFIX + guide.prefix
        svi = self._svi(fit, guides, pace)
        with pyro.get_param_store().scope(_copied(fit.store)) as store:
            for step in range(1, pace.steps + 1):
                with _SameNumbers(self.first_draw + step, self.sites):
                    svi.step(*self.data, **self.named)
                if step > pace.hold and step % _STEPS_AN_UPDATE == 0:
                    for guide in guides.values():
                        guide.write(with_best_precisions(guide.posterior()), guide.parameters())
            losses = []
            for draw in range(_DRAWS):
                with _SameNumbers(self.first_draw - draw, self.sites):
                    losses.append(svi.evaluate_loss(*self.data, **self.named))
            posteriors = {name: guide.posterior() for name, guide in guides.items()}
        penalties = np.array([each.penalties() for each in posteriors.values()], float).sum(0)
        weights, hyper_priors = penalties.tolist()
        rest = -float(np.mean(losses)) - weights - hyper_priors
        if not np.isfinite(rest):
            raise FloatingPointError("The model's ELBO is not finite. Standardise x and y.")
        return ModelFit(
            posteriors, _copied(store), Score(rest, weights, hyper_priors, False), pace.steps
        )

    def finished(self, fit: ModelFit) -> tuple[Model, Model, dict[str, Posterior]]:
        """A model and a guide of the networks that are left, and those networks' posteriors."""
        posteriors = {}
        for name, old in fit.posteriors.items():
            tidy = old.moved(old.model.rebuilt(structure=_tidied(old.structure)), self.rng)
            posteriors[name] = replace(tidy, noise={})
        further_guide = self.further_guide

        def guide(*data: Any, **named: Any) -> None:
            for name, posterior in posteriors.items():
                sample_sites(posterior, name)
            further_guide(*data, **named)

        model = self._with(posteriors)
        return in_own_store(model, fit.store), in_own_store(guide, fit.store), posteriors
