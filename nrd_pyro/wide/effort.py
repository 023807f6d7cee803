"""The wide network's size and sampling. docs/measurements.md says how they were chosen."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Sampling:
    """`width` and `deep` count the nodes in two layers, and `ramps` the first one's rectifiers."""

    width: int = 24
    deep: int = 8
    deeper: int = 0
    ramps: int = 8
    # Sigmoids along each number, of which a tree places some; and the curves that they make.
    sigmoids: int = 8
    sigmoids_by_tree: int = 0
    curves: int = 1
    chains: int = 4
    # Gradients for each chain, the warm-up's share of them, and draws kept over all chains.
    gradients: int = 1200
    warm_up_share: float = 0.35
    draws: int = 80
    batch: int | None = None
    # Chains double in length, for up to so many rounds, while their later draws predict a row
    # that is left out better than their earlier ones by so many nats.
    least_gain: float = 0.06
    rounds: int = 3

    @property
    def draws_each(self) -> int:
        return -(-self.draws // self.chains)

    @property
    def steps_between_draws(self) -> int:
        return max(1, round(self.gradients * (1 - self.warm_up_share) / self.draws_each))

    @property
    def warm_up_calls(self) -> int:
        return max(1, round(self.gradients * self.warm_up_share / self.steps_between_draws))


# On whole batches. More chains gain more than longer ones, or than more nodes.
SHORT = {
    "quick": Sampling(width=12, deep=4, ramps=4, chains=2, gradients=1000, draws=60, rounds=2),
    "normal": Sampling(),
    "thorough": Sampling(width=32, deep=16, ramps=12, chains=8, gradients=4000, draws=400),
}
_ON_BATCHES = Sampling(
    width=48, deep=48, ramps=32, sigmoids=20, sigmoids_by_tree=8, chains=2, batch=256, draws=100
)
LONG = {
    "quick": replace(_ON_BATCHES, width=32, deep=24, ramps=20, gradients=2500, draws=60, rounds=1),
    "normal": replace(_ON_BATCHES, gradients=5000, rounds=2),
    "thorough": replace(
        _ON_BATCHES,
        width=96,
        deep=64,
        deeper=32,
        ramps=72,
        chains=6,
        gradients=12_000,
        draws=480,
        rounds=2,
    ),
}
# Up to the first number of rows a step sees them all. By the second the network has its full size.
_WHOLE_BATCH_ROWS = 2000
_FULL_SIZE_ROWS = 6000
# Past this many rows the chains grow longer, with the root of the rows, up to so many times.
_USUAL_LENGTH_ROWS = 50_000
_MOST_LENGTHENING = 3.0
# Each output past the first few brings a node to each layer.
_FREE_OUTPUTS = 4


def sampling_for(effort: str, rows: int, outputs: int) -> Sampling:
    """Width and depth grow with the rows, and with the classes."""
    if rows <= _WHOLE_BATCH_ROWS:
        sampling = SHORT[effort]
    else:
        sampling = LONG[effort]
        size = min(1.0, (rows / _FULL_SIZE_ROWS) ** 0.5)
        longer = min(max(1.0, (rows / _USUAL_LENGTH_ROWS) ** 0.5), _MOST_LENGTHENING)
        sampling = replace(
            sampling,
            width=_in_fours(size * sampling.width),
            deep=_in_fours(size * sampling.deep),
            ramps=_in_fours(size * sampling.ramps),
            gradients=round(longer * sampling.gradients),
        )
    more = _in_fours(max(0, outputs - _FREE_OUTPUTS))
    return replace(sampling, width=sampling.width + more, deep=sampling.deep + more)


def _in_fours(nodes: float) -> int:
    """The compiled products take nodes four at a time."""
    return 4 * round(nodes / 4)
