"""A module's targets, as a likelihood reads them."""

import numpy as np
from torch import Tensor
from torch.distributions import constraints

from nrd_pyro import likelihoods
from nrd_pyro.likelihoods import Likelihood
from nrd_pyro.tables.scaling import Scale
from nrd_pyro.tables.targets import Targets

_NAMES = ("gaussian", "student", "classes", "ordinal", "counts", "positive", "proportion")


def _for_classes(asked: str | Likelihood, y: Tensor, outputs: int) -> tuple[Likelihood, Targets]:
    is_ordinal = asked == "ordinal" or isinstance(asked, likelihoods.Ordinal)
    count = max(3, int(y.max()) + 1) if is_ordinal else max(2, outputs)
    rule = f"For this module, a class must be one whole number from 0 to {count - 1}"
    if y.shape[1] > 1:
        raise ValueError(rule)
    if (bad := (y % 1 != 0) | (y < 0) | (y >= count)).any():
        raise ValueError(f"{rule}, not {y[bad][0]:g} as on row {int(bad.nonzero()[0, 0])}")
    targets = Targets(("y",), classes=tuple(map(str, range(count))))
    if isinstance(asked, Likelihood):
        return asked, targets
    if is_ordinal:
        return likelihoods.Ordinal(tuple(range(count))), targets
    return likelihoods.Categorical() if outputs > 1 else likelihoods.Bernoulli(), targets


def _for_numbers(asked: str | Likelihood, y: Tensor, outputs: int) -> tuple[Likelihood, Targets]:
    """Real targets are standardised. All others stay as they are."""
    names = ("y",) if y.shape[1] == 1 else tuple(f"y{at}" for at in range(y.shape[1]))
    likelihood = asked if isinstance(asked, Likelihood) else likelihoods.BY_NAME[asked](y.numpy())
    if asked == "positive":
        likelihood = likelihoods.Positive(zeros=outputs > len(names))
    support = likelihood.support(len(names))
    if (bad := ~support.check(y)).any():
        raise ValueError(
            f"The {likelihood.name} likelihood does not allow {y[bad][0]:g}, "
            f"the target on row {int(bad.nonzero()[0, 0])}"
        )
    if support is constraints.real:
        return likelihood, Targets(names, tuple(map(Scale.of, np.asarray(y.T))))
    return likelihood, Targets(names, (Scale(0.0, 1.0),) * len(names))


def likelihood_for(asked: str | Likelihood, y: Tensor, outputs: int) -> tuple[Likelihood, Targets]:
    """`y` is rows × targets, and `outputs` is how many the module gives for a row."""
    if not isinstance(asked, Likelihood) and asked not in _NAMES:
        raise ValueError(
            f"likelihood must be one of {', '.join(_NAMES)} or a Likelihood, not {asked!r}"
        )
    of_classes = (likelihoods.Bernoulli, likelihoods.Categorical, likelihoods.Ordinal)
    has_classes = asked in ("classes", "ordinal") or isinstance(asked, of_classes)
    likelihood, targets = (_for_classes if has_classes else _for_numbers)(asked, y, outputs)
    if likelihood.outputs(targets.count) != outputs:
        raise ValueError(
            f"The module gives {outputs} outputs a row, "
            f"but these targets need {likelihood.outputs(targets.count)}"
        )
    return likelihood, targets
