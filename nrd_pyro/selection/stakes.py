"""The nats at stake for each input, measured by refitting without it or with it."""

from nrd_pyro.inference.fit import Fit
from nrd_pyro.model.structure import SKIP, Node
from nrd_pyro.selection.growth import budget
from nrd_pyro.selection.proposals import absent_scores
from nrd_pyro.selection.pruning import start_without
from nrd_pyro.selection.rankings import LocalEstimate
from nrd_pyro.selection.screening import strongest
from nrd_pyro.selection.trials import Bench

_STEPS = 8
_MOST_ABSENT = 12
_ROUNDS = 4


def _refits(bench: Bench, fit: Fit, limit: float) -> dict[Node, Fit]:
    """The fit with each kept input left out, and with each likely absent one let in.

    The closest calls come first, in case the work allowed runs out.
    """
    structure, estimate, refits = fit.posterior.structure, LocalEstimate(fit.posterior), {}
    kept = [node for node in structure.nodes if node.kind in ("input", "spread")]
    absent = sorted(set(range(len(structure.widths))) - set(structure.inputs))
    likely = strongest(
        absent_scores(fit.posterior, bench.rows)[0], absent, _MOST_ABSENT, _MOST_ABSENT
    )
    for node in [
        *sorted(kept, key=estimate.gain, reverse=True),
        *(Node("input", id) for id in likely),
    ]:
        if bench.watch.expired() or bench.work > limit:
            break
        if node in kept:
            start = start_without(bench, fit, [node])
        else:
            # An input needs a path to the output.
            start = bench.moved(
                fit.posterior, structure.with_nodes([node] + [SKIP] * (not structure.hidden))
            )
        refits[node] = bench.measure(start, _STEPS, fit.damping, fit.score.total)
    return refits


def stakes(bench: Bench, fit: Fit, settle: bool) -> tuple[Fit, dict[Node, float]]:
    """The merit with each input less the merit without it.

    With `settle`, a refit that beats the fit replaces it, so that verdicts and signs agree.
    """
    allowance = 2 * budget(bench.rows)
    for round in range(_ROUNDS):
        refits, present = _refits(bench, fit, bench.work + allowance), fit.posterior.structure.nodes
        best = max(refits, key=lambda node: bench.merit(refits[node]), default=None)
        last = not settle or round == _ROUNDS - 1 or bench.work > 1.5 * allowance
        if last or best is None or bench.merit(refits[best]) <= bench.merit(fit):
            break
        winner = bench.judge("remove" if best in present else "grow", [best], fit, refits[best])
        fit = bench.fit(winner.posterior, _STEPS, damping=winner.damping)
    found = {
        node: (bench.merit(fit) - bench.merit(refit)) * (1 if node in present else -1)
        for node, refit in refits.items()
    }
    # Where time or work ran out, the local estimate stands in for a refit.
    estimate = LocalEstimate(fit.posterior)
    return fit, {node: -estimate.gain(node) for node in present if node not in found} | found
