"""The choice of log scales on few rows, by the infinite network's evidence.

A little network cannot follow precise data, so it favours any scale that makes them simpler.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nrd_pyro.core.priors import NRD
from nrd_pyro.tables.encoding import Encoder
from nrd_pyro.tables.schema import Schema
from nrd_pyro.tables.targets import warped_targets
from nrd_pyro.tabular.infinite.inference import Mode
from nrd_pyro.tabular.infinite.joining import density_of
from nrd_pyro.tabular.prediction.fitted import Sample
from nrd_pyro.tabular.selection.restart import price_of_a_number
from nrd_pyro.tabular.views import View

# A simulator's output can gain from a far gentler logarithm than a noisy target does.
_PIVOTS = (0.1, 0.5, 1.5, 5.0)
# Few runs seldom include the largest output, so the logarithm holds this far past them.
_REACH = 2.0


class _Candidate(NamedTuple):
    """`evidence` is in the user's units, so that views compare."""

    view: View
    mode: Mode
    evidence: float


def _candidate(view: View, sample: Sample, start: np.ndarray | None = None) -> _Candidate:
    density = density_of(view, sample, NRD())
    if start is not None and len(start) == len(density.mean):
        mode = density.climbed(start)
    else:
        mode = density.first_mode()
    return _Candidate(view, mode, mode.log_density + view.log_jacobian(sample))


def with_best_scales(view: View, schema: Schema, sample: Sample) -> View:
    """From a view on plain scales, try ever stronger logs of the target, then the inputs' logs."""
    log_targets = warped_targets(view.targets, sample.values, _PIVOTS)
    log_inputs = Encoder.of(schema.columns, sample.codes, True)
    if not log_targets and log_inputs == view.encoder:
        return view
    best = plain = _candidate(view, sample)
    for targets in log_targets:
        reaching = replace(targets, scales=(targets.scales[0].reaching(_REACH),))
        rival = _candidate(replace(view, targets=reaching), sample, best.mode.point)
        if not rival.evidence > best.evidence:
            break
        best = rival
    if best.evidence <= plain.evidence + price_of_a_number(sample.weight.sum()):
        best = plain
    if log_inputs != view.encoder:
        rival = _candidate(replace(best.view, encoder=log_inputs), sample, best.mode.point)
        best = max(best, rival, key=lambda candidate: candidate.evidence)
    return best.view
