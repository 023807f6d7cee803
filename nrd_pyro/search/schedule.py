"""The searches' tuned numbers. docs/measurements.md says on which rows they were chosen."""

from dataclasses import dataclass
from typing import NamedTuple

# One step can stall while the damping adapts, so gains are averaged over a few.
_WINDOW = 3


class Pace(NamedTuple):
    """A run of SVI: at most `steps`, or until steps gain under `tolerance` nats each.

    Precisions are held for the first `hold` steps, so that no node is switched off before it has
    learned anything.
    """

    steps: int
    hold: int = 0
    tolerance: float = 0.1

    def has_settled(self, scores: list[float]) -> bool:
        enough = len(scores) > self.hold + _WINDOW
        return enough and scores[-1] - scores[-1 - _WINDOW] < _WINDOW * self.tolerance


@dataclass(frozen=True)
class Schedule:
    # Most of the gain from a random start comes within this; pruning makes later steps cheap.
    first: Pace = Pace(25, hold=8)
    # New nodes join a network that already fits, so they settle sooner.
    growth: Pace = Pace(18, hold=4)
    # A removal that pays shows it within a few steps.
    trial: Pace = Pace(8)
    # Run on a baseline before it is compared, or mere training would pass for a gain.
    settling: Pace = Pace(12, tolerance=0.2)
    # Another kind of noise shows its worth within this.
    choice: Pace = Pace(12, tolerance=0.2)
    # A network that was chosen on fewer rows needs only small changes on more.
    more_rows: Pace = Pace(3, tolerance=1.0)
    last: Pace = Pace(1)
    # The mean-field guide starts from the joint one's means, and its last nats come slowly.
    bound: Pace = Pace(12, tolerance=0.5)
    # A part is worth a trial if the local estimate puts its loss below this many nats.
    slack: float = 4.0
    # Kinds of part that stand in for each other unseen by that estimate: the weakest gets a trial.
    always_tried: tuple[str, ...] = ()
    # Refusals of each kind of part after which the ranking is believed, from a random start.
    first_patience: int = 2
    # Growth starts at random, so one failed round proves little.
    failed_rounds: int = 2
    # A round must gain this to count; a gain with no change of size is mostly further training.
    least_gain: float = 1.0
    least_gain_at_one_size: float = 3.0
    # Nats at stake are refitted until known to this share, which is all that a reader uses.
    stake_precision: float = 0.03
    # Verdicts that a stake overturns are acted on this many times.
    stake_rounds: int = 3


DEFAULT = Schedule()
# The paper converges fully, and its mean-field sweeps are slower to do so.
PAPER = Schedule(
    first=Pace(400, hold=20, tolerance=0.002),
    trial=Pace(15, tolerance=0.002),
    settling=Pace(400, tolerance=0.002),
)
# A step for a network of causes is many quasi-Newton iterations, so few are needed.
CAUSES = Schedule(
    first=Pace(8, hold=1, tolerance=0.5),
    growth=Pace(7, hold=1, tolerance=0.5),
    trial=Pace(4),
    settling=Pace(4, tolerance=0.5),
    always_tried=("hidden",),
)


# A step under `Trace_ELBO` is one draw and one step of Adam, so many are needed.
SAMPLED = Schedule(first=Pace(1200, hold=300), trial=Pace(120), settling=Pace(80))

# The work that a thorough search may spend on growth at 1,000 rows, and its power of the rows.
THOROUGH_GROWTH = 700
_GROWTH_WITH_ROWS = 0.6


def work_for(growth: float, rows: int) -> float:
    """The work allowed on so many rows, from that allowed on 1,000."""
    return float(growth * max(1.0, rows / 1000) ** _GROWTH_WITH_ROWS)
