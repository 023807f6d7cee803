"""A fitted network of causes as data, and back. The names spelt out here are format 2."""

import torch

from nrd_pyro.causes.fitted import Causes
from nrd_pyro.causes.layout import Layout
from nrd_pyro.causes.model import CausesNetwork
from nrd_pyro.core.score import Score
from nrd_pyro.nrd.diagonal import Diagonal
from nrd_pyro.search.trials import Move
from nrd_pyro.storage.model_file import Data
from nrd_pyro.storage.priors import prior_data, prior_from
from nrd_pyro.storage.tables import frozen
from nrd_pyro.tables.items import Items

_SAME = ("rows", "shares", "log_likelihood", "exact", "notes")


def causes_data(fitted: Causes) -> Data:
    model = fitted.model
    items = fitted.items
    layout = fitted.model.layout
    return {name: getattr(fitted, name) for name in (*_SAME, "score", "moves")} | {
        "items": [items.names, items.values, items.missing],
        "layout": [layout.items, layout.hidden, layout.reached, layout.links],
        "prior": prior_data(model.prior, model.tying),
        "centre": model.centre.numpy(),
        "with_links": model.with_links,
        "posterior": [part.numpy() for part in fitted.posterior],
        "root": None if fitted.root is None else fitted.root.numpy(),
    }


def causes_from(data: Data, kind: type[CausesNetwork]) -> Causes:
    layout = Layout(*frozen(data["layout"]))
    posterior = Diagonal._make(map(torch.from_numpy, data["posterior"]))
    if len(posterior.mean) != sum(layout.sizes) or not posterior.mean.isfinite().all():
        raise ValueError("the weights do not fit the network")
    return Causes(
        items=Items(*frozen(data["items"])),
        model=kind(
            layout,
            prior_from(data["prior"], layout.weights),
            torch.from_numpy(data["centre"]),
            data["with_links"],
        ),
        posterior=posterior,
        root=None if data["root"] is None else torch.from_numpy(data["root"]),
        score=Score(*data["score"]),
        moves=tuple(Move(*row) for row in data["moves"]),
        **{name: frozen(data[name]) for name in _SAME},
    )
