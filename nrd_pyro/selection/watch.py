"""When a long fit must stop, and who hears how it goes."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from nrd_pyro.inference.posterior import Score


class Progress(NamedTuple):
    done: float
    structure: str
    score: Score


@dataclass(frozen=True)
class Watch:
    """`flag` is a path. A file there stops the fit, in this process and in its workers."""

    deadline: float = float("inf")
    flag: str | None = None
    listener: Callable[[Progress], None] | None = None
    done: float = 0.0

    def expired(self) -> bool:
        return time.time() > self.deadline or (self.flag is not None and os.path.exists(self.flag))

    def report(self, structure: object, score: Score) -> None:
        if self.listener:
            self.listener(Progress(self.done, str(structure), score))

    def at(self, done: float) -> "Watch":
        return replace(self, done=done)
