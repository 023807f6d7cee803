"""`nrd suggest` and `nrd export`."""

from typing import Any

from nrd_pyro.cli.messages import fail, note
from nrd_pyro.cli.output import write_csv
from nrd_pyro.cli.reading import Options, table
from nrd_pyro.cli.work import parameters_of, table_model, within_budget
from nrd_pyro.estimators.regressor import NRDRegressor
from nrd_pyro.tables.errors import find_column


def _bound(text: str) -> tuple[str, Any]:
    """From `heat=20:80`, `steel=a,b` or `speed=3`."""
    name, _, values = text.partition("=")
    if not name or not values:
        fail(f"--bound must look like heat=20:80, steel=a,b or speed=3, not {text!r}", 2)
    if values.count(":") != 1:
        return name, set(values.split(","))
    return name, tuple(float(end) if "." in end else end for end in values.split(":"))


def _goal(options: Options) -> str | float:
    if options["minimise"] + options["learn"] + (options["hit"] is not None) > 1:
        fail("Give only one of --minimise, --hit and --learn", 2)
    if options["hit"] is not None:
        return float(options["hit"])
    return "learn" if options["learn"] else "min" if options["minimise"] else "max"


def suggest(options: Options) -> None:
    goal = _goal(options)
    bounds = dict(map(_bound, options["bounds"] or ()))
    frame = table(options)
    target = find_column(options["target"], list(frame))
    under_way = frame[target].isna()
    x = frame.drop(columns=target)
    model = NRDRegressor(**parameters_of(options)).fit(x[~under_way], frame[target][~under_way])
    if under_way.any():
        note(f"Runs under way, which have no {target!r} yet: {under_way.sum():,}.")
    for name, reason in model._fitted.schema.aside.items():
        note(f"{name!r} is set aside ({reason}), so it has no column.")
    candidates = options["candidates"] and table(
        {"table": options["candidates"]}, model._fitted.schema
    )
    runs = model.suggest(
        options["count"],
        goal,
        bounds,
        candidates,
        pending=x[under_way] if under_way.any() else None,
        coverage=options["coverage"],
        random_state=options["seed"],
    )
    write_csv(runs, options["out"])


def export(options: Options) -> None:
    within_budget(table_model(options["model"]), options).export(
        options["out"], force=options["force"]
    )
    note(f"Wrote {options['out']}.")
