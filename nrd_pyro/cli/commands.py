"""The commands."""

import gc
import io
import signal
import sys
import threading
import warnings
from enum import StrEnum
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer
from typer import Argument, Option

from nrd_pyro import __version__
from nrd_pyro.cli import flags
from nrd_pyro.cli.destinations import check_destinations
from nrd_pyro.cli.help import GroupedCommand
from nrd_pyro.cli.messages import fail, note, signs_of_life

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


_command = partial(app.command, cls=GroupedCommand)


def _imported(name: str) -> ModuleType:
    """Import without searching torch's many objects for garbage, then or at exit."""
    if name not in sys.modules:
        gc.disable()
        import_module(name)
        gc.freeze()
        gc.enable()
    return sys.modules[name]


def _run(command: str, given: dict[str, Any]) -> None:
    options: dict[str, Any] = {
        name: value.value if isinstance(value, StrEnum) else value for name, value in given.items()
    }
    check_destinations(command, options)
    if not options.get("lags") and (options.get("inputs") or options.get("time")):
        fail("--input and --time need --lags", 2)
    module = {
        "inspect": "reading",
        "causes": "causes",
        "suggest": "experiments",
        "export": "experiments",
    }.get(command, "work")
    with signs_of_life():
        getattr(_imported(f"nrd_pyro.cli.{module}"), command)(options)
    # A stray word in a cell that was needed has ended the command by now, with its own message.
    for stray in options.get("strays", ()):
        note(stray)


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, Option("--version", help="Print the version.")] = False) -> None:
    """Find the smallest neural network that a table supports."""
    if version:
        print(__version__)
        raise typer.Exit


@_command()
def fit(
    table: flags.Table,
    targets: flags.Targets,
    lags: flags.Lags = None,
    inputs: flags.Inputs = None,
    time: flags.Time = None,
    prior: flags.OnePrior = flags.PriorName.nrd,
    effort: flags.Effort = flags.EffortName.normal,
    chains: flags.Chains = None,
    draws: flags.Draws = None,
    width: flags.Width = None,
    search: flags.Search = flags.SearchName.grow,
    posterior: flags.Posterior = None,
    hidden: flags.Hidden = 8,
    restarts: flags.Restarts = None,
    prune_weights: Annotated[
        bool, Option("--prune-weights", help="Remove single weights too.")
    ] = False,
    classify: flags.Classify = None,
    likelihood: flags.Likelihood = None,
    order: flags.Order = None,
    exposure: flags.Exposure = None,
    trials: flags.Trials = None,
    censored: flags.Censored = None,
    groups: flags.Groups = None,
    keep: flags.Keep = None,
    rising: flags.Rising = None,
    falling: flags.Falling = None,
    weights: flags.Weights = None,
    weight_kind: flags.WeightKind = None,
    drop: flags.Drop = None,
    categorical: flags.Categorical = None,
    missing: flags.Missing = None,
    header_row: flags.HeaderRow = None,
    sheet: flags.Sheet = None,
    encoding: flags.Encoding = None,
    separator: flags.Separator = None,
    decimal: flags.Decimal = None,
    date_format: flags.DateFormat = None,
    warp: flags.Warp = None,
    extrapolate: flags.Extrapolate = False,
    fdr: flags.Fdr = None,
    validate: Annotated[
        bool, Option(help="Cross-validate a short table where leave-one-out cannot be trusted.")
    ] = True,
    max_time: flags.MaxTime = None,
    jobs: flags.Jobs = None,
    device: Annotated[str, Option(help="A torch device, such as cuda.")] = "cpu",
    seed: flags.Seed = 0,
    out: flags.ModelOut = None,
    force: flags.Force = False,
    rows: Annotated[
        bool, Option("--rows", help="Keep the training rows and their labels in the model file.")
    ] = False,
    report: flags.Report = None,
    formula: flags.Formula = False,
    language: flags.Language = None,
    plain: flags.Plain = False,
    details: flags.Details = False,
    json: flags.Json = False,
) -> None:
    """Fit a table, and say which inputs matter. Ctrl-C or SIGTERM saves the best network so far."""
    _run("fit", locals())


@_command()
def show(
    model: flags.ModelFile,
    fdr: flags.Fdr = None,
    within: flags.Within = None,
    max_weights: flags.MaxWeights = None,
    max_inputs: flags.MaxInputs = None,
    report: flags.Report = None,
    force: flags.Force = False,
    formula: flags.Formula = False,
    language: flags.Language = None,
    plain: flags.Plain = False,
    details: flags.Details = False,
    json: flags.Json = False,
) -> None:
    """Print a saved model's summary."""
    _run("show", locals())


@_command()
def effects(
    model: flags.ModelFile,
    contrast: Annotated[
        tuple[str, str, str] | None,
        Option(metavar="INPUT BEFORE AFTER", help="The change between two values of an input."),
    ] = None,
    within: Annotated[
        str | None, Option(help="With --contrast, split it by this input's levels.")
    ] = None,
    steps: Annotated[
        list[str] | None,
        Option("--step", metavar="INPUT=STEP", help="The unit of a number's effect. Repeatable."),
    ] = None,
    horizon: Annotated[
        float | None, Option(help="For times, restrict the mean to this one.")
    ] = None,
    corrected: Annotated[
        bool,
        Option("--corrected/--uncorrected", help="Correct by the residuals, or trust the model."),
    ] = True,
    coverage: flags.Coverage = 0.95,
    json: flags.Json = False,
) -> None:
    """Print each input's signed effect with its interval, and any pairs that act together."""
    _run("effects", locals())


@_command()
def inspect(
    table: flags.Table,
    categorical: flags.Categorical = None,
    missing: flags.Missing = None,
    header_row: flags.HeaderRow = None,
    sheet: flags.Sheet = None,
    encoding: flags.Encoding = None,
    separator: flags.Separator = None,
    decimal: flags.Decimal = None,
    date_format: flags.DateFormat = None,
    json: flags.Json = False,
) -> None:
    """Show how every column of a table is read."""
    _run("inspect", locals())


@_command()
def causes(
    table: flags.Table,
    kind: Annotated[
        flags.CausesName, Option("--model", help="The kind of network.")
    ] = flags.CausesName.belief,
    links: Annotated[bool, Option("--links", help="Allow direct links between items.")] = False,
    hidden: Annotated[int, Option(min=0, max=12, help="The most causes allowed.")] = 12,
    prior: flags.OnePrior = flags.PriorName.nrd,
    drop: flags.Drop = None,
    missing: flags.Missing = None,
    header_row: flags.HeaderRow = None,
    sheet: flags.Sheet = None,
    encoding: flags.Encoding = None,
    separator: flags.Separator = None,
    max_time: flags.MaxTime = None,
    seed: flags.Seed = 0,
    out: flags.ModelOut = None,
    force: flags.Force = False,
    report: flags.Report = None,
    json: flags.Json = False,
) -> None:
    """Find the hidden causes behind a table of yes-or-no items."""
    _run("causes", locals())


@_command()
def predict(
    model: flags.ModelFile,
    table: flags.Table,
    out: flags.CsvOut = None,
    force: flags.Force = False,
    coverage: flags.Coverage = 0.9,
    quantiles: Annotated[
        list[float] | None, Option("--quantile", help="Add this quantile, such as 0.5. Repeatable.")
    ] = None,
    at: Annotated[
        list[float] | None, Option(help="Add the chance of surviving past this time. Repeatable.")
    ] = None,
    missing: flags.Missing = None,
    header_row: flags.HeaderRow = None,
    sheet: flags.Sheet = None,
    encoding: flags.Encoding = None,
    separator: flags.Separator = None,
    decimal: flags.Decimal = None,
    date_format: flags.DateFormat = None,
) -> None:
    """Write a saved model's predictions for a table, as CSV."""
    _run("predict", locals())


@_command()
def explain(
    model: flags.ModelFile,
    table: flags.Table,
    target: Annotated[
        str | None, Option(help="The class, or the target, to explain where there are several.")
    ] = None,
    out: flags.CsvOut = None,
    force: flags.Force = False,
    coverage: flags.Coverage = 0.95,
    missing: flags.Missing = None,
    header_row: flags.HeaderRow = None,
    sheet: flags.Sheet = None,
    encoding: flags.Encoding = None,
    separator: flags.Separator = None,
    decimal: flags.Decimal = None,
    date_format: flags.DateFormat = None,
) -> None:
    """Write each input's contribution to each row's prediction, with its bounds, as CSV."""
    _run("explain", locals())


@_command()
def check(
    table: flags.Table,
    new: Annotated[
        Path | None, Argument(help="With a model file first, the table to test it on.")
    ] = None,
    targets: Annotated[
        list[str] | None, Option("--target", help="The column to predict. Repeat it for several.")
    ] = None,
    lags: flags.Lags = None,
    inputs: flags.Inputs = None,
    time: flags.Time = None,
    prior: flags.OnePrior = flags.PriorName.nrd,
    effort: flags.Effort = flags.EffortName.normal,
    restarts: flags.Restarts = None,
    classify: flags.Classify = None,
    likelihood: flags.Likelihood = None,
    order: flags.Order = None,
    exposure: flags.Exposure = None,
    trials: flags.Trials = None,
    censored: flags.Censored = None,
    groups: flags.Groups = None,
    keep: flags.Keep = None,
    rising: flags.Rising = None,
    falling: flags.Falling = None,
    weights: flags.Weights = None,
    weight_kind: flags.WeightKind = None,
    drop: flags.Drop = None,
    categorical: flags.Categorical = None,
    missing: flags.Missing = None,
    header_row: flags.HeaderRow = None,
    sheet: flags.Sheet = None,
    encoding: flags.Encoding = None,
    separator: flags.Separator = None,
    decimal: flags.Decimal = None,
    date_format: flags.DateFormat = None,
    warp: flags.Warp = None,
    folds: flags.Folds = 5,
    jobs: flags.Jobs = None,
    seed: flags.Seed = 0,
    json: flags.Json = False,
) -> None:
    """Cross-validate beside a linear model, or test a saved model: nrd check MODEL TABLE."""
    _run("check", locals())


@_command()
def compare(
    table: flags.Table,
    targets: flags.Targets,
    priors: Annotated[
        list[flags.PriorName] | None,
        Option("--prior", case_sensitive=False, help="A prior to compare. Repeatable."),
    ] = None,
    lags: flags.Lags = None,
    inputs: flags.Inputs = None,
    time: flags.Time = None,
    effort: flags.Effort = flags.EffortName.normal,
    search: flags.Search = flags.SearchName.grow,
    hidden: flags.Hidden = 8,
    restarts: flags.Restarts = 1,
    classify: flags.Classify = None,
    likelihood: flags.Likelihood = None,
    order: flags.Order = None,
    exposure: flags.Exposure = None,
    trials: flags.Trials = None,
    censored: flags.Censored = None,
    groups: flags.Groups = None,
    keep: flags.Keep = None,
    rising: flags.Rising = None,
    falling: flags.Falling = None,
    weights: flags.Weights = None,
    weight_kind: flags.WeightKind = None,
    drop: flags.Drop = None,
    categorical: flags.Categorical = None,
    missing: flags.Missing = None,
    header_row: flags.HeaderRow = None,
    sheet: flags.Sheet = None,
    encoding: flags.Encoding = None,
    separator: flags.Separator = None,
    decimal: flags.Decimal = None,
    date_format: flags.DateFormat = None,
    folds: flags.Folds = 5,
    jobs: flags.Jobs = None,
    seed: flags.Seed = 0,
    plot: Annotated[
        Path | None,
        Option(help="Draw the comparison: .png, .svg or .pdf.", callback=flags.writable),
    ] = None,
    force: flags.Force = False,
    json: flags.Json = False,
) -> None:
    """Rank priors by held-out log density."""
    _run("compare", locals())


@_command()
def forecast(
    table: flags.Table,
    target: Annotated[str, Option(help="The series to forecast.")],
    lags: Annotated[int, Option(min=1, help="How many past values are inputs.")],
    steps: Annotated[int, Option(min=1, help="How many steps to forecast.")],
    inputs: flags.Inputs = None,
    time: flags.Time = None,
    backtest: Annotated[
        int, Option(min=0, help="Test a second fit on the last N rows, unseen.")
    ] = 0,
    coverage: flags.Coverage = 0.9,
    prior: flags.OnePrior = flags.PriorName.nrd,
    likelihood: flags.Likelihood = None,
    effort: flags.Effort = flags.EffortName.normal,
    missing: flags.Missing = None,
    header_row: flags.HeaderRow = None,
    sheet: flags.Sheet = None,
    encoding: flags.Encoding = None,
    separator: flags.Separator = None,
    decimal: flags.Decimal = None,
    date_format: flags.DateFormat = None,
    warp: flags.Warp = None,
    extrapolate: flags.Extrapolate = False,
    max_time: flags.MaxTime = None,
    jobs: flags.Jobs = None,
    seed: flags.Seed = 0,
    out: flags.CsvOut = None,
    force: flags.Force = False,
    plot: Annotated[
        Path | None, Option(help="Draw a fan chart: .png, .svg or .pdf.", callback=flags.writable)
    ] = None,
    json: flags.Json = False,
) -> None:
    """Forecast a series by sampling whole paths, and write CSV."""
    _run("forecast", locals())


@_command()
def suggest(
    table: flags.Table,
    target: Annotated[str, Option(help="The result of each run. It is empty for a run under way.")],
    count: Annotated[
        int, Option("-n", "--runs", min=1, max=50, help="How many runs to suggest.")
    ] = 1,
    minimise: Annotated[
        bool, Option("--minimise/--maximise", "--minimize/--maximize", help="The goal.")
    ] = False,
    hit: Annotated[float | None, Option(help="Aim for this value instead.")] = None,
    learn: Annotated[
        bool, Option("--learn", help="Aim to learn the whole function instead.")
    ] = False,
    bounds: Annotated[
        list[str] | None,
        Option(
            "--bound",
            metavar="INPUT=LOW:HIGH",
            help="A range, values between commas, or one value. Repeatable.",
        ),
    ] = None,
    candidates: Annotated[Path | None, Option(help="A table of the only rows allowed.")] = None,
    coverage: flags.Coverage = 0.9,
    effort: flags.Effort = flags.EffortName.normal,
    drop: flags.Drop = None,
    categorical: flags.Categorical = None,
    missing: flags.Missing = None,
    header_row: flags.HeaderRow = None,
    sheet: flags.Sheet = None,
    encoding: flags.Encoding = None,
    separator: flags.Separator = None,
    decimal: flags.Decimal = None,
    date_format: flags.DateFormat = None,
    jobs: flags.Jobs = None,
    seed: flags.Seed = 0,
    out: flags.CsvOut = None,
    force: flags.Force = False,
) -> None:
    """Fit the runs so far, and write the next ones as CSV."""
    _run("suggest", locals())


@_command()
def export(
    model: flags.ModelFile,
    path: Annotated[
        Path | None,
        Argument(
            help="The ONNX file. By default it has the model's name.", callback=flags.writable
        ),
    ] = None,
    out: Annotated[
        Path | None, Option(help="The ONNX file, as an option.", callback=flags.writable)
    ] = None,
    within: flags.Within = None,
    max_weights: flags.MaxWeights = None,
    max_inputs: flags.MaxInputs = None,
    force: flags.Force = False,
) -> None:
    """Write a saved model's network as ONNX."""
    out = out or path or model.with_suffix(".onnx")
    _run("export", locals())


def main() -> None:
    if threading.current_thread() is threading.main_thread():
        # An orderly exit also ends any workers.
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(
                encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
            )
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *rest, **named: note(str(message))
        try:
            app(prog_name="nrd")
        except MemoryError:
            fail("There is not enough memory for this table")
        except OSError as error:
            fail(f"{error.filename or 'A file'}: {error.strerror}")
        except (ValueError, TypeError, FloatingPointError) as error:
            fail(str(error))
