"""How a plain module does on rows that the pruning did not use."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from nrd_pyro.likelihoods import Likelihood
from nrd_pyro.likelihoods.values import Noise
from nrd_pyro.modules.data import Batch
from nrd_pyro.modules.inputs import output_of
from nrd_pyro.modules.units import Link
from nrd_pyro.predict.general import mixture_of
from nrd_pyro.predict.parts import Parts, as_constants
from nrd_pyro.tables.targets import Targets

# A difference is clear at so many standard errors.
_CLEAR = 2.0
# Few rows make nothing clear, so an error that has grown so many times is reported anyway.
_MUCH_WORSE = 1.2
# For each measure, each row's loss.
Losses = dict[str, np.ndarray]


def lead(differences: np.ndarray) -> float:
    """The mean of paired differences, in standard errors."""
    return float(differences.mean() / (differences.std() / len(differences) ** 0.5 + 1e-300))


class Judge(NamedTuple):
    likelihood: Likelihood
    targets: Targets
    link: Link
    batches: list[Batch]

    def _losses(self, predicted: np.ndarray) -> Losses:
        """`predicted` is rows × targets, or rows × classes."""
        y = torch.cat([batch.y for batch in self.batches]).numpy()
        predicted = np.broadcast_to(predicted, (len(y), predicted.shape[-1]))
        if not self.targets.classes:
            return {
                "rmse": np.nan_to_num(((predicted - y) ** 2).mean(1), nan=np.inf).clip(max=1e150)
            }
        truth = y[:, 0].astype(int)
        return {
            "error": 1.0 * (predicted.argmax(1) != truth),
            "log_loss": -np.log(predicted[np.arange(len(y)), truth].clip(1e-15)),
        }

    @torch.no_grad()
    def of_module(self, module: nn.Module, noise: Noise) -> Losses:
        outputs = [output_of(module, x).reshape(len(y), -1) for x, y in self.batches]
        output = self.link(torch.cat(outputs)).double().cpu()[None]
        latents = self.likelihood.expectations.latents(noise)
        latents |= {
            name: q.mean
            for name, q in self.likelihood.expectations.latent_posteriors(noise).items()
        }
        constants = as_constants({name: value[None] for name, value in latents.items()})
        mixture = mixture_of(self.targets, self.likelihood, Parts.of_draws(output, constants))
        return self._losses(mixture.mean().T)

    def of_constant(self, y: Tensor) -> Losses:
        if not self.targets.classes:
            return self._losses(y.mean(0).numpy())
        counts = np.bincount(y[:, 0].long(), minlength=len(self.targets.classes))
        return self._losses(counts / counts.sum())


def is_better(first: Losses, second: Losses, standard_errors: float = _CLEAR) -> bool:
    """By the last measure, which is the finest."""
    measure = list(first)[-1]
    return lead(second[measure] - first[measure]) > standard_errors


class Comparison(NamedTuple):
    before: Losses
    after: Losses
    constant: Losses

    @property
    def rows(self) -> int:
        return len(next(iter(self.after.values())))

    def table(self) -> pd.DataFrame:
        means = pd.DataFrame(
            {when: pd.DataFrame(each).mean() for when, each in self._asdict().items()}
        )
        means.loc[means.index == "rmse"] **= 0.5
        return means.T

    def complaints(self, was_trained: bool) -> list[str]:
        scores = self.table().iloc[:, 0]
        measure = str(scores.name)
        said = f"On {self.rows:,} rows, the pruned module's {measure} is {scores['after']:.3g}"
        grown = lead(self.after[measure] - self.before[measure]) > _CLEAR
        if was_trained and (grown or scores["after"] > _MUCH_WORSE * scores["before"]):
            return [
                f"{said}, which is worse than the {scores['before']:.3g} of the module that was "
                'given. effort="thorough" may help.'
            ]
        if not is_better(self.after, self.constant, 1.0):
            return [f"{said}, no better than the {scores['constant']:.3g} of a constant."]
        return []
