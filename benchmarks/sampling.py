"""How far the variational error bars are from those of NUTS."""

import arviz as az
import numpy as np

from benchmarks.harness import Record, arguments, run, show
from benchmarks.paper import tecator
from nrd_pyro import NRDRegressor, lagged, sunspots


def measure(table: str) -> Record:
    x, y = tecator(["fat"])[:2] if table == "tecator" else lagged(sunspots(), "sunspots", lags=12)
    model = NRDRegressor(noise="gaussian", warp=False, restarts=1, random_state=0).fit(x, y)
    guide, chains = model.to_arviz(draws=4000), model.sample_nuts(draws=400, warmup=300)

    def ratios(name: str) -> np.ndarray:
        own, sampled = (
            data.posterior_predictive[name].std(["chain", "draw"]) for data in (guide, chains)
        )
        return np.quantile(own / sampled, [0.5, 0.05, 0.95])

    return {
        "structure": str(model.structure_),
        "sd of the function": "{:.2f} ({:.2f} to {:.2f})".format(*ratios("f")),
        "sd of a new row": "{:.2f} ({:.2f} to {:.2f})".format(*ratios("y")),
        "largest R-hat of f": f"{float(az.rhat(chains.posterior_predictive)['f'].max()):.2f}",
        "divergences": int(chains.sample_stats["diverging"].sum()),
    }


def main() -> None:
    cases = [{"table": name} for name in ("sunspots", "tecator")]
    found = run("sampling", measure, cases, arguments(__doc__).jobs)
    show("Variational sd over sampled sd: median over rows (5% to 95%)", found.to_dict("records"))


if __name__ == "__main__":
    main()
