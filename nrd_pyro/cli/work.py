"""What each command does."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from nrd_pyro.cli.messages import fail, note
from nrd_pyro.cli.output import (
    check_text,
    comparison_text,
    print_json,
    records,
    table_text,
    write_csv,
)
from nrd_pyro.cli.reading import Options, table
from nrd_pyro.cli.stopping import fit_and_save
from nrd_pyro.estimators import forecasting, validation
from nrd_pyro.estimators.choosing import Model, estimator_for, holds_classes, load
from nrd_pyro.estimators.classifier import NRDClassifier
from nrd_pyro.estimators.comparing import compare_priors
from nrd_pyro.estimators.regressor import NRDRegressor
from nrd_pyro.fit.selection.probability import discoveries
from nrd_pyro.predict.fitted import Budget
from nrd_pyro.report.average_effects import contrast
from nrd_pyro.report.findings import objection_to_leave_one_out
from nrd_pyro.report.population import population_of
from nrd_pyro.report.summary import as_data, sets_of_stand_ins
from nrd_pyro.search.watch import Watch
from nrd_pyro.storage.outputs import write_atomically
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.errors import TableError, find_column, place, printable
from nrd_pyro.tables.readings import readings_of, remember
from nrd_pyro.tables.schema import label, numbers
from nrd_pyro.tables.series import Series

_VALIDATED_ROWS = 2000
_FOLDS = 4
_PARAMETERS = (
    "prior",
    "effort",
    "chains",
    "draws",
    "width",
    "likelihood",
    "exposure",
    "trials",
    "groups",
    "keep",
    "weight_kind",
    "search",
    "posterior",
    "hidden",
    "restarts",
    "drop",
    "categorical",
    "missing",
    "warp",
    "extrapolate",
    "max_time",
    "device",
)


def _signs(options: Options) -> Options:
    rising = dict.fromkeys(options.get("rising") or (), 1)
    falling = dict.fromkeys(options.get("falling") or (), -1)
    if both := rising.keys() & falling.keys():
        raise TableError(f"{min(both)!r} is given to both --rising and --falling")
    return {"monotonic_cst": rising | falling} if rising or falling else {}


def parameters_of(options: Options) -> Options:
    given = {name: options[name] for name in _PARAMETERS if options.get(name) is not None}
    given |= _signs(options)
    pruning = {"prune": ("inputs", "hidden", "weights")} if options.get("prune_weights") else {}
    return given | pruning | {"random_state": options["seed"], "n_jobs": options["jobs"]}


def _classes_in_order(column: pd.Series, order: list[str]) -> pd.Series:
    known = {label(name): name for name in order}
    named = column.map(lambda cell: known.get(label(cell)), na_action="ignore")
    if (stray := named.isna() & column.notna()).any():
        at = int(stray.argmax())
        raise TableError(
            f"--order lacks {column.iloc[at]!r}, the class on {place(column.index, at)}"
        )
    return named.astype(pd.CategoricalDtype(order, ordered=True))


def _problem(options: Options) -> tuple[pd.DataFrame, pd.DataFrame, bool, Options]:
    """The inputs, the targets, whether these are classes, and the further arguments of `fit`."""
    frame = table(options)
    options["file_columns"] = tuple(frame)
    names = list(dict.fromkeys(find_column(name, list(frame)) for name in options["targets"]))
    named = {"sample_weight": options["weights"], "censored": options["censored"]}
    named = {key: find_column(name, list(frame)) for key, name in named.items() if name}
    classify = options["classify"]
    if options["order"] or options["likelihood"] in ("classes", "ordinal"):
        classify = True
    elif options["likelihood"] not in (None, "auto") or options["censored"]:
        classify = False
    if options["lags"]:
        if classify or named:
            raise TableError(
                "--lags needs a target of numbers, with no classes, weights or censoring"
            )
        series = Series.of(
            frame, names[0], [*names[1:], *(options["inputs"] or [])], options["time"]
        )
        series.warn_of_holes()
        x, values = series.training_rows(options["lags"])
        options["lagging"] = {
            "lags": options["lags"],
            "columns": list(values),
            "time": options["time"],
        }
        known = readings_of(frame)
        remember(x, {name: known[name] for name in frame if name in known and name not in x})
        return x, values[names], False, {}
    x = frame.drop(columns=[*names, *named.values()])
    y = frame[names]
    if not x.shape[1]:
        raise TableError("The table has no column besides the target. For a series, give --lags.")
    if classify is None and (classify := holds_classes(y)):
        note(
            f"The target {names[0]!r} holds text or truth values, so it is read as classes. "
            "--regress overrides this."
        )
    if options["order"]:
        y = _classes_in_order(y.iloc[:, 0], options["order"]).to_frame()
        options["likelihood"] = options["likelihood"] or "ordinal"
    extras: Options = {key: frame[name] for key, name in named.items()}
    if "sample_weight" in extras:
        extras["sample_weight"] = numbers(extras["sample_weight"], Codes())
    return x, y, classify, extras


def _discoveries_text(model: Model, fdr: float) -> str:
    chances = model.relevance()["probability"]
    found = [
        f"{name} ({'held in' if pd.isna(chances[name]) else format(chances[name], '.0%')})"
        for name in discoveries(model._weighed, fdr)
    ]
    lines = [f"At a false discovery rate of {fdr:.0%}: {', '.join(found) or 'no input'}"]
    lines += [f"One of these matters: {words}" for words in sets_of_stand_ins(model._weighed)]
    return "\n".join(map(printable, lines))


def _present(model: Model, options: Options) -> None:
    fdr = options["fdr"]
    language = options["language"]
    formula = None
    if options["formula"] or options["plain"] or language:
        formula = model.formula(language=language or "python", plain=options["plain"])
    if options["json"]:
        data = as_data(model._weighed)
        data |= {} if formula is None else {"formula": str(formula)}
        print_json(
            data | ({} if fdr is None else {"discoveries": discoveries(model._weighed, fdr)})
        )
    else:
        parts = [] if language else [str(model.summary(options["details"]))]
        if fdr is not None and not language:
            parts.append(_discoveries_text(model, fdr))
        if formula is not None:
            parts.append("\n".join(map(printable, formula.split("\n"))))
        print("\n\n".join(parts))
    if options["report"]:
        model.report(options["report"], force=options["force"])


def _validate_if_needed(model: Model, watch: Watch) -> None:
    """A short table is cross-validated where leave-one-out cannot be trusted."""
    fitted = model._fitted
    is_short = fitted.keeps_all_rows and len(fitted.sample.weight) <= _VALIDATED_ROWS
    if (
        fitted.stopped_early
        or not is_short
        or not (objection := objection_to_leave_one_out(fitted))
    ):
        return
    note(f"Cross-validating with {_FOLDS} more fits, as {objection}. --no-validate skips this.")
    try:
        model._cross_validate(_FOLDS, watch)
    except TableError as error:
        note(f"{error}, so the held-out figure is withheld.")


def fit(options: Options) -> None:
    x, y, classify, extras = _problem(options)
    if classify and "censored" in extras:
        raise TableError("--censored needs a target of times, not classes")
    model = estimator_for(classify, **parameters_of(options))

    def fitted(watch: Watch) -> Model:
        model._fit(x, y, extras.get("sample_weight"), extras.get("censored"), watch)
        model._lagging = options.get("lagging")
        columns = () if model._lagging else options["file_columns"]
        schema = replace(
            model._fitted.schema, file_columns=columns, file_name=options["table"].name
        )
        model._result = model._fitted.with_cache(schema=schema)
        if options["validate"] and not options["max_time"]:
            _validate_if_needed(model, watch)
        return model

    fit_and_save(fitted, options, partial(_present, model))


def within_budget(model: Model, options: Options) -> Model:
    """The model itself, unless a flag asks for a small network."""
    limits = {name: options[name] for name in Budget._fields if options[name] is not None}
    return model.best_network(**limits) if limits else model


def show(options: Options) -> None:
    model = load(options["model"])
    if isinstance(model, NRDRegressor | NRDClassifier):
        return _present(within_budget(model, options), options)
    from nrd_pyro.cli.causes import present

    present(model, options)


def table_model(path: Path) -> Model:
    model = load(path)
    if not isinstance(model, NRDRegressor | NRDClassifier):
        raise ValueError(f"{path} holds a model of causes, which has no target. Try `nrd show`.")
    return model


def _steps(given: list[str] | None) -> dict[str, float] | None:
    steps = {}
    for item in given or ():
        name, _, step = item.rpartition("=")
        try:
            steps[name] = float(step if name else "")
        except ValueError:
            raise ValueError(f"--step must look like age=10, not {item!r}") from None
    return steps or None


def effects(options: Options) -> None:
    model = table_model(options["model"])
    coverage = options["coverage"]
    horizon = options["horizon"]
    corrected = options["corrected"]
    if options["within"] and not options["contrast"]:
        raise ValueError("--within needs --contrast")
    averages = model.effects(
        coverage, steps=_steps(options["steps"]), horizon=horizon, corrected=corrected
    )
    said = dict(averages.attrs)
    tables = {"effects": averages}
    title = (
        f"Average effects, with {coverage:.0%} intervals, over {printable(said['averaged_over'])}"
    )
    title += f"\nMean times are restricted to {said['horizon']:g}" if "horizon" in said else ""
    title += f"\nA ratio is for {said['ratio_is_for']}" if "ratio_is_for" in said else ""
    titles = {"effects": title}
    if model._fitted.has_rows or model._fitted.synthetic:
        pairs = model.interactions(coverage)
        said["additive"] = pairs.attrs["additive"]
        tables["interactions"] = pairs.drop(columns="clear").set_index("first")
        titles["interactions"] = (
            f"Pairs that act together; {said['additive']:.0%} of the fit is additive"
        )
    if asked := options["contrast"]:
        name, before, after = asked
        rows = population_of(model._fitted, horizon)
        tables["contrast"] = contrast(
            rows, name, before, after, coverage, options["within"], corrected
        )
        titles["contrast"] = printable(f"{name} from {before} to {after}")
    if options["json"]:
        return print_json(
            {"coverage": coverage} | said | {n: records(t) for n, t in tables.items()}
        )
    print(
        "\n\n".join(
            f"{titles[name]}\n{table_text(each) or 'none'}" for name, each in tables.items()
        )
    )


def _new_rows(model: Model, options: Options) -> tuple[pd.DataFrame, pd.Series | None]:
    """The rows to predict. Of a series, they are its lagged values, and come with their times."""
    frame = table(options, model._fitted.schema)
    lagging = model._lagging
    if not lagging or set(model._fitted.schema.names) <= set(frame):
        return frame, None
    series = Series.of(frame, lagging["columns"][0], lagging["columns"], lagging["time"])
    inputs = series.inputs(lagging["lags"]).loc[series.times.index].dropna()
    note(f"One step ahead, for the {len(inputs):,} of {len(frame):,} rows whose lags are known.")
    return inputs, series.times[inputs.index]


def _write_rows(results: pd.DataFrame, times: pd.Series | None, options: Options) -> None:
    write_csv(results if times is None else pd.concat([times, results], axis=1), options["out"])


def _predicted_numbers(model: NRDRegressor, frame: pd.DataFrame, options: Options) -> pd.DataFrame:
    predictions = model.predict_table(frame, options["coverage"])
    if options["at"]:
        names = [f"survival_{time:g}" for time in options["at"]]
        predictions[names] = model.predict_survival(frame, options["at"])
    if levels := options["quantiles"]:
        targets = model._fitted.predictor.targets.names
        endings = [f"_{name}" for name in targets] if len(targets) > 1 else [""]
        names = [f"quantile_{level:g}{ending}" for level in levels for ending in endings]
        predictions[names] = model.predict_quantiles(frame, levels).reshape(-1, len(names))
    return predictions


def predict(options: Options) -> None:
    model = table_model(options["model"])
    frame, times = _new_rows(model, options)
    if isinstance(model, NRDRegressor):
        predictions = _predicted_numbers(model, frame, options)
    elif options["at"] or options["quantiles"]:
        raise ValueError("--at and --quantile need a model of times or numbers, not of classes")
    else:
        predictions = model.predict_table(frame)
    if far := int((predictions["far"] != "").sum()):
        note(
            f"{far:,} of {len(predictions):,} rows are unlike the training rows. "
            "The column 'far' names the inputs."
        )
    _write_rows(predictions, times, options)


def explain(options: Options) -> None:
    model = table_model(options["model"])
    frame, times = _new_rows(model, options)
    explanation = model.explain(frame, options["target"], options["coverage"], progress=None)
    _write_rows(explanation.to_frame(), times, options)


def _check_saved(model: Model, options: Options) -> dict[str, Any]:
    fitted = model._fitted
    frame = table(options, fitted.schema)
    names = fitted.predictor.targets.names
    y = frame[[find_column(name, list(frame)) for name in options["targets"] or names]]
    if (lagging := model._lagging) and not set(fitted.schema.names) <= set(frame):
        series = Series.of(frame, lagging["columns"][0], lagging["columns"], lagging["time"])
        frame, values = series.training_rows(lagging["lags"])
        y = values[list(names)]
    if not (known := y.notna().all(axis=1)).all():
        note(f"Left out {(~known).sum():,} of {len(known):,} rows, which have no target.")
        frame = frame[known]
        y = y[known]
    weight, censored = (
        options[key] and frame[find_column(options[key], list(frame))]
        for key in ("weights", "censored")
    )
    tested = model._tested(
        frame, y, None if weight is None else numbers(weight, Codes()), censored, 0
    )
    return validation.check_data(tested, names, 0) | {
        "validation": model._validation(tested, 0.95, frame)
    }


def check(options: Options) -> None:
    if options["new"]:
        model = table_model(options["table"])
        options["table"] = options["new"]
        result = _check_saved(model, options)
    elif not options["targets"]:
        fail("Missing option '--target'. Or give a saved model: nrd check MODEL TABLE", 2)
    else:
        x, y, classify, extras = _problem(options)
        parameters = parameters_of(options) | extras
        result = validation.check(
            x, y, options["folds"], bool(options["lags"]), classify, parameters
        )
    if options["json"]:
        print_json(result | {"validation": records(result["validation"])})
    else:
        print(check_text(result))


def _drawing(path: Path | None) -> Callable[[str, Any], None]:
    """Checks the format at once, and draws later."""
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--plot must end in .png, .svg or .pdf, not {path.name!r}")

    def draw(name: str, result: Any) -> None:
        if path:
            from nrd_pyro import plots
            from nrd_pyro.report.page import picture

            write_atomically(
                path,
                picture(partial(getattr(plots, name), result), (8.0, 3.6), path.suffix[1:].lower()),
            )

    return draw


def compare(options: Options) -> None:
    draw = _drawing(options["plot"])
    x, y, classify, extras = _problem(options)
    chosen: Options = (
        {"priors": [str(prior) for prior in options["priors"]]} if options["priors"] else {}
    )
    ranked = compare_priors(
        x,
        y,
        folds=options["folds"],
        series=bool(options["lags"]),
        classify=classify,
        **chosen | parameters_of(options) | extras,
    )
    if options["json"]:
        print_json({"priors": records(ranked)})
    else:
        print(comparison_text(ranked))
    draw("comparison", ranked)


def forecast(options: Options) -> None:
    draw = _drawing(options["plot"])
    frame = table(options)
    forecast_options = {
        name: options[name] for name in ("lags", "steps", "inputs", "time", "coverage", "backtest")
    }
    result = forecasting.forecast(
        frame,
        options["target"],
        progress=sys.stderr.isatty(),
        **forecast_options | parameters_of(options),
    )
    if result.transform:
        note(f"The series was modelled with {result.transform}.")
    if options["json"]:
        tested = None if result.backtest is None else records(result.backtest)
        print_json(
            {
                "forecast": records(result.table),
                "backtest": tested,
                "transform": result.transform,
                "model": as_data(result.model._staked),
            }
        )
    elif result.backtest is not None:
        print(
            f"Backtest:\n{result.backtest.to_string(float_format='{:.4g}'.format)}", file=sys.stderr
        )
    if options["out"] or not options["json"]:
        write_csv(result.table.reset_index(allow_duplicates=True), options["out"])
    draw("fan", result)
