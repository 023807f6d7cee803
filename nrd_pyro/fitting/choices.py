"""The likelihoods that a target could have. No other code tells one likelihood from another."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from nrd_pyro.fitting.intake import Intake
from nrd_pyro.fitting.settings import Settings
from nrd_pyro.fitting.views import View
from nrd_pyro.likelihoods import NOISES, Gaussian, Likelihood, Student, for_classes
from nrd_pyro.likelihoods.gaussian import PAPER_NOISE_HYPER_PRIOR
from nrd_pyro.predict.fitted import Sample
from nrd_pyro.tables.encoding import Encoder
from nrd_pyro.tables.targets import heavily_tied

Change = Callable[[Any], Likelihood]


class Choices(NamedTuple):
    """The pilot starts from `first`, and tries each change, which adds so many parameters."""

    first: View
    warps: bool = False
    changes: tuple[tuple[Change, int], ...] = ()
    widened: Change = lambda likelihood: likelihood


def choices_for(settings: Settings, intake: Intake, sample: Sample) -> Choices:
    encoder, targets = Encoder.of(intake.schema.columns, sample.codes), intake.targets(sample)
    if targets.classes:
        return Choices(View(encoder, targets, for_classes(targets.count)))
    # Outliers would ruin a Gaussian pilot, while a Student pilot suits clean rows too.
    tied = heavily_tied(sample.values)
    noise = NOISES.get(settings.noise, Gaussian() if tied else Student())
    if not settings.search.adapts:
        noise = replace(noise, hyper=PAPER_NOISE_HYPER_PRIOR)
    first = View(encoder, targets, noise)
    if settings.noise != "auto" or tied:
        return Choices(first, True)
    changes = (
        (lambda noise: replace(noise, varying=True), 1),
        (lambda noise: Gaussian(noise.varying, noise.hyper), -1),
    )
    return Choices(first, True, changes, lambda noise: replace(noise, varying=True))
