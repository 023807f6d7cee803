"""Whether a law of product nodes beats the small network of erf nodes, and its close rivals."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy import special

from nrd_pyro.fit.settings import Settings, Stream
from nrd_pyro.fit.views import View
from nrd_pyro.laws.posterior import Law, law_of
from nrd_pyro.laws.search import MOST_UNEXPLAINED, LawSearch
from nrd_pyro.laws.sheet import Sheet
from nrd_pyro.laws.tree import Node, form_of
from nrd_pyro.nrd.structure import Structure
from nrd_pyro.predict.held_out import Checked, training_rows_left_out
from nrd_pyro.predict.law import Lawful
from nrd_pyro.predict.measures import mean_and_error
from nrd_pyro.predict.predictor import Predictor
from nrd_pyro.predict.sample import Sample
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.encoding import LevelCoder

# The search screens every product of three columns, on so many rows.
_MOST_COLUMNS = 11
_MOST_LEVELS = 4
_SEARCHED_ROWS = 300
_LEAST_ROWS = 4
_JUDGED_ROWS = 1000
# So many of the search's best get a posterior, and those with this probability are rivals.
_FINALISTS = 12
_CLOSE = 0.01
# Few tables follow a law, so the odds start at about 20 to 1 on the network.
_PRIOR_NATS = 3.0
# A law may predict a row worse than the wide network by two standard errors, held between these
# numbers of nats. A hundredth of a nat is about 1% of error.
_TOLERATED_NATS = 0.02, 0.15
# Under this error, over the target's sd, a density says more about the noise than about the law.
_PRECISE = 0.03

Columns = tuple[tuple[int, int], ...]


def may_have_a_law(settings: Settings, view: View, sample: Sample) -> bool:
    """For one real target, unless the user has asked for what only a network of erf nodes has."""
    is_left_open = settings.likelihood in (None, "auto") and settings.hidden > 0
    is_searched = settings.search.adapts and {"inputs", "hidden"} <= set(settings.prune)
    is_one_number = view.likelihood.is_real and view.targets.count == 1
    has_rows = (
        min(len(sample.weight), sample.weight.sum()) >= _LEAST_ROWS and np.ptp(sample.values) > 0
    )
    is_free = not (view.fixed or view.signs)
    return bool(is_left_open and is_searched and is_one_number and has_rows and is_free)


def _columns(wide: Predictor, searched: Structure, sample: Sample) -> Columns:
    """Of the kept inputs and then the steepest. A law reads no gap, and no category of many
    levels.
    """
    slopes = wide.column_slopes(wide.encoded(sample.codes[:_SEARCHED_ROWS]))
    steepness = [
        np.linalg.norm(slopes[searched.columns([id])]) for id in range(len(searched.widths))
    ]
    columns: list[tuple[int, int]] = []
    for id in sorted(
        range(len(steepness)), key=lambda id: (id not in searched.inputs, -steepness[id])
    ):
        coder = wide.encoder.coders[id]
        is_category = isinstance(coder, LevelCoder)
        is_usable = coder.width <= (_MOST_LEVELS if is_category else 1)
        if is_usable and np.ptp(sample.codes[:_SEARCHED_ROWS, id]) > 0:
            columns += [(id, column) for column in range(coder.width > 1, coder.width)]
    return tuple(columns[:_MOST_COLUMNS])


def _cells(wide: Predictor, columns: Columns, sample: Sample) -> np.ndarray:
    """Columns × rows. A level is 0 or 1."""
    cells = []
    for id, column in columns:
        coder = wide.encoder.coders[id]
        codes = sample.codes[:, id]
        cells.append(codes == coder.shown[column] if isinstance(coder, LevelCoder) else codes)
    return np.array(cells, float)


def _is_straight(tree: Node) -> bool:
    """A sum of lines, which the skip weights have already. A proportion counts as a law."""
    products = [term.factors for term in tree.terms if term.factors]
    factors = [factor for each in products for factor in each]
    are_lines = all(
        isinstance(base, int) and power == 1 and not free for base, power, free in factors
    )
    is_proportion = len(tree.terms) == len(products) == 1
    return are_lines and len(factors) == len(products) and not is_proportion


def _explains_enough(law: Law) -> bool:
    """In standard units, the noise's variance is the share that the law leaves unexplained."""
    return bool(law.ids) and law.noise_variance <= MOST_UNEXPLAINED


def _among_all_inputs(law: Law, columns: Columns, inputs: int) -> Law:
    """The rows chose its columns among so many inputs, and each one that it reads pays for that."""
    law = replace(law, columns=columns)
    price = law.inputs * math.log(max(1.0, inputs / len(columns)))
    return replace(law, form=law.form + price, evidence=law.evidence - price)


def _close_rivals(laws: Iterable[Law]) -> list[Law]:
    """The best of each form, the likeliest first."""
    by_form: dict[str, Law] = {}
    for law in sorted(laws, key=lambda law: -law.evidence):
        by_form.setdefault(form_of(law.model.tree), law)
    chances = special.softmax([law.evidence for law in by_form.values()]) if by_form else []
    pairs = zip(by_form.values(), chances, strict=True)
    return [replace(law, probability=float(chance)) for law, chance in pairs if chance >= _CLOSE]


def _error(checked: Checked, sample: Sample) -> float:
    """The root mean square, over the target's sd."""
    errors = (checked.mean[0] - sample.values[:, 0]) / sample.values.std()
    return float(np.average(errors**2, weights=sample.weight) ** 0.5 + 1e-300)


def _alone(wide: Predictor, law: Law) -> Predictor:
    return replace(wide.alone(Lawful(law, wide.encoder, wide.targets.scales[0])), extrapolate=True)


def _accurate(
    laws: list[Law], wide: Predictor, of_wide: Checked, judged: Sample
) -> tuple[Law, ...]:
    """Those that predict left-out rows about as well as the wide network.

    The same rows chose a law's form, which can flatter it by as many nats as that form costs. So an
    intricate law must lead by that much. On precise measurements, the smaller error is enough.
    """
    wide_error = _error(of_wide, judged)
    accurate = []
    for law in laws:
        checked = training_rows_left_out(_alone(wide, law), judged)
        gap, error = mean_and_error(of_wide.log_density - checked.log_density, judged.weight)
        holds_its_own = gap + law.form / judged.weight.sum() <= np.clip(2 * error, *_TOLERATED_NATS)
        law_error = _error(checked, judged)
        if holds_its_own or law_error <= min(wide_error, _PRECISE):
            accurate.append(replace(law, extra_error=law_error / wide_error - 1))
    total = sum(law.probability for law in accurate)
    return tuple(replace(law, probability=law.probability / total) for law in accurate)


def winning_laws(
    settings: Settings,
    wide: Predictor,
    searched: Structure,
    merit: float,
    sample: Sample,
    watch: Watch,
) -> tuple[Law, ...]:
    """The best law and its close rivals, or none.

    It must have clearly more evidence than the searched network, whose `merit` is on this `sample`
    and in the user's units. It must also predict about as well as the wide network.
    """
    columns = _columns(wide, searched, sample)
    if not columns or len(searched.inputs) > _MOST_COLUMNS:
        return ()
    x = _cells(wide, columns, sample)
    y = sample.values[:, 0]
    some = slice(_SEARCHED_ROWS)
    if not np.ptp(y[some]):
        return ()
    judged = sample.take(slice(_JUDGED_ROWS))
    of_wide = training_rows_left_out(wide, judged)
    few = Sheet(x[:, some], y[some], sample.weight[some])
    search = LawSearch(few, np.random.default_rng([settings.seed, Stream.LAWS]))
    candidates = search.run(settings.effort.law_rounds, _error(of_wide, judged) ** 2, watch)
    whole = Sheet(x, y, sample.weight, few.units)
    finalists = (law_of(each, whole, settings.prior) for each in candidates[:_FINALISTS])
    inputs = len(searched.widths)
    laws = _close_rivals(_among_all_inputs(law, columns, inputs) for law in finalists if law)
    if not laws or _is_straight(laws[0].model.tree) or not _explains_enough(laws[0]):
        return ()
    winners = _accurate(list(filter(_explains_enough, laws)), wide, of_wide, judged)
    return winners if winners and winners[0].evidence > merit + _PRIOR_NATS else ()
