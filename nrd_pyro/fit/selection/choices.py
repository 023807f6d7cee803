"""The likelihoods that a target could have. No other code tells one likelihood from another."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.distributions import constraints

from nrd_pyro import likelihoods
from nrd_pyro.fit.intake import Intake
from nrd_pyro.fit.settings import Settings
from nrd_pyro.fit.views import View
from nrd_pyro.likelihoods import Gaussian, Likelihood, Student
from nrd_pyro.likelihoods.gaussian import PAPER_NOISE_HYPER_PRIOR
from nrd_pyro.predict.sample import Sample
from nrd_pyro.tables.encoding import Encoder
from nrd_pyro.tables.errors import TableError, place
from nrd_pyro.tables.scaling import Scale
from nrd_pyro.tables.targets import Targets, heavily_tied, real_targets

Change = Callable[[Any], Likelihood]
# A value at an end of the range is a point mass once it fills this share of the rows.
_POINT_MASS = 0.03
_NEAR_ONE = 0.9
# Fewer rows than this choose a scale or a kind of noise by chance, and then trust it.
_LEAST_TO_CHOOSE = 10
_LEAST_FOR_SHARES = 100
# The binomial's usual prior reaches the plain binomial for up to about so many trials.
_USUAL_TRIALS = 100


class Choices(NamedTuple):
    """`first` is the view to start from, and `warps` says whether its target may get a log scale.

    `rival` is another kind of likelihood, which must beat it. `trusting` replaces it if it writes
    off rows which are no outliers. The small network tries each of the `changes` to its noise,
    which adds so many parameters. `widened` gives the wide network's likelihood, which holds all.
    """

    first: View
    warps: bool = False
    changes: tuple[tuple[Change, int], ...] = ()
    rival: View | None = None
    trusting: "Choices | None" = None
    widened: Change = lambda likelihood: likelihood


def _named(name: str, sample: Sample, intake: Intake) -> Likelihood:
    if intake.role != "trials":
        return likelihoods.BY_NAME[name](sample.values)
    successes = sample.weight @ sample.values.mean(1)
    rate = float(np.clip((successes + 0.5) / (sample.weight @ sample.given + 1), 1e-12, 1 - 1e-12))
    rarity = 1 / (4 * rate * (1 - rate))
    return likelihoods.Binomial(
        max(rarity, float(np.median(sample.given)) / _USUAL_TRIALS), math.log(rate / (1 - rate))
    )


def _encoded(likelihood: Likelihood, intake: Intake, sample: Sample) -> Targets:
    """Scaled as far as the likelihood's support allows, and checked against that."""
    support = likelihood.support(len(intake.names))
    values = sample.values
    if support is constraints.real:
        return real_targets(intake.names, values)
    whole = intake.sample
    possible = whole.values <= whole.given[:, None] if intake.role == "trials" else True
    inside = constraints.nonnegative_integer if intake.role == "trials" else support
    if not (possible := possible & inside.check(torch.tensor(whole.values)).numpy()).all():
        row, column = np.argwhere(~possible)[0]
        raise TableError(
            f"The target {intake.names[column]!r} is {whole.values[row, column]:.12g} on "
            f"{place(intake.index, row)}, which the {likelihood.name} likelihood does not allow"
        )
    free = not support.is_discrete and not hasattr(support, "upper_bound")
    typical = [
        float(np.mean(column[column > 0])) if free and column.any() else 1.0 for column in values.T
    ]
    targets = Targets(intake.names, tuple(Scale(0.0, each) for each in typical), given=intake.given)
    if isinstance(likelihood, likelihoods.Counts):
        # The output is then near zero, as its prior expects.
        rate = (sample.weight @ values.mean(1) + 0.5) / (sample.weight @ sample.given)
        targets = replace(targets, given_scale=float(rate))
    return targets


def _for_classes(asked: str | Likelihood | None, intake: Intake) -> Likelihood:
    assert intake.classes is not None
    count = len(intake.classes)
    ranks = intake.ranks
    if isinstance(asked, Likelihood):
        return asked
    if asked == "ordinal" and ranks is None and count > 2:
        if intake.classes.dtype == object:
            raise TableError(
                f"The classes of {intake.names[0]!r} have no order. Pass an ordered "
                "pandas Categorical, or give --order for each class, lowest first."
            )
        ranks = tuple(range(count))
    ordinal = ranks and asked != "classes" and count > 2
    return likelihoods.Ordinal(ranks) if ranks and ordinal else likelihoods.for_classes(count)


def _plain_from_the_values(values: np.ndarray) -> Likelihood | None:
    """Point masses leave nothing to compare: their probabilities are no densities."""
    if values.shape[1] > 1 or values.min() < 0 or not np.ptp(values):
        return None
    least = max(3, _POINT_MASS * len(values))
    zeros = np.sum(values == 0)
    ones = np.sum(values == 1)
    if values.max() == 1 and max(zeros, ones) >= least:
        return likelihoods.Proportion(ends=True)
    return likelihoods.Positive(zeros=True) if zeros >= least and (values % 1).any() else None


def _piles_at_the_top(values: np.ndarray) -> bool:
    """Whether a scale ends at its largest value, as a score out of 100 does. No count's does."""
    counts = np.unique(values, return_counts=True)[1]
    return bool(counts[-1] >= max(3, _POINT_MASS * len(values), 2 * counts[-2]))


def _rival(values: np.ndarray) -> Likelihood | None:
    """Only near the end of its range does a target need more than a log scale."""
    if values.shape[1] > 1 or values.min() < 0 or values.min() >= np.std(values):
        return None
    if not (values % 1).any() and values.max() < 2**24:
        return None if _piles_at_the_top(values) else likelihoods.Counts()
    # Only rows that crowd against 1 tell a share from a measurement in small units.
    crowded = np.mean(values > _NEAR_ONE) > _POINT_MASS and len(values) >= _LEAST_FOR_SHARES
    return likelihoods.Proportion() if crowded and values.min() > 0 and values.max() < 1 else None


def _varying(noise: Any) -> Likelihood:
    return replace(noise, varying=True) if isinstance(noise, Gaussian) else noise


def _check_for_signs(settings: Settings, targets: Targets, likelihood: Likelihood) -> None:
    if targets.classes and likelihood.outputs(targets.count) > 1:
        raise TableError(
            f"monotonic_cst needs a target that can rise or fall, but {targets.names[0]!r} has "
            f'{targets.count} classes with no order. If they have one, use likelihood="ordinal".'
        )
    if len(targets.names) > 1:
        raise TableError(f"monotonic_cst is for one target, and there are {len(targets.names)}")
    if settings.posterior != "joint" or not settings.search.adapts:
        raise ValueError("monotonic_cst needs the default search and posterior")


def choices_for(settings: Settings, intake: Intake, sample: Sample) -> Choices:
    encoder = Encoder.of(intake.schema.columns, sample.codes, False, intake.groups, intake.signs)
    asked = settings.likelihood
    values = sample.values

    def view_of(targets: Targets, likelihood: Likelihood) -> View:
        if intake.signs:
            _check_for_signs(settings, targets, likelihood)
        return View(encoder, targets, likelihood, intake.groups, intake.keep, intake.signs)

    def view(likelihood: Likelihood) -> View:
        if intake.classes is None:
            targets = _encoded(likelihood, intake, sample)
        else:
            targets = Targets(intake.names, classes=tuple(map(str, intake.classes.tolist())))
        return view_of(targets, likelihood)

    if intake.classes is not None:
        return Choices(view(_for_classes(asked, intake)))
    if intake.role:
        implied = {"exposure": "counts", "trials": "proportion", "censored": "survival"}[
            intake.role
        ]
        allowed = (None, "auto", implied, "positive" if intake.role == "censored" else implied)
        if not (asked.conditioned if isinstance(asked, Likelihood) else asked in allowed):
            raise ValueError(f"{intake.role} needs the {implied} likelihood, not {asked!r}")
        asked = asked if isinstance(asked, Likelihood) else implied
    asked = asked or ("auto" if settings.search.adapts else "gaussian")
    if asked != "auto":
        given = asked if isinstance(asked, Likelihood) else _named(asked, sample, intake)
        if isinstance(asked, str) and isinstance(given, Gaussian) and not settings.search.adapts:
            given = replace(given, hyper=PAPER_NOISE_HYPER_PRIOR)
        return Choices(view(given), warps=isinstance(given, Gaussian))
    if len(two := np.unique(intake.sample.values)) == 2 and values.shape[1] == 1:
        # Whatever the two values are, only the chance of the higher is unknown.
        scale = Scale(float(two[0]), float(two[1] - two[0]))
        targets = Targets(intake.names, (scale,))
        return Choices(view_of(targets, likelihoods.Binomial()))
    if plain := _plain_from_the_values(values):
        return Choices(view(plain))
    if len(values) < _LEAST_TO_CHOOSE:
        return Choices(view(Gaussian()))
    rival = _rival(values)
    even = Choices(view(Gaussian()), True, rival=view(rival) if rival else None)
    if heavily_tied(values):
        return even
    trusting = even._replace(changes=((_varying, 1),), widened=_varying)
    # Outliers would ruin a Gaussian fit, while a Student fit suits clean rows too.
    changes = (_varying, 1), (lambda noise: Gaussian(noise.varying), 0)
    return even._replace(
        first=view(Student()), changes=changes, trusting=trusting, widened=_varying
    )
