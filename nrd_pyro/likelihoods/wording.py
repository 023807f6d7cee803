"""How summaries, effects and formulas speak of a likelihood."""

from typing import NamedTuple

from nrd_pyro.likelihoods.values import Latents


class Wording(NamedTuple):
    """The mean is a constant times the inverse of each output's link: "log" or "logit".

    Under "identity" it is the output itself, and with no `links` the formula gives the outputs.
    Effects are customarily a `ratio` of "odds", "rate", "time" or "mean". A `title` may have a
    parameter's name in braces.
    """

    links: tuple[str, ...] = ()
    ratio: str | None = None
    title: str = ""

    @property
    def is_of_times(self) -> bool:
        return self.ratio == "time"

    def described(self, name: str, latents: Latents) -> str:
        """The title, or else the name with each parameter's values."""
        values = {
            key: ", ".join(f"{value:.3g}" for value in each.tolist())
            for key, each in latents.items()
            if len(each)
        }
        if self.title:
            return self.title.format(**values)
        return "; ".join([name, *(f"{key} {words}" for key, words in values.items())])
