"""The whole path, on any inputs, and the small network that a budget allows."""

import warnings
from dataclasses import replace
from itertools import islice
from numbers import Real
from typing import Any

from nrd_pyro.core.arguments import whole
from nrd_pyro.core.isolation import isolated
from nrd_pyro.fit.projection.default import first_weights, projector_for
from nrd_pyro.fit.projection.path import front
from nrd_pyro.fit.projection.teacher import on_real_rows
from nrd_pyro.fit.selection.restart import search_for
from nrd_pyro.fit.selection.small import AllRows
from nrd_pyro.fit.settings import Settings, Stream
from nrd_pyro.fit.views import canonical, fitted_view
from nrd_pyro.laws.posterior import Law
from nrd_pyro.nrd.sweep.optimiser import Fit
from nrd_pyro.predict.fitted import NEEDS_ROWS, Budget, Fitted, Student
from nrd_pyro.predict.networks import Variational
from nrd_pyro.predict.skew import counted_rows, with_skew
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.errors import TableWarning

# Of the inputs that the search dropped, the steepest may enter, up to so many columns.
_MOST_COLUMNS = 150
# More inputs need more synthetic rows: so many for each weight that the effort allows.
_ROWS_A_WEIGHT = 12
# Inputs are dropped whole from a student of up to so many weights.
_WEIGHTS_FOR_INPUTS = 100


def checked_budget(within: Any, max_weights: Any, max_inputs: Any) -> Budget:
    if within is not None and not (isinstance(within, Real) and 0 <= float(within) < float("inf")):
        raise ValueError(f"within must be a share of the error, such as 0.02, not {within!r}")
    return Budget(
        None if within is None else float(within),
        None if max_weights is None else whole("max_weights", max_weights, 1, 10**9),
        None if max_inputs is None else whole("max_inputs", max_inputs, 0, 10**9),
    )


def _usable_inputs(fitted: Fitted, slopes: Any) -> list[int]:
    structure = fitted.evidence.structure
    others = sorted(structure.absent, key=lambda id: -slopes[structure.columns([id])].max())
    inputs = list(structure.inputs)
    columns = len(structure.columns(inputs))
    for id in others:
        columns += structure.widths[id]
        if columns <= _MOST_COLUMNS:
            inputs.append(id)
    return [id for id in inputs if id not in fitted.group_ids]


def _students(fitted: Fitted, settings: Settings) -> list[Student]:
    """The best at each size, and the best at each number of inputs."""
    sample = canonical(fitted.stored)
    wide = fitted.teacher or fitted.predictor
    rows = _ROWS_A_WEIGHT * settings.effort.projected_weights
    projector = projector_for(settings, wide, fitted.evidence, sample, Watch(), rows)
    inputs = _usable_inputs(fitted, projector.teacher.slopes)
    paths = projector.paths(inputs, first_weights(settings, sample) * 3 // 2)
    students = [student for path in paths for student in path]
    modest = [each for each in students if each.weights <= _WEIGHTS_FOR_INPUTS]
    if modest:
        best = min(modest, key=lambda each: each.extra_error)
        students += projector.by_inputs(Fit(best.posterior))
    if fitted.searched:
        structure = replace(fitted.best.structure, spread=())
        model = students[0].posterior.model.rebuilt(structure=structure)
        default = replace(
            fitted.best.moved(model, projector.rng), noise=students[0].posterior.noise
        )
        students.append(projector.student(Fit(default)))
    by_inputs = [
        min((each for each in students if each.inputs <= count), key=lambda each: each.extra_error)
        for count in {each.inputs for each in students}
    ]
    return list({id(each): each for each in front(students) + by_inputs}.values())


def with_path(fitted: Fitted, settings: Settings) -> Fitted:
    """The fit with its path, which waits until it is asked for. Predictions need none."""
    if fitted.path:
        return fitted
    if not fitted.has_rows:
        raise ValueError(NEEDS_ROWS)
    view = fitted_view(fitted)
    counted = counted_rows(fitted.small_network, canonical(fitted.all_rows or fitted.sample))
    path = []
    with isolated():
        rows = view.rows(view.searched(canonical(fitted.sample)))
        for student in _students(fitted, settings):
            posterior = on_real_rows(student.posterior, fitted.evidence, rows, False).posterior
            alone = with_skew(fitted.predictor.alone(Variational(posterior)), counted)
            path.append(Student(posterior, student.extra_error, alone.skew))
    return fitted.with_cache(path=tuple(path))


def chosen_formula(fitted: Fitted, budget: Budget) -> Student | Law:
    """The smallest within the tolerance, or else the most accurate that the limits allow."""
    within, max_weights, max_inputs = (float("inf") if each is None else each for each in budget)

    def fits(each: Student | Law) -> bool:
        return each.weights <= max_weights and each.inputs <= max_inputs

    path = fitted.path
    # Among laws it is the evidence that chooses, and they come likeliest first.
    allowed: list[Any] = [*filter(fits, path), *islice(filter(fits, fitted.laws), 1)]
    if not allowed:
        least = min(path, key=lambda each: each.weights)
        raise ValueError(
            f"No network is that small: the least has {least.weights} weights "
            f"and {least.inputs} inputs"
        )
    nearest = min(allowed, key=lambda each: each.extra_error)
    if budget.within is None:
        return nearest
    if nearest.extra_error > within:
        message = (
            f"No size comes within {within:.1%} of the wide network's error. The nearest has "
            f"{nearest.weights} weights, and about {nearest.extra_error:.1%} more error."
        )
        warnings.warn(message, TableWarning, stacklevel=4)
        return nearest
    return next(each for each in front(allowed) if each.extra_error <= within)


def _with_student(fitted: Fitted, student: Student, settings: Settings) -> Fitted:
    """Its scores need all the real rows, and are None without them."""
    score = bound = None
    if fitted.has_rows and (fitted.all_rows or fitted.keeps_all_rows):
        view = fitted_view(fitted)
        sample = fitted.all_rows or canonical(fitted.sample)
        with isolated():
            search = search_for(
                settings, view, view.rows(view.searched(sample)), Watch(), Stream.FINISHING
            )
            rows = AllRows.of(settings, view, sample, search, None)
            score, bound = rows.scores(rows.scored(student.posterior))
    read = student.posterior.structure.read
    relevance = tuple(
        row._replace(kept=id in read, noise_factor=1.0, noise_nats=None)
        for id, row in enumerate(fitted.relevance)
    )
    return replace(
        fitted,
        committee=(student.posterior,),
        searched=fitted.evidence,
        extra_error=student.extra_error,
        small_skew=student.skew,
        law=None,
        relevance=relevance,
        score=score,
        bound=bound,
    )


def smaller(fitted: Fitted, budget: Budget, settings: Settings) -> Fitted:
    """The fit, with a small network as the one that predicts."""
    teacher = fitted.teacher or fitted.predictor
    if budget == Budget():
        budget = fitted.budget or budget
    else:
        fitted = with_path(fitted, settings)
        chosen = chosen_formula(fitted, budget)
        if isinstance(chosen, Law):
            fitted = fitted.with_law(chosen)
        else:
            fitted = _with_student(fitted, chosen, settings)
    codes = (fitted.synthetic or fitted.sample).codes
    predictor = fitted.small.calibrated(codes) if len(codes) else fitted.small
    return replace(
        fitted,
        predictor=predictor,
        committee=fitted.committee[:1],
        budget=budget,
        teacher=teacher,
        validated=None,
    )
