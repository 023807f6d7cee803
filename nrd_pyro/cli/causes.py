"""`nrd causes`."""

from functools import partial

from nrd_pyro.cli.output import print_json
from nrd_pyro.cli.reading import Options, table
from nrd_pyro.cli.stopping import fit_and_save
from nrd_pyro.estimators.causes import BeliefNetwork, BoltzmannMachine, CausesEstimator
from nrd_pyro.report.causes import as_data
from nrd_pyro.tables.errors import find_column


def present(model: CausesEstimator, options: Options) -> None:
    if options.get("formula") or options.get("language"):
        raise ValueError("A model of causes has no formula")
    print_json(as_data(model._fitted)) if options["json"] else print(model.summary())
    if options["report"]:
        model.report(options["report"], force=options["force"])


def causes(options: Options) -> None:
    frame = table(options)
    kind = BeliefNetwork if options["kind"] == "belief" else BoltzmannMachine
    frame = frame.drop(columns=[find_column(name, list(frame)) for name in options["drop"] or ()])
    given = {name: options[name] for name in ("prior", "hidden", "links", "missing", "max_time")}
    model = kind(random_state=options["seed"], **given)
    fit_and_save(lambda watch: model._fit(frame, watch), options, partial(present, model))
