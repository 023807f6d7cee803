"""Everything that a fit leaves behind, as one value."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from nrd_pyro.core.score import Score
from nrd_pyro.laws.posterior import Law
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.predict.held_out import Checked
from nrd_pyro.predict.law import Lawful
from nrd_pyro.predict.linear import LinearModel
from nrd_pyro.predict.mixture import Skew
from nrd_pyro.predict.networks import Variational
from nrd_pyro.predict.predictor import Predictor
from nrd_pyro.predict.sample import Sample
from nrd_pyro.search.trials import Move
from nrd_pyro.tables.schema import Schema

NEEDS_ROWS = (
    "This needs the training rows, which the model file does not hold. Give them with "
    "model.with_rows(X, y), or keep them with save(path, rows=True) or nrd fit --rows"
)


class Relevance(NamedTuple):
    """What is known of one input. A number is None where it was not measured."""

    kept: bool
    nats: float | None
    restarts: float
    stand_ins: str
    noise_factor: float
    noise_nats: float | None
    probability: float | None = None  # that it matters
    one_of: str = ""  # the inputs, itself among them, that could each do one job
    set_probability: float | None = None  # that one of those matters


class Note(NamedTuple):
    """A remark on the table. `anonymous` says the same with no row's label and no cell."""

    text: str
    anonymous: str

    @classmethod
    def plain(cls, text: str) -> "Note":
        """One that quotes nothing."""
        return cls(text, text)

    @classmethod
    def quoting(cls, words: str, quoted: str) -> "Note":
        return cls(f"{words}: {quoted}.", f"{words}.")


class Budget(NamedTuple):
    """What a user allows the small network. With nothing set, it is the default one."""

    within: float | None = None
    max_weights: int | None = None
    max_inputs: int | None = None


class Student(NamedTuple):
    """A copy of the wide network, whose error is expected to be larger by this share."""

    posterior: Posterior
    extra_error: float
    skew: Skew | None = None

    @property
    def weights(self) -> int:
        return self.posterior.structure.size

    @property
    def inputs(self) -> int:
        return len(self.posterior.structure.inputs)


class NodeRecord(NamedTuple):
    """`gamma` is MacKay's count of the node's weights that the rows determine."""

    kind: str
    id: int
    precision: float
    gamma: float


@dataclass(frozen=True)
class Fitted:
    """`committee` has each restart's small network, best first.

    `score` is the objective of the best one's own posterior; `bound` is a true bound. A network
    that was taken from the `path` without the rows has neither.
    """

    schema: Schema
    predictor: Predictor
    committee: tuple[Posterior, ...]
    start: str
    score: Score | None
    bound: Score | None
    relevance: tuple[Relevance, ...]
    moves: tuple[Move, ...]
    sample: Sample
    rows: int
    notes: tuple[Note, ...]
    discounted: tuple[int, ...] = ()
    stopped_early: bool = False
    labels: tuple[Any, ...] = ()  # of the rows in `sample`
    has_stakes: bool = True  # whether `relevance` has its nats yet
    survey: bool = False  # whether weights are a survey's, and not counts of repeats
    all_rows: Sample | None = field(default=None, repr=False)  # if `sample` is only some of them
    # Synthetic rows with no targets, which serve for `sample` where a model file has left that out.
    synthetic: Sample | None = field(default=None, repr=False)
    linear: LinearModel | None = field(default=None, repr=False)  # likewise, for `validate`
    # What a model file keeps of answers that need rows which it does not keep.
    snapshot: dict[str, Any] = field(default_factory=dict, repr=False)
    budget: Budget | None = None  # if the small network predicts because it was asked to
    searched: Posterior | None = field(default=None, repr=False)  # if the best is a projection
    extra_error: float | None = None  # of that projection
    path: tuple[Student, ...] = field(default=(), repr=False)
    teacher: Predictor | None = field(default=None, repr=False)  # if that is not `predictor`
    first_nodes: tuple[NodeRecord, ...] = field(default=(), repr=False)  # before any pruning
    small_skew: Skew | None = field(default=None, repr=False)  # of the best small network
    class_factors: tuple[float, ...] | None = None  # what multiplied each class's rows
    subject_ids: tuple[int, ...] = ()  # inputs that look like subjects, and were not called groups
    laws: tuple[Law, ...] = field(default=(), repr=False)  # close rivals, if one of them won
    law: Law | None = field(default=None, repr=False)  # if the formula is a law
    validated: Checked | None = field(default=None, repr=False)  # once `validate` has run
    linear_validated: Checked | None = field(default=None, repr=False)  # on the same folds
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}}

    @property
    def has_rows(self) -> bool:
        return bool(len(self.sample.weight))

    @property
    def stored(self) -> Sample:
        """`sample`, for an answer that cannot do without the real rows."""
        if not self.has_rows:
            raise ValueError(NEEDS_ROWS)
        return self.sample

    @property
    def typical(self) -> Sample:
        """Rows whose inputs are spread like the training rows': those, or else synthetic ones."""
        return self.synthetic or self.stored

    @property
    def group_ids(self) -> list[int]:
        coders = self.predictor.encoder.coders
        return [id for id, coder in enumerate(coders) if getattr(coder, "grouping", False)]

    @property
    def signs(self) -> tuple[int, ...]:
        """For each input: 1 if it may only raise the prediction, -1 if only lower it, or else 0."""
        return tuple(self.best.structure.constrained.get(id, 0) for id in range(len(self.names)))

    @property
    def private_ids(self) -> list[int]:
        """The inputs whose levels are never written out."""
        return sorted({*self.group_ids, *self.subject_ids})

    @property
    def best(self) -> Posterior:
        return self.committee[0]

    @property
    def evidence(self) -> Posterior:
        """The network that the evidence on the real rows chose."""
        return self.searched or self.best

    @property
    def estimate(self) -> float | None:
        """The joint posterior's estimate of the log evidence, if that posterior was used."""
        return self.score.total if self.score and not self.score.is_bound else None

    @property
    def small(self) -> Predictor:
        """What the formula writes out."""
        network = self.small_network
        if self.law is None:
            return network
        lawful = Lawful(self.law, network.encoder, network.targets.scales[0])
        return replace(network.alone(lawful), extrapolate=True)

    @property
    def read(self) -> tuple[int, ...]:
        """The inputs that the formula reads, for the mean or for the noise."""
        return tuple(self.law.ids) if self.law else self.best.structure.read

    @property
    def formula_size(self) -> int:
        return self.law.weights if self.law else self.best.structure.size

    @property
    def formula_extra_error(self) -> float | None:
        return self.law.extra_error if self.law else self.extra_error

    @property
    def small_network(self) -> Predictor:
        """The small network of erf nodes, even if a law has beaten it."""
        network = Variational(self.best)
        if self.searched and self.predictor.targets.classes:
            # It copied probabilities that were averaged over the posterior already.
            network = Variational(self.best, points=1)
        return replace(self.predictor.alone(network, self.small_skew), keeps_mean=True)

    def with_cache(self, **changes: Any) -> "Fitted":
        """A copy, for changes that spoil nothing which was worked out so far."""
        changed = replace(self, **changes)
        changed.cache.update(self.cache)
        return changed

    def with_law(self, law: Law) -> "Fitted":
        """With this law for its formula."""
        relevance = (row._replace(kept=id in law.ids) for id, row in enumerate(self.relevance))
        return replace(self, law=law, relevance=tuple(relevance))

    @property
    def keeps_all_rows(self) -> bool:
        return bool(round(self.sample.weight.sum()) >= self.rows)

    @property
    def unweighted_rows(self) -> int:
        """`rows`, before the classes were weighted."""
        sample = self.all_rows or self.sample
        if self.class_factors is None or not self.has_rows:
            return self.rows
        factors = np.array(self.class_factors)[sample.values[:, 0].astype(int)]
        count = float(sample.weight @ (1 / factors))
        return round(count if self.keeps_all_rows else count * self.rows / sample.weight.sum())

    @property
    def may_be_censored(self) -> bool:
        """Whether it is of times, unless its rows show that none was censored."""
        sample = self.all_rows or self.sample
        is_of_times = self.predictor.likelihood.wording.is_of_times
        return is_of_times and not (self.has_rows and sample.given.all())

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.schema.columns]

    @property
    def kept(self) -> list[str]:
        return [name for name, row in zip(self.names, self.relevance, strict=True) if row.kept]
