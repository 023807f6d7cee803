"""The rows that a module is pruned on, and their targets as a likelihood reads them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import constraints

from nrd_pyro import likelihoods
from nrd_pyro.likelihoods import Likelihood
from nrd_pyro.tables.scaling import Scale
from nrd_pyro.tables.targets import Targets

_MOST_BYTES = 2**32
_NAMES = ("gaussian", "student", "classes", "ordinal", "counts", "positive", "proportion")


def _gathered(data: Any) -> tuple[Tensor, Tensor]:
    if (
        isinstance(data, tuple | list)
        and len(data) == 2
        and all(hasattr(part, "shape") for part in data)
    ):
        return torch.as_tensor(data[0]), torch.as_tensor(data[1])
    if not isinstance(data, torch.utils.data.DataLoader):
        raise TypeError(
            f"data must be a pair of tensors or a DataLoader, not {type(data).__name__}"
        )
    batches, size = [], 0
    for batch in data:
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            raise TypeError("The DataLoader must give pairs of inputs and targets")
        batches.append(batch)
        if (size := size + batch[0].nbytes) > _MOST_BYTES:
            raise ValueError("The DataLoader holds over 4 GB, which is the limit. Pass a subset.")
    x, y = map(torch.cat, zip(*batches, strict=True)) if batches else (torch.zeros(0),) * 2
    return x, y


def rows_for(module: nn.Module, data: Any) -> tuple[Tensor, Tensor]:
    """x as the module takes it, and y as rows × targets on the CPU. A DataLoader is read once."""
    x, y = (part.detach() for part in _gathered(data))
    if len(x) != len(y) or len(x) < 3:
        raise ValueError(
            f"The data have {len(x):,} inputs and {len(y):,} "
            "targets; they need as many, and 3 or more"
        )
    for name, part in (("inputs", x), ("targets", y)):
        if (bad := ~part.reshape(len(x), -1).isfinite().all(1)).any():
            raise ValueError(f"The {name} are not finite on row {int(bad.nonzero()[0])}")
    return as_input(module, x), y.reshape(len(y), -1).double().cpu()


def as_input(module: nn.Module, x: Any) -> Tensor:
    x, like = torch.as_tensor(x), next(module.parameters(), None)
    if like is None:
        raise ValueError("The module has no parameters, so there is nothing to prune")
    return x.to(like.device, like.dtype if x.is_floating_point() else x.dtype)


def likelihood_for(asked: str | Likelihood, y: Tensor, outputs: int) -> tuple[Likelihood, Targets]:
    """Real targets are standardised here. All others stay as they are."""
    if not isinstance(asked, Likelihood) and asked not in _NAMES:
        raise ValueError(
            f"likelihood must be one of {', '.join(_NAMES)} or a Likelihood, not {asked!r}"
        )
    names = ("y",) if y.shape[1] == 1 else tuple(f"y{at}" for at in range(y.shape[1]))
    of_classes = (likelihoods.Bernoulli, likelihoods.Categorical, likelihoods.Ordinal)
    if asked in ("classes", "ordinal") or isinstance(asked, of_classes):
        ordinal = asked == "ordinal" or isinstance(asked, likelihoods.Ordinal)
        count = max(3, int(y.max()) + 1) if ordinal else max(2, outputs)
        if y.shape[1] > 1 or (bad := (y % 1 != 0) | (y < 0) | (y >= count)).any():
            where = (
                ""
                if y.shape[1] > 1
                else f", not {y[bad][0]:g} as on row {int(bad.nonzero()[0, 0])}"
            )
            raise ValueError(
                f"For this module, a class must be one whole number from 0 to {count - 1}{where}"
            )
        usual: Likelihood = (
            likelihoods.Ordinal(tuple(range(count)))
            if ordinal
            else likelihoods.Categorical()
            if outputs > 1
            else likelihoods.Bernoulli()
        )
        likelihood, targets = (
            asked if isinstance(asked, Likelihood) else usual,
            Targets(names, classes=tuple(map(str, range(count)))),
        )
    else:
        likelihood = (
            asked if isinstance(asked, Likelihood) else likelihoods.BY_NAME[asked](y.numpy())
        )
        if asked == "positive":
            likelihood = likelihoods.Positive(zeros=outputs > len(names))
        support = likelihood.support(len(names))
        if (bad := ~support.check(y)).any():
            raise ValueError(
                f"The {likelihood.name} likelihood does not allow {y[bad][0]:g}, "
                f"the target on row {int(bad.nonzero()[0, 0])}"
            )
        real = support is constraints.real
        targets = Targets(
            names,
            tuple(Scale.of(column) if real else Scale(0.0, 1.0) for column in np.asarray(y.T)),
        )
    if likelihood.outputs(targets.count) != outputs:
        raise ValueError(
            f"The module gives {outputs} outputs a row, "
            f"but these targets need {likelihood.outputs(targets.count)}"
        )
    return likelihood, targets
