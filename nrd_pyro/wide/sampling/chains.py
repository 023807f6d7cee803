"""Run several chains of the public kernel side by side, within a time limit."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from operator import methodcaller

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.search.watch import Watch
from nrd_pyro.wide.draws import Draws
from nrd_pyro.wide.effort import Sampling
from nrd_pyro.wide.sampling.engines import Engine
from nrd_pyro.wide.sampling.langevin import Langevin
from nrd_pyro.wide.sampling.state import State, named_parameters, state_of

# Chains that time cut short are used only if each has this many draws.
_LEAST_DRAWS = 10
# Chains wait for each other this often, to look at the clock and to take new rows.
_CALLS_IN_A_LEG = 4
# From a leg's number to the x, y and weights that the chains see during it.
Pages = Callable[[int], tuple[Tensor, Tensor, Tensor]]


@dataclass
class _Chain:
    """One kernel, which on a GPU moves all the chains as a batch."""

    kernel: Langevin
    sites: dict[str, Tensor]
    kept: list[State] = field(default_factory=list)

    def advance(self, calls: int, watch: Watch) -> None:
        for _ in range(calls):
            if watch.expired():
                return
            warm = self.kernel.warmed == 1
            self.sites = self.kernel.sample(self.sites)
            if warm:
                self.kept.append(state_of(self.kernel.model, self.sites))


class Chains:
    """Each kernel has its own random numbers, so the number of threads never changes a result."""

    def __init__(
        self, kernels: list[Langevin], engine: Engine, sampling: Sampling, pages: Pages | None
    ) -> None:
        self.sampling = sampling
        self.pages = pages
        self.legs = 0
        for kernel in kernels:
            kernel.setup(sampling.warm_up_calls, engine)
        self.chains = [_Chain(kernel, kernel.initial_params) for kernel in kernels]

    def run(self, wanted: int, threads: int, watch: Watch) -> None:
        """Finish the warm-up, and go on until each chain has so many draws."""
        began = time.time()
        warm_up_time = self.sampling.warm_up_share * (watch.deadline - began)
        with ThreadPoolExecutor(threads) as pool:
            while self.length < wanted and not watch.expired():
                page = self.pages(self.legs) if self.pages else None
                for chain in self.chains:
                    chain.kernel.hurry((time.time() - began) / warm_up_time)
                    if page:
                        chain.kernel.engine.read(*page)
                calls = min(_CALLS_IN_A_LEG, wanted - self.length)
                each = pool.map if threads > 1 else map
                list(each(methodcaller("advance", calls, watch), self.chains))
                self.legs += 1
                done = (self.chains[0].kernel.warmed + 2 * self.length / wanted) / 3
                watch.at(watch.done + (0.95 - watch.done) * done).report("sampling")

    @property
    def length(self) -> int:
        return min(len(chain.kept) for chain in self.chains)

    def draws(self) -> Draws | None:
        """One chain after another, or None if they are too short to use.

        Chains that have gone on longer than planned get a longer warm-up, in proportion.
        """
        length = self.length
        if length < min(_LEAST_DRAWS, self.sampling.draws_each):
            return None
        first = int(self.sampling.warm_up_share * max(0, length - self.sampling.draws_each))

        def stacked(part: int) -> Tensor:
            by_kernel = [
                np.stack([state[part] for state in chain.kept[first:length]], 1)
                for chain in self.chains
            ]
            return torch.from_numpy(np.concatenate(by_kernel)).flatten(0, 1)

        diverging = [
            np.isin(np.arange(first, length), chain.kernel.diagnostics()["divergences"])
            for chain in self.chains
            for _ in chain.kept[0].weights
        ]
        return Draws(
            weights=stacked(0).float(),
            precisions=stacked(1).float(),
            latents=named_parameters(self.chains[0].kernel.model, stacked(2)),
            diverging=torch.from_numpy(np.concatenate(diverging)),
            chains=len(diverging),
        )
