"""The nats at stake for each input, measured by refitting without it or with it."""

from nrd_pyro.inference.fit import Fit
from nrd_pyro.model.structure import SKIP, Node
from nrd_pyro.selection.growth import absent_scores
from nrd_pyro.selection.pruning import start_without
from nrd_pyro.selection.rankings import LocalEstimate
from nrd_pyro.selection.screening import strongest
from nrd_pyro.selection.trials import Bench

_STEPS = 8
_MOST_ABSENT = 12
_ROUNDS = 4


def _refits(bench: Bench, fit: Fit) -> dict[Node, Fit]:
    """The fit with each kept input left out, and with each likely absent one let in."""
    structure, refits = fit.posterior.structure, {}
    aim = fit.score.total
    for node in structure.nodes:
        if node.kind in ("input", "spread") and not bench.watch.expired():
            refits[node] = bench.measure(
                start_without(bench, fit, [node]), _STEPS, fit.damping, aim
            )
    absent = sorted(set(range(len(structure.widths))) - set(structure.inputs))
    scores = absent_scores(fit.posterior, bench.rows)[0]
    for id in strongest(scores, absent, _MOST_ABSENT, _MOST_ABSENT):
        if not bench.watch.expired():
            # An input needs a path to the output.
            path = [] if structure.hidden else [SKIP]
            larger = bench.moved(fit.posterior, structure.with_nodes([Node("input", id), *path]))
            refits[Node("input", id)] = bench.measure(larger, _STEPS, fit.damping, aim)
    return refits


def stakes(bench: Bench, fit: Fit, settle: bool) -> tuple[Fit, dict[Node, float]]:
    """The merit with each input less the merit without it.

    With `settle`, a refit that beats the fit replaces it, so that verdicts and signs agree.
    """
    for round in range(_ROUNDS):
        refits, present = _refits(bench, fit), fit.posterior.structure.nodes
        best = max(refits, key=lambda node: bench.merit(refits[node]), default=None)
        if (
            best is None
            or not settle
            or round == _ROUNDS - 1
            or bench.merit(refits[best]) <= bench.merit(fit)
        ):
            break
        winner = bench.judge("remove" if best in present else "grow", [best], fit, refits[best])
        fit = bench.fit(winner.posterior, _STEPS, damping=winner.damping)
    found = {
        node: (bench.merit(fit) - bench.merit(refit)) * (1 if node in present else -1)
        for node, refit in refits.items()
    }
    # A fit cut short has no time for refits, and falls back on the local estimate.
    estimate = LocalEstimate(fit.posterior)
    return fit, {node: -estimate.gain(node) for node in present if node not in found} | found
