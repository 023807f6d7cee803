"""NRD on any torch module."""

import math
import time
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from nrd_pyro.core.arguments import one_of, seconds, seed_of, tails, whole
from nrd_pyro.core.isolation import seeded
from nrd_pyro.core.priors import Prior, as_prior
from nrd_pyro.likelihoods import Likelihood
from nrd_pyro.modules.data import as_input
from nrd_pyro.modules.model import ModuleGuide, ModuleNetwork
from nrd_pyro.modules.recipe import ROUND_STEPS, Pruning, pruned, rescale
from nrd_pyro.predict.draws import Draws, drawn_latents, gamma_draws
from nrd_pyro.predict.general import mixture_of
from nrd_pyro.predict.mixture import Mixture, NumberMixture
from nrd_pyro.progress import progress_bar
from nrd_pyro.report.text import Facts, Grid, as_html, as_text
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.errors import listed

_DRAWS, _ROWS = 50, 1000


class PrunedModule:
    """What `prune_module` found.

    `module` is plain torch, holds the posterior means, and takes the original inputs. `before` and
    `after` are the layers' widths. `elbo` is the chosen structure's sampled bound, in the targets'
    units, with `elbo_error` its standard error. `model` and `guide` are the Pyro pair that
    predicts, for real targets in standard units.
    """

    def __init__(self, found: Pruning) -> None:
        self._found, last, targets = found, found.last, found.targets
        self.model: ModuleNetwork = last.model
        self.guide = ModuleGuide(last.model, last.posterior, last.noise)
        anatomy = last.model.module_with(last.posterior.mean)
        if any((scale.centre, scale.spread) != (0, 1) for scale in targets.scales):
            rescale(anatomy.layer(anatomy.layers[-1]), targets.scales, to_user=True)
        self.module: nn.Module = anatomy.plain()
        self.before, self.after = str(found.start.anatomy), str(anatomy)
        self.weights_before, self.weights_after = len(found.start.ends), len(last.model.ends)
        inputs = anatomy.axes[anatomy.layers[0], "in"].nodes
        self.kept_inputs: list[int] = inputs.tolist()
        self.left_whole: list[str] = list(anatomy.left_whole)
        self.search_weight, self.prior_weight = found.search_weight, found.prior_weight
        self._jacobian = -(last.model.rows or 0) * sum(
            math.log(scale.spread) for scale in targets.scales
        )
        self.elbo, self.elbo_error = found.chosen.score.total + self._jacobian, found.error

    @property
    def layers(self) -> pd.DataFrame:
        """Each layer's inputs, outputs and weights, before and after."""
        table: dict[str, list[int]] = {}
        for when, model in (("before", self._found.start), ("after", self.model)):
            shapes = [model.anatomy.layer(name).weight.shape for name in model.anatomy.layers]
            table |= {
                f"inputs_{when}": [s[1] for s in shapes],
                f"outputs_{when}": [s[0] for s in shapes],
            }
            table[f"weights_{when}"] = [math.prod(shape) for shape in shapes]
        return pd.DataFrame(table, pd.Index(self.model.anatomy.layers, name="layer"))

    @property
    def trials(self) -> pd.DataFrame:
        """Every removal that was tried. `error` is the standard error of `after` − `before`."""
        rows = [
            (
                t.move,
                t.parts[0].kind,  # type: ignore[union-attr]
                len(t.parts),
                t.gamma,
                t.before + self._jacobian,
                t.after + self._jacobian,
                error,
                weight,
                t.accepted,
                t.structure,
            )
            for t, (error, weight) in zip(self._found.trials, self._found.errors, strict=True)
        ]
        return pd.DataFrame(
            rows,
            columns=[
                "move",
                "kind",
                "nodes",
                "gamma",
                "before",
                "after",
                "error",
                "prior_weight",
                "accepted",
                "structure",
            ],
        )

    def _draws(self, count: int, rng: np.random.Generator) -> Draws:
        last = self._found.last
        mean, log_sd, shape, rate = (part.cpu() for part in last.posterior)
        weights = mean + log_sd.exp() * torch.from_numpy(
            rng.standard_normal((count, len(mean)), np.float32)
        )
        latents = drawn_latents(
            self.model.likelihood, {n: v.cpu() for n, v in last.noise.items()}, count, rng
        )
        return Draws(
            weights,
            gamma_draws(shape, rate, count, rng),
            latents,
            torch.zeros(count, dtype=torch.bool),
        )

    @torch.no_grad()
    def _mixture(self, draws: Draws, x: Tensor) -> Mixture:
        x = as_input(self.module, x)
        output = (
            torch.stack([self.model.function(w.to(x.device), x) for w in draws.weights])
            .double()
            .cpu()
        )
        if not output.isfinite().all():
            raise ValueError("The module's output is not finite for these inputs")
        latents = {name: value[:, None] for name, value in draws.latents.items()}
        share = np.full(len(output), 1 / len(output))
        return mixture_of(
            self._found.targets, self.model.likelihood, output, 0 * output[:1, :1], latents, share
        )

    def _each(self, x: Tensor, measure: Any) -> list[Tensor]:
        draws = self._draws(_DRAWS, np.random.default_rng(0))
        parts = [measure(self._mixture(draws, rows)) for rows in torch.as_tensor(x).split(_ROWS)]
        return [torch.from_numpy(np.hstack(each).T).squeeze(1) for each in zip(*parts, strict=True)]

    def _numbers(self, x: Tensor, measure: Any) -> tuple[Tensor, Tensor]:
        if self._found.targets.classes:
            raise TypeError("Classes have probabilities, not an sd or an interval: use predict(x)")
        first, second = self._each(x, measure)
        return first, second

    def predict(self, x: Tensor, return_std: bool = False) -> Any:
        """Each class's probability, or the mean and on request a new row's sd."""
        if return_std:
            return self._numbers(x, lambda mixture: mixture.moments())
        return self._each(x, lambda mixture: [mixture.mean()])[0]

    def predict_interval(self, x: Tensor, coverage: float = 0.9) -> tuple[Tensor, Tensor]:
        def ends(mixture: NumberMixture) -> list[np.ndarray]:
            return list(map(mixture.quantile, tails(coverage)))

        return self._numbers(x, ends)

    def _blocks(self) -> list[Any]:
        share = self.weights_after / self.weights_before
        facts = [
            ("Structure", f"{self.before} → {self.after}"),
            (
                "Weights",
                (
                    f"{self.weights_before:,} → {self.weights_after:,} "
                    f"({share:.1%}), {self.model.prior.name} prior"
                ),
            ),
            ("Bound", f"{self.elbo:,.0f} ± {self.elbo_error:,.0f} nats (ELBO, sampled)"),
        ]
        rows = [
            [
                str(name),
                *(
                    f"{row[f'{side}_before']:,} → {row[f'{side}_after']:,}"
                    for side in ("inputs", "outputs")
                ),
            ]
            for name, row in self.layers.iterrows()
        ]
        notes = [f"Left whole: {listed(self.left_whole)}."] if self.left_whole else []
        if self.search_weight < 1:
            notes.append(
                f"The search gave the prior a weight of {self.search_weight:g}, so this is "
                "larger than the bound alone would choose. temper=False turns that off."
            )
        if self.prior_weight < 1:
            notes.append(
                f"The last refit gave the prior a weight of {self.prior_weight:g}, "
                "which predicted held-back rows better. The bound is from before it."
            )
        notes += ["The search was stopped early."] if self._found.stopped_early else []
        return [Facts(facts), Grid(["layer", "inputs", "outputs"], rows, (1, 2)), notes]

    def summary(self) -> str:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        return as_html(self._blocks())

    def plot(self, ax: Any = None) -> Any:
        """Each layer's nodes, before and after."""
        from nrd_pyro.report.plots.structure import layers
        from nrd_pyro.report.plots.style import axes

        return layers(self.layers, axes(ax, (6.0, 1.4 + 0.4 * len(self.layers))))

    def to_arviz(
        self,
        x: Tensor | None = None,
        y: Tensor | None = None,
        *,
        draws: int = 200,
        random_state: int = 0,
    ) -> Any:
        """Variational draws as one chain. Give rows for the predictive groups."""
        from nrd_pyro.report.inference_data import assembled, row_groups

        rng, targets = np.random.default_rng(random_state), self._found.targets
        drawn = self._draws(whole("draws", draws, 1, 10**5), rng)
        named = [self.model.split(weights) for weights in drawn.weights]
        arrays = {
            name: torch.stack([each[name] for each in named]).cpu().numpy() for name in named[0]
        }
        arrays |= {name: value.numpy() for name, value in drawn.latents.items()}
        posterior = {
            name: (a, [f"{name}_{at}" for at in range(a.ndim - 1)]) for name, a in arrays.items()
        }
        groups = {"posterior": posterior | {"precision": (drawn.precisions.numpy(), ["factor"])}}
        if x is not None:
            values = (
                None if y is None else torch.as_tensor(y).reshape(len(x), -1).double().cpu().numpy()
            )
            groups |= row_groups(self._mixture(drawn, x), values, rng)
        coords = {"factor": list(map(str, self.model.tying.keys)), "class": list(targets.classes)}
        return assembled(groups, coords | {"target": list(targets.names)}, 1)


def prune_module(
    module: nn.Module,
    data: Any,
    likelihood: str | Likelihood = "gaussian",
    prior: str | Prior = "nrd",
    random_state: Any = None,
    *,
    effort: str = "normal",
    temper: bool = True,
    max_time: float | None = None,
    progress: bool | None = None,
) -> PrunedModule:
    """Let the evidence choose which of a module's units, channels and inputs stay.

    `module` may be fresh or trained, and is left untouched. `data` is a pair of tensors or a
    `DataLoader`. `likelihood` is "gaussian", "student", "classes" (for logits), "ordinal",
    "counts", "positive", "proportion", or a `Likelihood`. Progress shows on a terminal by default.
    With `temper`, the prior may be weakened where held-back rows show that the guide underfits.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, not {type(module).__name__}")
    seed, effort = seed_of(random_state), one_of("effort", effort, tuple(ROUND_STEPS), "normal")
    device = as_input(module, torch.zeros(0)).device
    with progress_bar(progress) as listener, seeded(seed % 2**63, device):
        watch = Watch(time.time() + seconds(max_time), listener=listener)
        found = pruned(module, data, likelihood, as_prior(prior), effort, temper, watch, seed)
        return PrunedModule(found)
