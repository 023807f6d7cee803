"""The fit of a belief network or a Boltzmann machine, on one page."""

import math
from dataclasses import replace

import numpy as np
import torch

from nrd_pyro.causes.answers import MOST_ENUMERATED, Answers
from nrd_pyro.causes.fitted import STOPPED, Causes
from nrd_pyro.causes.laplace import joint_root
from nrd_pyro.causes.layout import Layout
from nrd_pyro.causes.model import CausesNetwork
from nrd_pyro.causes.space import CausesFit, CausesSpace
from nrd_pyro.core.graph import Part, Weight
from nrd_pyro.nrd.priors import Prior
from nrd_pyro.search.protocol import PRUNABLE
from nrd_pyro.search.pruning import grow_and_prune, prune, try_adding
from nrd_pyro.search.schedule import CAUSES
from nrd_pyro.search.trials import Move, Search, Trial
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.errors import TableError, listed
from nrd_pyro.tables.items import Items

MOST_HIDDEN = 12
MOST_LINKED_ITEMS = 150
_FIRST_CAUSES = 5
# With links, a step costs rows × states × items, which is kept under this.
_MOST_LINKED_CELLS = 4e7
# In the units of `step_cost`: one search's growth for each cell, the work until which more starts
# are made, and the most that joint intervals may cost.
_GROWTH = 600
_RESTARTS_UNTIL = 3e7
_INTERVALS = 3e9
_USUAL_RESTARTS = 3
_MOST_JOINT_WEIGHTS = 1000
Outcome = tuple[CausesFit, Search[CausesFit]]


def _causes_alone(space: CausesSpace, restarts: int | None, watch: Watch) -> Outcome:
    outcomes: list[Outcome] = []
    for number in range(restarts or _USUAL_RESTARTS):
        search = Search(
            space, PRUNABLE, CAUSES, watch.at(number / 4), _GROWTH * space.answers.yes.numel()
        )
        start = space.with_causes(empty := space.independent(), _FIRST_CAUSES)
        outcomes.append((grow_and_prune(search, start[1] if start else empty), search))
        costly = sum(search.work for _, search in outcomes) > _RESTARTS_UNTIL
        if watch.expired() or not start or (costly and not restarts):
            break
    return max(outcomes, key=lambda pair: pair[1].merit(pair[0]))


def _with_links(space: CausesSpace, search: Search[CausesFit], fit: CausesFit) -> CausesFit:
    """All links join the causes, and are also tried in their place."""
    layout = fit.model.layout
    space.with_links = True
    fit = search.settled(space.moved(fit, layout))
    starts = [(fit, layout), (space.independent(), Layout(layout.items))][
        : 2 if layout.hidden else 1
    ]
    for base, bare in starts:
        start = space.moved(base, replace(bare, links=layout.pairs))
        fit = try_adding(search, fit, space.parts(start, "weights"), start)
    return fit if search.watch.expired() else prune(search, search.settled(fit))


def _in_order(space: CausesSpace, fit: CausesFit) -> CausesFit:
    """The largest cause first, and each turned so that it mostly says yes."""
    layout = fit.model.layout
    m = fit.model.layout.split(fit.posterior.mean)
    sign = torch.where((m.loadings * m.loadings.abs()).sum(1) < 0, -1.0, 1.0)
    mean = layout.joined(
        m._replace(loadings=sign[:, None] * m.loadings, cause_bias=sign * m.cause_bias)
    )
    order = m.loadings.norm(dim=1).argsort(descending=True).tolist()
    turned = fit._replace(posterior=fit.posterior._replace(mean=mean))
    return space.moved(
        turned, replace(layout, hidden=tuple(layout.hidden[at] for at in order))
    )._replace(score=fit.score)


def _moves(trials: list[Trial], names: tuple[str, ...]) -> tuple[Move, ...]:
    def named(part: Part) -> str:
        if isinstance(part, Weight):
            return f"{names[part.source.id]} – {names[part.target.id]}"
        return names[part.id] if part.kind == "visible" else str(part)

    return tuple(Move(trial.move, listed(map(named, trial.parts)), *trial[2:]) for trial in trials)


def fit_causes(
    kind: type[CausesNetwork],
    items: Items,
    codes: np.ndarray,
    prior: Prior,
    most_hidden: int,
    links: bool,
    restarts: int | None,
    watch: Watch,
    seed: int,
) -> Causes:
    if links and len(items.names) > MOST_LINKED_ITEMS:
        raise TableError(
            f"With links the limit is {MOST_LINKED_ITEMS} items, but there are {len(items.names)}"
        )
    answers = Answers.of(codes[~np.isnan(codes).all(1)])[0]
    notes = []
    asked = most_hidden
    if links:
        cells = len(answers.completions.values) * len(items.names)
        most_hidden = min(most_hidden, max(2, int(math.log2(_MOST_LINKED_CELLS / cells))))
    space = CausesSpace(kind, prior, answers, np.random.default_rng(seed), most_hidden)

    fit, search = _causes_alone(
        space, restarts or (1 if links else None), watch.share(0.4) if links else watch
    )
    if links:
        search.watch = watch.at(0.6)
        fit = _with_links(space, search, fit)
    fit = _in_order(space, fit)

    model = fit.model
    size = len(fit.posterior.mean)
    affordable = size <= _MOST_JOINT_WEIGHTS and size * space.step_cost(fit) < _INTERVALS
    root = joint_root(model, fit.posterior, answers) if affordable and not watch.expired() else None
    if root is None:
        notes.append(
            "Each interval holds the other weights and the causes fixed, and so is too narrow."
        )
    if len(model.layout.hidden) == most_hidden > 0 and (
        most_hidden < asked or asked == MOST_HIDDEN
    ):
        notes.append(
            f"{most_hidden} causes are the most that are summed out here. There may be more."
        )
    if model.layout.links and not answers.is_enumerated:
        notes.append(
            f"In rows with over {MOST_ENUMERATED} missing cells, "
            "their sum is estimated by sampling."
        )
    notes += [STOPPED] if watch.missed else []
    m = model.layout.split(fit.posterior.mean)
    share = answers.count / answers.count.sum()
    return Causes(
        items=items,
        model=model,
        posterior=fit.posterior,
        root=root,
        score=fit.score,
        moves=_moves(search.trials, items.names),
        rows=int(answers.count.sum()),
        shares=tuple((share @ model.inferred(m, answers).causes).tolist()),
        log_likelihood=float(share @ model.log_prob(m, answers)),
        exact=model.is_exact(answers),
        notes=tuple(notes),
    )
