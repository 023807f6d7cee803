"""One predictive distribution, from weighted components. Every answer reads it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.core.arrays import Array, like
from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.predict.component import Component, FunctionSet, Weighted
from nrd_pyro.predict.continued import continued, trend_of, trusted_share
from nrd_pyro.predict.general import mixture_of
from nrd_pyro.predict.left_out import LeftOut, TrainingRows
from nrd_pyro.predict.mixture import Mixture, NumberMixture, Skew
from nrd_pyro.predict.networks import FiniteNetwork
from nrd_pyro.predict.parts import Parts, as_tensor, joined
from nrd_pyro.predict.unusual import Neighbourhood
from nrd_pyro.tables.encoding import Encoder, NumberCoder
from nrd_pyro.tables.targets import Targets

# Parts × rows, or columns × rows, in one stretch of a long table.
_CHUNK_CELLS = 2**19
# An input is watched for unusual values if its slope is this share of the steepest.
_WATCHED = 0.15
# In standard units. Past this, squares would overflow.
_FURTHEST = 1e15


@dataclass(frozen=True)
class Predictor:
    """The first of the `components` is a finite network, whose likelihood they all share.

    `given` is a number for each row that the likelihood may read, such as an exposure.
    `keeps_mean` holds the mean at the inputs' limits, as a formula does, while the trend's
    continuation widens the interval. The chances of classes are raised to the `power`.
    """

    encoder: Encoder
    targets: Targets
    components: tuple[Weighted, ...]
    extrapolate: bool = False
    neighbourhood: Neighbourhood | None = field(default=None, repr=False)
    skew: Skew | None = None
    keeps_mean: bool = False
    power: float = 1.0

    @classmethod
    def of(cls, encoder: Encoder, targets: Targets, network: FiniteNetwork) -> Self:
        return cls(encoder, targets, (Weighted(1.0, network),))

    def alone(self, component: Component, skew: Skew | None = None) -> Self:
        """With this component in place of them all."""
        components = (Weighted(1.0, component),)
        if not isinstance(component, FiniteNetwork):
            components = (Weighted(0.0, self.network), *components)  # type: ignore[assignment]
        return replace(self, components=components, neighbourhood=None, skew=skew, power=1.0)

    @property
    def network(self) -> FiniteNetwork:
        network = self.components[0].component
        assert isinstance(network, FiniteNetwork)
        return network

    @property
    def leader(self) -> Component:
        """The component with the largest share."""
        return max(self.components, key=lambda each: each.share).component

    @property
    def sharing(self) -> list[Weighted]:
        """The components that have any share."""
        return [each for each in self.components if each.share]

    def described(self) -> str:
        if len(self.components) == 1:
            return self.network.described()
        each = (f"{one.described()} ({share:.0%})" for share, one in reversed(self.components))
        return ", and ".join(each)

    @property
    def likelihood(self) -> Likelihood:
        return self.network.model.likelihood

    @property
    def inputs(self) -> list[int]:
        """Those that any component reads."""
        of_network = [*self.network.structure.inputs, *self.network.structure.spread]
        return sorted({id for _, each in self.sharing for id in each.inputs or of_network})

    @property
    def chunk_rows(self) -> int:
        parts = sum(component.part_count for _, component in self.sharing)
        cells = max(parts * self.targets.count, sum(self.encoder.widths))
        return 256 * max(1, _CHUNK_CELLS // cells // 256)

    @cached_property
    def limits(self) -> np.ndarray:
        """The lower and the upper limit of each encoded column."""
        limits = self.encoder.limits()[..., 0]
        return (
            np.sign([[-1], [1]]) * np.full_like(limits, _FURTHEST) if self.extrapolate else limits
        )

    def held(self, x: Array) -> Array:
        return x.clip(*like(x, self.limits))

    def encoded(self, codes: np.ndarray) -> np.ndarray:
        """Rows × columns, as the components read them."""
        return np.asarray(self.held(self.encoder.encode(codes).T))

    def out_of_range(self, codes: np.ndarray) -> np.ndarray:
        """Rows × inputs: where a number that is read is held at its limit."""
        flags = np.zeros(codes.shape, bool)
        for id in () if self.extrapolate else self.inputs:
            if isinstance(coder := self.encoder.coders[id], NumberCoder):
                flags[:, id] = coder.is_past(codes[:, id])
        return flags

    def parts(self, x: Array) -> Parts:
        """At encoded rows, which are within their limits."""
        each = [(share, component.parts(x)) for share, component in self.sharing]
        return joined(each).sharpened(self.power)

    def mean_output(self, x: Array) -> Tensor:
        """Rows × outputs."""
        each = [share * component.mean_output(x) for share, component in self.sharing]
        return torch.stack(each).sum(0)

    def left_out(self, rows: TrainingRows) -> LeftOut:
        each = [(share, component.left_out(rows)) for share, component in self.sharing]
        parts = joined([(share, one.parts) for share, one in each]).sharpened(self.power)
        return LeftOut(parts, sum(share * one.influential for share, one in each))

    def changed(self, change: Callable[[Component], Component]) -> Self:
        """With each component changed, and its share kept."""
        components = tuple(Weighted(share, change(one)) for share, one in self.components)
        return replace(self, components=components)

    def of_parts(self, parts: Parts, given: Array | None = None) -> Mixture:
        return mixture_of(self.targets, self.likelihood, parts, given, self.skew)

    @property
    def continues(self) -> bool:
        """Whether a trend goes on past the limits. The chances of classes stay as they are."""
        return bool(self.inputs) and not (self.extrapolate or self.targets.classes)

    def _is_past(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(((x < self.limits[0]) | (x > self.limits[1])).any(1))

    def with_trend(self, held: Parts, x: Array, given: Array | None) -> Mixture:
        """The mixture of parts that were `held` at the limits, and of their continuation to x."""
        is_array = isinstance(x, np.ndarray)
        if not self.continues or (is_array and not self._is_past(x).any()):
            return self.of_parts(held, given)
        rows = as_tensor(x).clamp(-_FURTHEST, _FURTHEST)
        trend = trend_of(
            lambda at: self.mean_output(at.numpy() if is_array else at),
            rows,
            *rows.new_tensor(self.limits),
        )
        parts = continued(held, trend, lambda some: self.of_parts(some, given), self.keeps_mean)
        for _, component in self.sharing:
            if component.reach:
                low, high = rows.new_tensor(self.limits)
                margin = component.reach * (high - low)
                own = component.parts(
                    torch.minimum(torch.maximum(rows, low - margin), high + margin)
                )
                share = trusted_share(trend.ranges, component.reach)
                parts = joined([(1 - share, parts), (share, own)])
        return self.of_parts(parts, given)

    def mixture_at(self, x: Array, given: Array | None = None) -> Mixture:
        """At encoded rows, which may lie past their limits."""
        return self.with_trend(self.parts(self.held(x)), x, given)

    def mixture(self, codes: np.ndarray, given: np.ndarray | None = None) -> Mixture:
        return self.mixture_at(self.encoder.encode(codes).T, given)

    def numbers(self, codes: np.ndarray, given: np.ndarray | None = None) -> NumberMixture:
        mixture = self.mixture(codes, given)
        assert isinstance(mixture, NumberMixture)
        return mixture

    def means(self, codes: np.ndarray, given: np.ndarray) -> np.ndarray:
        """Targets, or classes, × any number of rows."""
        chunks = np.array_split(np.arange(len(codes)), 1 + len(codes) // self.chunk_rows)
        return np.hstack([self.mixture(codes[rows], given[rows]).mean() for rows in chunks])

    def mixtures(
        self, codes: np.ndarray, given: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Mixture]]:
        """`mixture` for the places within the limits, and then for those past, which cost more."""
        x = self.encoder.encode(codes).T
        is_past = self._is_past(x)
        if is_past.all() or not is_past.any():
            yield np.arange(len(x)), self.mixture_at(x, given)
            return
        for places in map(np.flatnonzero, (~is_past, is_past)):
            yield places, self.mixture_at(x[places], given[places])

    def functions(self, most: int, rng: np.random.Generator) -> "Functions":
        """At most so many, of which each component gives its share."""
        count = min(most, *(component.most_functions for _, component in self.sharing))
        first, *others = self.sharing
        # An even number keeps mirrored functions in their pairs.
        counts = [2 * round(count * share / 2) for share, _ in others]
        pairs = zip(self.sharing, [int(count) - sum(counts), *counts], strict=True)
        sets = tuple(each.component.functions(number, rng) for each, number in pairs if number)
        order = np.arange(sum(map(len, sets)))
        # Shuffled, so that each half of the functions stands for the whole.
        return Functions(
            self, sets, np.random.default_rng(0).permutation(order) if others else order
        )

    def column_slopes(self, x: np.ndarray) -> np.ndarray:
        """The root mean square slope of the outputs along each encoded column."""
        return np.sqrt(sum(share * each.slope_squares(x) for share, each in self.sharing))

    def calibrated(self, codes: np.ndarray) -> Self:
        """With the neighbourhood of these training rows, which are in random order."""
        x = self.encoder.for_training(codes).T
        slopes = self.column_slopes(x) * ~self.encoder.marks_groups
        return replace(self, neighbourhood=Neighbourhood.of(x, slopes, self.encoder.holds_numbers))

    def far(self, codes: np.ndarray, kept: tuple[int, ...]) -> np.ndarray:
        """Rows × inputs: where a row is unlike the training rows in an input that matters."""
        flags = np.zeros(codes.shape, bool)
        near = self.neighbourhood
        if not near or not self.inputs:
            return flags
        owners = np.repeat(np.arange(codes.shape[1]), self.encoder.widths)
        for id in {*kept, *owners[near.slopes > _WATCHED * max(near.slopes.max(), 0.3)]}:
            flags[:, id] = self.encoder.coders[id].strange(codes[:, id])
        rows, columns = near.strays(self.encoder.encode(codes).T)
        unexplained = ~flags[rows].any(1)
        flags[rows[unexplained], owners[columns[unexplained]]] = True
        return flags


@dataclass(frozen=True)
class Functions:
    """Equally likely whole functions from a predictor. `order` numbers them across the `sets`."""

    predictor: Predictor
    sets: tuple[FunctionSet, ...]
    order: np.ndarray

    def __len__(self) -> int:
        return len(self.order)

    def parts(self, x: np.ndarray) -> Parts:
        """One for each function, at encoded rows."""
        if len(self.sets) == 1:
            return self.sets[0].parts(x)
        return joined([(len(each), each.parts(x)) for each in self.sets]).taken(self.order)

    def at(self, x: np.ndarray, given: np.ndarray | None = None) -> Mixture:
        return self.predictor.of_parts(self.parts(x), given)

    def mixture(self, codes: np.ndarray, given: np.ndarray | None = None) -> Mixture:
        """One part for each function, so inputs are held at their limits."""
        return self.at(self.predictor.encoded(codes), given)

    def taken(self, places: np.ndarray) -> Self:
        """The functions at these places, in no particular order."""
        numbers = self.order[places]
        sets = []
        for each in self.sets:
            if len(mine := numbers[(numbers >= 0) & (numbers < len(each))]):
                sets.append(each.taken(mine))
            numbers = numbers - len(each)
        return replace(self, sets=tuple(sets), order=np.arange(len(places)))

    def narrowed(self) -> tuple[Self, float]:
        """As `FunctionSet.narrowed`."""
        sets, factors = zip(*(each.narrowed() for each in self.sets), strict=True)
        return replace(self, sets=sets), max(factors)

    def next_targets(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A new target for each row. Rows take the functions in turn."""
        rows = np.arange(len(codes))
        return self.mixture(codes).draws(rng)[rows % len(self), 0, rows]
