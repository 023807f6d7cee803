"""Remove many parts at once: a local estimate proposes, and a short refit decides."""

from dataclasses import replace

from nrd_pyro.inference.elbo import expected_fit
from nrd_pyro.inference.fit import Fit
from nrd_pyro.inference.posterior import Posterior
from nrd_pyro.model.structure import SKIP, Node, Part, Structure
from nrd_pyro.selection.rankings import LocalEstimate
from nrd_pyro.selection.trials import PRUNABLE, Bench

_KINDS = {"input": "inputs", "spread": "inputs", "hidden": "hidden", "skip": "hidden"}
# A part is worth a trial if the local estimate puts its loss below this many nats.
_SLACK = 4.0
_REFIT_STEPS = 8


def removable(structure: Structure, prune: tuple[str, ...]) -> list[Part]:
    parts: list[Part] = [node for node in structure.nodes if _KINDS[node.kind] in prune]
    if "weights" in prune:
        uncut = (weight for weight in structure.weights if weight not in structure.cut)
        parts += [weight for weight in uncut if weight.block in ("input-hidden", "skip")]
    return parts


def tidied(structure: Structure, prune: tuple[str, ...]) -> Structure:
    """Drop what a removal has cut off, such as hidden nodes that no input reaches."""
    links = [w for w in structure.weights if w.source.kind == "input" and w not in structure.cut]
    linked = {end for weight in links for end in (weight.source, weight.target)}
    ends = [node for node in structure.nodes if node.kind in ("input", "hidden")]
    return structure.without(n for n in ends if n not in linked and _KINDS[n.kind] in prune)


def start_without(bench: Bench, fit: Fit, parts: list[Part]) -> Posterior:
    """The posterior without the parts, with stand-ins taking over their work if that helps."""
    old = fit.posterior
    smaller = tidied(old.structure.without(parts), bench.prune)
    plain = bench.moved(old, smaller)
    if not smaller.inputs or any(
        isinstance(part, Node) and part.kind == "hidden" for part in parts
    ):
        return plain
    estimate = LocalEstimate(old)
    for part in parts:
        estimate.remove(part)
    places = {weight: place for place, weight in enumerate(old.structure.weights)}
    shifted = old.mean.new_tensor(estimate.mean[[places[weight] for weight in smaller.weights]])
    starts = [plain, replace(plain, mean=smaller.masked(shifted))]
    return max(starts, key=lambda start: float(expected_fit(start, bench.rows)))


def try_removing(bench: Bench, fit: Fit, parts: list[Part]) -> Fit:
    start = start_without(bench, fit, parts)
    aim = bench.merit(fit) - bench.prior(start.structure)
    return bench.judge(
        "remove", parts, fit, bench.fit(start, _REFIT_STEPS, damping=fit.damping, aim=aim)
    )


def prune(bench: Bench, fit: Fit, patience: int) -> Fit:
    """Stop when no part looks spare, or when each kind has had `patience` parts refused."""
    refused: dict[str, set[Part]] = {kind: set() for kind in PRUNABLE if kind in bench.prune}
    before = None
    while fit is not before:
        before = fit
        for kind, kept in refused.items():
            while len(kept) < patience and not bench.watch.expired():
                parts = _spare(bench, fit, kind, kept)
                if not parts:
                    break
                while (winner := try_removing(bench, fit, parts)) is fit and len(parts) > 1:
                    parts = parts[: len(parts) // 2]
                if winner is not fit:
                    fit = winner
                    break
                kept.add(parts[0])
    return fit


def try_empty(bench: Bench, fit: Fit) -> Fit:
    """Inputs that fit noise together can each look needed, so the empty model gets a trial."""
    structure = fit.posterior.structure
    if not (structure.inputs and {"inputs", "hidden"} <= set(bench.prune)):
        return fit
    return try_removing(bench, fit, [Node("input", id) for id in structure.inputs])


def _spare(bench: Bench, fit: Fit, kind: str, refused: set[Part]) -> list[Part]:
    """The parts that seem to be spare together, best first; or else the one nearest to it."""
    structure, estimate = fit.posterior.structure, LocalEstimate(fit.posterior)

    def gain(part: Part) -> float:
        smaller = structure.without([part]) if isinstance(part, Node) else structure
        return estimate.gain(part) + bench.prior(smaller) - bench.prior(structure)

    gains = {part: gain(part) for part in removable(structure, (kind,)) if part not in refused}
    ranked = sorted(gains, key=lambda part: -gains[part])
    together: list[Part] = []
    for part in ranked:
        # Skip weights and hidden nodes stand in for each other, unseen by the estimate.
        if gains[part] > 0 and (not together or (part != SKIP and gain(part) > 0)):
            estimate.remove(part)
            together.append(part)
    return together or [part for part in ranked[:1] if gains[part] > -_SLACK]
