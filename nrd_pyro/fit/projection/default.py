"""The default small network: the best trade of size and error, on the evidence's own inputs."""

import math

import numpy as np

from nrd_pyro.fit.projection.path import Projector
from nrd_pyro.fit.projection.start import dense_structure
from nrd_pyro.fit.projection.teacher import Teacher
from nrd_pyro.fit.settings import Settings, Stream
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.predict.fitted import Student
from nrd_pyro.predict.predictor import Predictor
from nrd_pyro.predict.sample import Sample
from nrd_pyro.search.watch import Watch

# The teacher has so many rows for each real one, within these numbers. Many outputs get fewer.
_ROWS_A_ROW = 1.5
_LEAST_ROWS = 800
_MOST_ROWS = 4000
_FULL_ROWS_TO_OUTPUTS = 4
# A path starts from a weight for every so many real rows, within the effort's numbers.
_ROWS_A_WEIGHT = 4
_LEAST_WEIGHTS = 40
# A long table's wide network has more detail to copy, so the effort's most grows between these
# numbers of rows, by this power.
_SHORT_ROWS = 1000
_LONG_ROWS = 10_000
_WEIGHTS_WITH_ROWS = 0.2
# A weight must buy so many nats on the training rows, and at least this share of the error.
_NATS_A_WEIGHT = 0.5
_LEAST_PRICE = 0.0003
# A path is left once its cost is this far above the best.
_HOPELESS = 0.1


def projector_for(
    settings: Settings,
    wide: Predictor,
    searched: Posterior,
    sample: Sample,
    watch: Watch,
    least_rows: int,
) -> Projector:
    rng = np.random.default_rng([settings.seed, Stream.PROJECTION])
    rows = np.clip(_ROWS_A_ROW * len(sample.weight), least_rows, _MOST_ROWS)
    share = min(1.0, (_FULL_ROWS_TO_OUTPUTS / searched.structure.outputs) ** 0.5)
    return Projector(Teacher.of(wide, sample, int(share * rows), rng), searched, rng, watch)


def first_weights(settings: Settings, sample: Sample) -> int:
    """The size of the dense network that a path starts from."""
    rows = len(sample.weight)
    length = np.clip(rows, _SHORT_ROWS, _LONG_ROWS) / _SHORT_ROWS
    most = settings.effort.projected_weights * length**_WEIGHTS_WITH_ROWS
    return int(np.clip(rows // _ROWS_A_WEIGHT, _LEAST_WEIGHTS, most))


def can_project(settings: Settings, wide: Predictor, searched: Posterior) -> bool:
    """Unless the user has asked for a plain procedure, or groups would be lost."""
    is_free = settings.search.adapts and {"inputs", "hidden"} <= set(settings.prune)
    has_teacher = wide.network.structure != searched.structure
    return (
        is_free
        and has_teacher
        and searched.family == "joint"
        and bool(searched.structure.inputs)
        and not wide.encoder.marks_groups.any()
    )


def default_student(
    settings: Settings, wide: Predictor, searched: Posterior, sample: Sample, watch: Watch
) -> Student:
    """A projection would copy the wide network's idle inputs, so the inputs stay as they are."""
    projector = projector_for(settings, wide, searched, sample, watch, _LEAST_ROWS)
    projector.held = searched.structure.inputs
    price = max(_NATS_A_WEIGHT / sample.weight.sum(), _LEAST_PRICE)

    def cost(student: Student) -> float:
        return math.log1p(student.extra_error) + price * student.weights

    dense = dense_structure(
        projector.teacher,
        searched.structure,
        searched.structure.inputs,
        first_weights(settings, sample),
    )
    students = []
    for student in projector.by_weights(projector.first(dense)):
        students.append(student)
        if math.log1p(student.extra_error) > min(map(cost, students)) + _HOPELESS:
            break
    # With many classes or much detail, no copy may do as well as the searched network itself.
    teacher = projector.teacher
    extra_error = teacher.extra_error(searched)
    # Leave-one-out flatters a network that has pulled the classes of its rows apart.
    if not wide.targets.classes:
        extra_error = min(extra_error, teacher.left_out_extra_error(searched, sample))
    return min([*students, Student(searched, extra_error)], key=cost)
