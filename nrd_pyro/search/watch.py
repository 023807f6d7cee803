"""When a long fit must stop, and who hears how it goes."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nrd_pyro.core.score import Score


class Progress(NamedTuple):
    done: float
    structure: str
    score: Score | None


@dataclass(frozen=True)
class Watch:
    """`flag` is a path. A file there stops the fit, in this process and in its workers."""

    deadline: float = float("inf")
    flag: str | None = None
    listener: Callable[[Progress], None] | None = None
    done: float = 0.0
    # Shared with the watches made from this one. It records that one of them cut work short.
    missed: set[bool] = field(default_factory=set)

    # Shared likewise. Anything in it stops the work of other threads.
    halted: set[bool] = field(default_factory=set)

    def expired(self) -> bool:
        if (
            self.halted
            or time.time() > self.deadline
            or (self.flag is not None and os.path.exists(self.flag))
        ):
            self.missed.add(True)
            return True
        return False

    def share(self, share: float) -> "Watch":
        """One that expires after this share of the time that is left."""
        now = time.time()
        return replace(self, deadline=now + share * (self.deadline - now))

    def report(self, structure: object, score: Score | None = None) -> None:
        if self.listener:
            self.listener(Progress(self.done, str(structure), score))

    def at(self, done: float) -> "Watch":
        return replace(self, done=done)
