"""What each command does."""

import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from nrd_pyro.cli.output import check_text, note, print_json, records, write_csv
from nrd_pyro.estimators import forecasting, validation
from nrd_pyro.estimators.choosing import Model, estimator_for, holds_classes, load
from nrd_pyro.estimators.regressor import NRDRegressor
from nrd_pyro.progress import progress_bar
from nrd_pyro.report.summary import as_data, printable
from nrd_pyro.storage.writing import write_atomically
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.errors import TableError, find_column, listed
from nrd_pyro.tables.reading import read
from nrd_pyro.tables.series import Series

Options = dict[str, Any]
_PARAMETERS = (
    "prior",
    "noise",
    "effort",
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


def _parameters(options: Options) -> Options:
    given = {name: options[name] for name in _PARAMETERS if options.get(name) is not None}
    pruning = {"prune": ("inputs", "hidden", "weights")} if options.get("prune_weights") else {}
    return given | pruning | {"random_state": options["seed"], "n_jobs": options["jobs"]}


def run(command: str, options: Options) -> None:
    globals()[command](options)
    # A stray word in a cell that was needed has ended the command by now, with its own message.
    for stray in options.get("strays", ()):
        note(stray)


def _table(options: Options, codes: Sequence[str] = ()) -> pd.DataFrame:
    missing = [*codes, *(options["missing"] or [])]
    frame, notices, options["strays"] = read(options["table"], missing)
    for notice in notices:
        note(notice)
    return frame


def _problem(options: Options) -> tuple[pd.DataFrame, pd.DataFrame, bool]:
    """The inputs, the targets, and whether these are classes."""
    frame = _table(options)
    names = list(dict.fromkeys(find_column(name, list(frame)) for name in options["targets"]))
    if options["lags"]:
        if options["classify"]:
            raise TableError("--lags needs a target of numbers, not classes")
        series = Series.of(
            frame, names[0], [*names[1:], *(options["inputs"] or [])], options["time"]
        )
        x, values = series.training_rows(options["lags"])
        options["lagging"] = {
            "lags": options["lags"],
            "columns": list(values),
            "time": options["time"],
        }
        return x, values[names], False
    if len(names) == frame.shape[1]:
        raise TableError("The table has no column besides the target. For a series, give --lags.")
    classify = options["classify"]
    if classify is None and (classify := holds_classes(frame[names])):
        note(
            f"The target {names[0]!r} holds text or truth values, so it is read as classes. "
            "--regress overrides this."
        )
    return frame.drop(columns=names), frame[names], classify


@contextmanager
def _interruptible() -> Iterator[Path]:
    """The first Ctrl-C raises a flag that the fit watches. A second one ends the command."""
    with tempfile.TemporaryDirectory() as folder:
        flag = Path(folder) / "stop"
        if threading.current_thread() is not threading.main_thread():
            yield flag
            return

        def stop(number: int, frame: object) -> None:
            flag.touch()
            signal.signal(signal.SIGINT, signal.default_int_handler)

        before = signal.signal(signal.SIGINT, stop)
        try:
            yield flag
        finally:
            signal.signal(signal.SIGINT, before)


def _present(model: Model, options: Options) -> None:
    halves = options.get("half_samples")
    shares = model.relevance(halves)["half_samples"] if halves else None
    if options["json"]:
        extra = {"formula": str(model.formula())} if options["formula"] else {}
        print_json(
            as_data(model._fitted)
            | extra
            | ({} if shares is None else {"half_samples": shares.to_dict()})
        )
    else:
        print(model.summary())
        if shares is not None:
            kept = shares[shares > 0].sort_values(ascending=False)
            words = listed((f"{printable(name)} {share:.0%}" for name, share in kept.items()), 40)
            print(f"\nKept in {halves} half-samples: {words or 'none'}")
        if options["formula"]:
            print(f"\n{model.formula()}")
    if options["report"]:
        model.report(options["report"])


def fit(options: Options) -> None:
    x, y, classify = _problem(options)
    model, out = estimator_for(classify, **_parameters(options)), options["out"]
    with _interruptible() as flag, progress_bar(sys.stderr.isatty()) as listener:
        model._fit(x, y, None, Watch(flag=str(flag), listener=listener))
        interrupted = flag.exists()
    model._lagging = options.get("lagging")
    if interrupted:
        free = (Path(f"interrupted{f'-{number}' * (number > 1)}.nrd") for number in count(1))
        out, options["half_samples"] = out or next(path for path in free if not path.exists()), 0
    if out:
        model.save(out)
        note(
            f"Interrupted. The best network so far is saved in {out}."
            if interrupted
            else f"Saved the model in {out}."
        )
    _present(model, options)


def show(options: Options) -> None:
    _present(load(options["model"]), options)


def predict(options: Options) -> None:
    model = load(options["model"])
    frame, times = _table(options, model._fitted.schema.missing), None
    if (lagging := model._lagging) and not set(model._fitted.schema.names) <= set(frame):
        series = Series.of(frame, lagging["columns"][0], lagging["columns"], lagging["time"])
        inputs = series.inputs(lagging["lags"]).loc[series.times.index].dropna()
        note(
            f"One step ahead, for the {len(inputs):,} of {len(frame):,} rows whose lags are known."
        )
        frame, times = inputs, series.times[inputs.index]
    table = (
        model.predict_table(frame, options["coverage"])
        if isinstance(model, NRDRegressor)
        else model.predict_table(frame)
    )
    if far := int((table["far"] != "").sum()):
        note(
            f"{far:,} of {len(table):,} rows are unlike the training rows. "
            "The column 'far' names the inputs."
        )
    write_csv(table if times is None else pd.concat([times, table], axis=1), options["out"])


def check(options: Options) -> None:
    x, y, classify = _problem(options)
    result = validation.check(
        x, y, options["folds"], bool(options["lags"]), classify, _parameters(options)
    )
    print_json(result) if options["json"] else print(check_text(result))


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
    x, y, classify = _problem(options)
    chosen: Options = (
        {"priors": [str(prior) for prior in options["priors"]]} if options["priors"] else {}
    )
    table = validation.compare_priors(
        x,
        y,
        folds=options["folds"],
        series=bool(options["lags"]),
        classify=classify,
        **chosen | _parameters(options),
    )
    if options["json"]:
        print_json({"priors": records(table)})
    else:
        print(table.to_string(float_format="{:.5g}".format))
        print(
            "\nRanked by held-out log density. "
            "The bound alone favours the prior with the fewest precisions."
        )
    draw("comparison", table)


def forecast(options: Options) -> None:
    draw, frame = _drawing(options["plot"]), _table(options)
    own = {
        name: options[name] for name in ("lags", "steps", "inputs", "time", "coverage", "backtest")
    }
    result = forecasting.forecast(
        frame, options["target"], progress=sys.stderr.isatty(), **own | _parameters(options)
    )
    if options["json"]:
        tested = None if result.backtest is None else records(result.backtest)
        print_json(
            {
                "forecast": records(result.table),
                "backtest": tested,
                "model": as_data(result.model._fitted),
            }
        )
    elif result.backtest is not None:
        print(
            f"Backtest:\n{result.backtest.to_string(float_format='{:.4g}'.format)}", file=sys.stderr
        )
    if options["out"] or not options["json"]:
        write_csv(result.table.reset_index(allow_duplicates=True), options["out"])
    draw("fan", result)
