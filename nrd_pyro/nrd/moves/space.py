"""The network for tables, as the search sees it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nrd_pyro.core.graph import SKIP, Node, Part
from nrd_pyro.core.score import log_subsets
from nrd_pyro.nrd.moves import proposals
from nrd_pyro.nrd.moves.rankings import LocalEstimate
from nrd_pyro.nrd.moves.screening import strongest
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.structure import Structure
from nrd_pyro.nrd.sweep.families import expected_fit
from nrd_pyro.nrd.sweep.optimiser import Fit, optimise
from nrd_pyro.nrd.sweep.rows import Rows
from nrd_pyro.search.protocol import Stop
from nrd_pyro.search.schedule import Pace

# A sweep costs the cube of this.
MOST_WEIGHTS = 1500
# Of the dropped inputs, so many of the most promising get their nats at stake measured.
_MOST_ABSENT = 12
_KINDS = {"input": "inputs", "spread": "inputs", "hidden": "hidden", "skip": "hidden"}


def structure_prior(structure: Structure) -> float:
    """−ln C(I, k), for the k inputs of I that the mean reads, and for those that the noise does."""
    inputs = len(structure.widths)
    return -log_subsets(inputs, len(structure.inputs)) - log_subsets(inputs, len(structure.spread))


def removable(structure: Structure, kind: str) -> list[Part]:
    """Its "inputs", its "hidden" nodes, or the "weights" that leave its inputs."""
    if kind != "weights":
        return [node for node in structure.nodes if _KINDS[node.kind] == kind]
    weights = (weight for weight in structure.weights if weight not in structure.cut)
    return [weight for weight in weights if weight.source.kind == "input"]


def step_cost(structure: Structure, rows: float) -> float:
    """About the milliseconds of one sweep: its calls, its products over rows, and its solves."""
    (nodes, columns), (outputs, features), _ = structure.shapes
    basis = nodes * columns + features
    per_row = outputs * (2e-4 + basis * 1.5e-5 + basis**2 * 1e-7)
    return 2.0 + rows * per_row + structure.size**3 * 1e-7


@dataclass
class TableSpace:
    """Inputs in `fixed` never go.

    Unless it `weighs` them it is the paper's: structures have no prior, and a part simply goes.
    """

    rows: Rows
    rng: np.random.Generator
    prune: tuple[str, ...] = ("inputs", "hidden")
    weighs: bool = False
    skip: bool = True
    fixed: tuple[int, ...] = ()

    def label(self, fit: Fit) -> str:
        return str(fit.posterior.structure)

    def _may_go(self, node: Node) -> bool:
        return not (node.kind == "input" and node.id in self.fixed)

    def parts(self, fit: Fit, kind: str) -> list[Part]:
        def may_go(part: Part) -> bool:
            if isinstance(part, Node):
                return self._may_go(part)
            return part.target.kind == "hidden" or self._may_go(part.source)

        return list(filter(may_go, removable(fit.posterior.structure, kind)))

    def _prior_of(self, structure: Structure) -> float:
        return structure_prior(structure) if self.weighs else 0.0

    def log_prior(self, fit: Fit) -> float:
        return self._prior_of(fit.posterior.structure)

    def step_cost(self, fit: Fit) -> float:
        return step_cost(fit.posterior.structure, self.rows.size)

    def gamma(self, fit: Fit, parts: Sequence[Part]) -> float:
        places = {at for part in parts for at in fit.posterior.structure.places.get(part, [])}
        return float(fit.posterior.determined[sorted(places)].sum())

    def refit(self, fit: Fit, pace: Pace, stop: Stop) -> Fit:
        return optimise(fit, self.rows, pace, stop)

    def ranking(self, fit: Fit) -> LocalEstimate:
        posterior = fit.posterior
        root = fit.posterior.dense_root()
        structure = posterior.structure
        prior = self.log_prior(fit)

        def bonus(part: Part) -> float:
            return (
                self._prior_of(structure.without([part])) - prior if isinstance(part, Node) else 0
            )

        return LocalEstimate(
            structure.weights,
            structure.places,
            posterior.mean,
            root @ root.T,
            posterior.model.tying,
            (posterior.shape, posterior.rate),
            bonus,
        )

    def moved(self, posterior: Posterior, structure: Structure) -> Posterior:
        return posterior.moved(posterior.model.rebuilt(structure=structure), self.rng)

    def _tidied(self, structure: Structure) -> Structure:
        """Drop what a removal has cut off, such as hidden nodes that no input reaches."""
        links = [
            w for w in structure.weights if w.source.kind == "input" and w not in structure.cut
        ]
        linked = {end for weight in links for end in (weight.source, weight.target)}
        ends = [node for node in structure.nodes if node.kind in ("input", "hidden")]
        loose = [n for n in ends if n not in linked and _KINDS[n.kind] in self.prune]
        return (
            structure.without(node for node in loose if self._may_go(node)) if loose else structure
        )

    def without(self, fit: Fit, parts: Sequence[Part]) -> Fit:
        """Stand-ins take over the parts' work, if that helps."""
        old = fit.posterior
        if not self.weighs:
            return Fit(self.moved(old, old.structure.without(parts)))
        smaller = self._tidied(old.structure.without(parts))
        starts = [self.moved(old, smaller)]
        if smaller.inputs and not any(getattr(part, "kind", "") == "hidden" for part in parts):
            estimate = self.ranking(fit)
            for part in parts:
                estimate.remove(part)
            places = {weight: place for place, weight in enumerate(old.structure.weights)}
            shifted = old.mean.new_tensor(estimate.mean[[places[w] for w in smaller.weights]])
            starts.append(replace(starts[0], mean=smaller.masked(shifted)))
            starts = [max(starts, key=lambda start: float(expected_fit(start, self.rows)))]
        return Fit(starts[0], damping=fit.damping)

    def with_nodes(self, fit: Fit, added: Sequence[Node]) -> Fit | None:
        larger = fit.posterior.structure.with_nodes(added)
        too_large = larger.size > MOST_WEIGHTS + sum(larger.widths[id] for id in larger.linear)
        return None if not added or too_large else Fit(self.moved(fit.posterior, larger))

    def fresh_nodes(self, structure: Structure) -> list[Node]:
        if "hidden" not in self.prune:
            return []
        count = proposals.affordable(structure, max(3, len(structure.hidden) // 2))
        nodes = proposals.fresh_nodes(structure, count)
        return (
            [*nodes, SKIP]
            if self.skip and not structure.skip and len(structure.hidden) < 3
            else nodes
        )

    def grown(self, fit: Fit) -> tuple[Sequence[Part], Fit] | None:
        structure = fit.posterior.structure
        if not structure.widths:
            return None
        batch, terms = proposals.residuals(fit.posterior, self.rows)
        added = proposals.readmitted(structure, batch, terms) if "inputs" in self.prune else []
        added += self.fresh_nodes(structure.with_nodes(added))
        start = self.with_nodes(fit, added)
        return start and ([*added], start)

    def with_lines(self, fit: Fit) -> tuple[Sequence[Part], Fit] | None:
        """As `grown`, with inputs that enter by their skip weights alone."""
        structure = fit.posterior.structure
        batch, terms = proposals.residuals(fit.posterior, self.rows)
        added = [n for n in proposals.readmitted(structure, batch, terms) if n.kind == "input"]
        linear = tuple(sorted({*structure.linear, *(node.id for node in added)}))
        larger = replace(structure.with_nodes(added), linear=linear)
        return ([*added], Fit(self.moved(fit.posterior, larger))) if added else None

    def readmit(self, fit: Fit) -> Iterator[tuple[Part, Fit]]:
        structure = fit.posterior.structure
        if not structure.absent:
            return
        scores = proposals.absent_scores(structure, *proposals.residuals(fit.posterior, self.rows))
        # An input needs a path to the output.
        path = [] if structure.hidden else [SKIP]
        for id in strongest(scores[0], structure.absent, _MOST_ABSENT, _MOST_ABSENT):
            larger = structure.with_nodes([Node("input", id), *path])
            yield Node("input", id), Fit(self.moved(fit.posterior, larger), damping=fit.damping)
