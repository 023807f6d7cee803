"""NRD on any torch module."""

import copy
import math
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from nrd_pyro.core.arguments import one_of, seconds, seed_of, tails, whole
from nrd_pyro.core.isolation import seeded
from nrd_pyro.likelihoods import Likelihood
from nrd_pyro.likelihoods.base import drawn_latents, gamma_draws
from nrd_pyro.modules.anatomy import Anatomy
from nrd_pyro.modules.data import Data, data_for
from nrd_pyro.modules.guide import ModuleGuide
from nrd_pyro.modules.held_back import Comparison, Judge
from nrd_pyro.modules.inputs import Inputs, as_input, output_of, row_count, taken
from nrd_pyro.modules.layers import parameter_count, widths
from nrd_pyro.modules.model import ModuleNetwork
from nrd_pyro.modules.recipe import FRESH, Pruning, pruned
from nrd_pyro.modules.space import Cut
from nrd_pyro.modules.start import Start, start_from
from nrd_pyro.nrd.priors import Prior, as_prior
from nrd_pyro.predict.general import mixture_of
from nrd_pyro.predict.mixture import Mixture, NumberMixture
from nrd_pyro.predict.parts import Parts, as_constants
from nrd_pyro.progress import progress_bar
from nrd_pyro.report.text import Facts, Grid, as_html, as_text
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.errors import TableWarning, listed
from nrd_pyro.wide.draws import Draws

_DRAWS = 50
_ROWS = 1000


@torch.no_grad()
def _kept_inputs(anatomy: Anatomy, module: nn.Module, x: Inputs) -> list[int] | None:
    """None unless the others are seen to be ignored: a trace can miss a use, such as x > 0."""
    if not anatomy.names_inputs or not isinstance(x, Tensor):
        return None
    dropped = anatomy.dropped_inputs()
    moved = x.clone(memory_format=torch.contiguous_format)
    columns = moved.view(-1, anatomy.input_count) if dropped else moved
    columns[..., dropped] = columns[..., dropped].roll(1, 0) if dropped else 0
    if not torch.allclose(output_of(module, x), output_of(module, moved)):
        return None
    return sorted(set(range(anatomy.input_count)) - set(dropped))


class PrunedModule:
    """What `prune_module` found.

    `module` is plain torch, holds the posterior means, and takes the original inputs. `before` and
    `after` are the layers' widths, and `weights_before` and `weights_after` count all parameters.
    `held_back` scores both modules, and a constant. `elbo` is the chosen structure's sampled
    bound, in the targets' units, with `elbo_error` its standard error. `model` and `guide` are the
    Pyro pair that predicts, for real targets in standard units.
    """

    def __init__(self, start: Start, pruning: Pruning, data: Data) -> None:
        self._start = start
        self._pruning = pruning
        last = pruning.last
        self.model: ModuleNetwork = last.model
        self.guide = ModuleGuide(last.model, last.posterior, last.noise)
        anatomy = last.model.module_with(last.posterior.mean)
        self.module: nn.Module = anatomy.plain()
        self.before = str(start.model.anatomy)
        self.after = str(anatomy)
        self.weights_before = parameter_count(start.given)
        self.weights_after = parameter_count(self.module)
        self.kept_inputs = _kept_inputs(anatomy, self.module, data.sample[0].x)
        self.left_whole: list[str] = list(anatomy.left_whole)
        self.search_weight = pruning.search_weight
        self.prior_weight = pruning.prior_weight
        self._jacobian = -data.rows * sum(math.log(scale.spread) for scale in start.targets.scales)
        self.elbo = pruning.chosen.score.total + self._jacobian
        self.elbo_error = pruning.error
        judge = Judge(
            last.model.likelihood, start.targets, start.link, data.held_back or data.sample
        )
        self._judged_on = "held-back" if data.held_back else "training"
        self._comparison = Comparison(
            before=judge.of_module(start.given, last.noise),
            after=judge.of_module(self.module, last.noise),
            constant=judge.of_constant(data.targets),
        )
        self.held_back: pd.DataFrame = self._comparison.table()
        self.warnings: list[str] = self._comparison.complaints(start.is_trained)

    @property
    def layers(self) -> pd.DataFrame:
        """Each layer's inputs, outputs and weights, before and after."""
        table: dict[str, list[int]] = {}
        for when, model in (("before", self._start.model), ("after", self.model)):
            layers = list(map(model.anatomy.layer, model.anatomy.layers))
            table[f"inputs_{when}"] = [widths(layer)[0] for layer in layers]
            table[f"outputs_{when}"] = [widths(layer)[1] for layer in layers]
            table[f"weights_{when}"] = [layer.weight.numel() for layer in layers]
        return pd.DataFrame(table, pd.Index(self.model.anatomy.layers, name="layer"))

    @property
    def trials(self) -> pd.DataFrame:
        """Every removal that was tried. `error` is the standard error of `after` − `before`."""
        table = pd.DataFrame(self._pruning.cuts, columns=list(Cut._fields))
        table[["before", "after"]] += self._jacobian
        return table

    def _draws(self, count: int, rng: np.random.Generator) -> Draws:
        last = self._pruning.last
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
    def _mixture(self, draws: Draws, x: Inputs) -> Mixture:
        x = as_input(self.module, x)
        output = (
            torch.stack(
                [self.model.function(w.to(self.model.ends.device), x) for w in draws.weights]
            )
            .double()
            .cpu()
        )
        if not output.isfinite().all():
            raise ValueError("The module's output is not finite for these inputs")
        parts = Parts.of_draws(output, as_constants(draws.latents))
        return mixture_of(self._start.targets, self.model.likelihood, parts)

    def _each(self, x: Inputs, measure: Any) -> list[Tensor]:
        draws = self._draws(_DRAWS, np.random.default_rng(0))
        x = as_input(self.module, x)
        pieces = (taken(x, slice(at, at + _ROWS)) for at in range(0, row_count(x), _ROWS))
        parts = [measure(self._mixture(draws, piece)) for piece in pieces]
        return [torch.from_numpy(np.hstack(each).T).squeeze(1) for each in zip(*parts, strict=True)]

    def _numbers(self, x: Inputs, measure: Any) -> tuple[Tensor, Tensor]:
        if self._start.targets.classes:
            raise TypeError("Classes have probabilities, not an sd or an interval: use predict(x)")
        first, second = self._each(x, measure)
        return first, second

    def predict(self, x: Inputs, return_std: bool = False) -> Any:
        """Each class's probability, or the mean and on request a new row's sd."""
        if return_std:
            return self._numbers(x, lambda mixture: mixture.moments())
        return self._each(x, lambda mixture: [mixture.mean()])[0]

    def predict_interval(self, x: Inputs, coverage: float = 0.9) -> tuple[Tensor, Tensor]:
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
            *(
                (
                    str(measure).replace("_", " ").capitalize().replace("Rmse", "RMSE"),
                    f"{scores['before']:.3g} → {scores['after']:.3g} on {self._comparison.rows:,} "
                    f"{self._judged_on} rows; a constant has {scores['constant']:.3g}",
                )
                for measure, scores in self.held_back.items()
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
        return [Facts(facts), Grid(["layer", "inputs", "outputs"], rows, (1, 2)), self._notes()]

    def _notes(self) -> list[str]:
        notes = list(self.warnings)
        reasons = self.model.anatomy.left_whole
        for reason in dict.fromkeys(reasons.values()):
            names = [name for name in reasons if reasons[name] == reason]
            notes.append(f"Left whole, not by the evidence: {listed(names)} ({reason}).")
        if self._start.added_biases:
            notes.append(
                f"A bias was added to {listed(self._start.added_biases)}, for the data's origin."
            )
        if self._start.is_trained:
            notes.append(
                "If the given module was trained on the scored rows, its score flatters it. "
                "validation= takes rows that it has not seen."
            )
        if self.search_weight < 1:
            notes.append(
                f"The search gave the prior a weight of {self.search_weight:g}, so this is "
                "larger than the bound alone would choose. temper=False turns that off."
            )
        if self.prior_weight < self.search_weight:
            notes.append(
                f"The last refit gave the prior a weight of {self.prior_weight:g}, "
                "which predicted held-back rows better. The bound is from before it."
            )
        if self._pruning.stopped_early:
            notes.append("The search was stopped early.")
        return notes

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
        x: Inputs = None,
        y: Tensor | None = None,
        *,
        draws: int = 200,
        random_state: int = 0,
    ) -> Any:
        """Variational draws as one chain. Give rows for the predictive groups."""
        from nrd_pyro.report.inference_data import assembled, row_groups

        rng = np.random.default_rng(random_state)
        targets = self._start.targets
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
                None if y is None else torch.as_tensor(y).reshape(len(y), -1).double().cpu().numpy()
            )
            groups |= row_groups(self._mixture(drawn, x), values, rng)
        coords = {"factor": list(map(str, self.model.tying.keys)), "class": list(targets.classes)}
        return assembled(groups, coords | {"target": list(targets.names)}, 1)


@contextmanager
def _differentiable(module: nn.Module) -> Iterator[None]:
    """Without cuDNN where a layer is recurrent: it has no backward pass in evaluation mode."""
    is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in module.modules())
    without_cudnn = torch.backends.cudnn.flags(enabled=False) if is_recurrent else nullcontext()
    with without_cudnn, torch.inference_mode(False), torch.enable_grad():
        yield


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
    size: float | None = None,
    validation: Any = None,
) -> PrunedModule:
    """Let the evidence choose which of a module's inputs, units, channels and heads stay.

    `module` may be fresh or trained, and is left untouched. `data` is a pair of inputs and targets,
    or a `DataLoader` of pairs; inputs are a tensor, or a tuple or dict of them. `likelihood` is
    "gaussian", "student", "classes", "ordinal", "counts", "positive", "proportion", or a
    `Likelihood`. `size` is the largest share of the parameters that may remain. A tenth of the
    rows is held back to score the result, unless there are `validation` rows. With `temper`, they
    may also weaken the prior where the guide underfits. Progress shows on a terminal by default.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, not {type(module).__name__}")
    if size is not None and not (isinstance(size, int | float) and 0 < size <= 1):
        raise ValueError(
            f"size must be a share of the parameters, above 0 and at most 1, not {size!r}"
        )
    if any(value.dtype in (torch.float16, torch.bfloat16) for value in module.parameters()):
        message = "Half precision is too coarse for the evidence, so the result is in float32."
        warnings.warn(message, TableWarning, stacklevel=2)
        module = copy.deepcopy(module).float()
    seed = seed_of(random_state) % 2**63
    effort = one_of("effort", effort, tuple(FRESH), "normal")
    device = as_input(module, torch.zeros(0)).device
    if not any(value.requires_grad for value in module.parameters()):
        message = "Every layer is frozen (requires_grad=False), so all are treated as trainable."
        warnings.warn(message, TableWarning, stacklevel=2)
    rng = np.random.default_rng(seed)
    with progress_bar(progress) as listener, seeded(seed, device), _differentiable(module):
        watch = Watch(time.time() + seconds(max_time), listener=listener)
        rows = data_for(module, data, validation is None, rng)
        if validation is not None:
            unseen = data_for(module, validation, False, rng)
            rows = rows._replace(
                held_back=unseen.sample, targets=torch.cat([rows.targets, unseen.targets])
            )
        try:
            start = start_from(module, rows, likelihood, as_prior(prior))
            result = PrunedModule(
                start, pruned(start, rows, effort, temper, size, watch, seed), rows
            )
        except (RuntimeError, IndexError, AssertionError) as error:
            raise ValueError(f"The module could not be run on these data: {error}") from error
    for message in result.warnings:
        warnings.warn(message, TableWarning, stacklevel=2)
    return result
