"""The commands and their flags."""

import io
import sys
import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from nrd_pyro import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


# These repeat the library's names, which cannot be imported without torch. A test ties them.
class PriorName(StrEnum):
    nrd = "nrd"
    ard = "ard"
    grouped = "grouped"
    single = "single"
    per_weight = "per-weight"
    horseshoe = "horseshoe"


class EffortName(StrEnum):
    quick = "quick"
    normal = "normal"
    thorough = "thorough"


class NoiseName(StrEnum):
    auto = "auto"
    gaussian = "gaussian"
    student = "student"
    varying = "varying"
    student_varying = "student-varying"


class SearchName(StrEnum):
    grow = "grow"
    paper = "paper"
    none = "none"


class PosteriorName(StrEnum):
    diagonal = "diagonal"
    node = "node"
    joint = "joint"


def _fail(message: str, code: int = 1) -> Any:
    print(f"error: {' '.join(message.split())}", file=sys.stderr)
    raise SystemExit(code)


def _readable(path: Path) -> Path:
    if not path.exists() or path.is_dir():
        _fail(f"{path} is a folder, not a file" if path.is_dir() else f"There is no file {path}")
    return path


def _writable(path: Path | None) -> Path | None:
    """Checked first, so that a long fit is not lost to a mistyped folder."""
    if path and (path.is_dir() or not path.parent.is_dir()):
        _fail(
            f"Cannot write {path}: "
            + ("it is a folder" if path.is_dir() else "its folder does not exist")
        )
    return path


def _share(value: float) -> float:
    return value if 0 < value < 1 else _fail(f"--coverage must lie between 0 and 1, not {value}", 2)


Table = Annotated[Path, Argument(help="A CSV, TSV, xlsx or Parquet file.", callback=_readable)]
ModelFile = Annotated[Path, Argument(help="A file from `nrd fit --out`.", callback=_readable)]
Targets = Annotated[
    list[str], Option("--target", help="The column to predict. Repeat it for several.")
]
Lags = Annotated[
    int | None,
    Option(min=1, help="Treat the target as a series: its last N values are the inputs."),
]
Inputs = Annotated[
    list[str] | None, Option("--input", help="With --lags, a further column to lag. Repeatable.")
]
Time = Annotated[
    str | None, Option(help="With --lags, the time column, if it is not found by itself.")
]
OnePrior = Annotated[PriorName, Option(case_sensitive=False, help="The prior over weights.")]
Noise = Annotated[NoiseName | None, Option(help="The noise model. The default search chooses it.")]
Effort = Annotated[EffortName, Option(help="How long to search and to sample.")]
Search = Annotated[
    SearchName, Option(help="Prune and regrow, follow the paper, or keep the start.")
]
Posterior = Annotated[PosteriorName | None, Option(help="Which weights may be correlated.")]
Hidden = Annotated[int, Option(min=0, max=200, help="Hidden nodes at the start.")]
Restarts = Annotated[int | None, Option(min=1, help="The number of searches.")]
Classify = Annotated[
    bool | None, Option("--classify/--regress", help="Override how the target is read.")
]
Drop = Annotated[list[str] | None, Option(help="A column to leave out. Repeatable.")]
Categorical = Annotated[
    list[str] | None, Option(help="A column to read as categories. Repeatable.")
]
Missing = Annotated[
    list[str] | None, Option(help="A code for a missing value, such as -9999. Repeatable.")
]
Warp = Annotated[
    bool | None, Option("--warp/--no-warp", help="Allow a log scale for skewed columns.")
]
Extrapolate = Annotated[
    bool, Option("--extrapolate", help="Follow the network past the training range.")
]
MaxTime = Annotated[
    float | None, Option(help="Seconds after which the best network so far is returned.")
]
Jobs = Annotated[int | None, Option(help="Workers. By default, every core where that pays.")]
Seed = Annotated[int, Option(min=0, help="The random seed.")]
Folds = Annotated[int, Option(min=2, help="Cross-validation folds.")]
Coverage = Annotated[float, Option(help="The interval's coverage.", callback=_share)]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
CsvOut = Annotated[
    Path | None, Option(help="Write the CSV here, not to standard output.", callback=_writable)
]
Report = Annotated[
    Path | None, Option(help="Write a self-contained HTML page.", callback=_writable)
]
Formula = Annotated[bool, Option("--formula", help="Print the best network as a formula too.")]


def _run(command: str, given: dict[str, Any]) -> None:
    options: dict[str, Any] = {
        name: value.value if isinstance(value, StrEnum) else value for name, value in given.items()
    }
    files = [
        options[name] for name in ("table", "model", "out", "report", "plot") if options.get(name)
    ]
    if len({path.resolve() for path in files}) < len(files):
        _fail("One file is named twice, and would be overwritten")
    if not options.get("lags") and (options.get("inputs") or options.get("time")):
        _fail("--input and --time need --lags", 2)
    from nrd_pyro.cli import work

    work.run(command, options)


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, Option("--version", help="Print the version.")] = False) -> None:
    """Find the smallest neural network that a table supports."""
    if version:
        print(__version__)
        raise typer.Exit


@app.command()
def fit(
    table: Table,
    targets: Targets,
    lags: Lags = None,
    inputs: Inputs = None,
    time: Time = None,
    prior: OnePrior = PriorName.nrd,
    noise: Noise = None,
    effort: Effort = EffortName.normal,
    search: Search = SearchName.grow,
    posterior: Posterior = None,
    hidden: Hidden = 8,
    restarts: Restarts = None,
    prune_weights: Annotated[
        bool, Option("--prune-weights", help="Remove single weights too.")
    ] = False,
    classify: Classify = None,
    drop: Drop = None,
    categorical: Categorical = None,
    missing: Missing = None,
    warp: Warp = None,
    extrapolate: Extrapolate = False,
    half_samples: Annotated[
        int, Option(min=0, help="Rerun the search on N halves of the rows.")
    ] = 0,
    max_time: MaxTime = None,
    jobs: Jobs = None,
    device: Annotated[str, Option(help="A torch device, such as cuda.")] = "cpu",
    seed: Seed = 0,
    out: Annotated[Path | None, Option(help="Save the model here.", callback=_writable)] = None,
    report: Report = None,
    formula: Formula = False,
    json: Json = False,
) -> None:
    """Fit a table, and say which inputs matter. Ctrl-C saves the best network so far."""
    _run("fit", locals())


@app.command()
def show(
    model: ModelFile, report: Report = None, formula: Formula = False, json: Json = False
) -> None:
    """Print a saved model's summary."""
    _run("show", locals())


@app.command()
def predict(
    model: ModelFile,
    table: Table,
    out: CsvOut = None,
    coverage: Coverage = 0.9,
    missing: Missing = None,
) -> None:
    """Write a saved model's predictions for a table, as CSV."""
    _run("predict", locals())


@app.command()
def check(
    table: Table,
    targets: Targets,
    lags: Lags = None,
    inputs: Inputs = None,
    time: Time = None,
    prior: OnePrior = PriorName.nrd,
    noise: Noise = None,
    effort: Effort = EffortName.normal,
    restarts: Restarts = None,
    classify: Classify = None,
    drop: Drop = None,
    categorical: Categorical = None,
    missing: Missing = None,
    warp: Warp = None,
    folds: Folds = 5,
    jobs: Jobs = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Cross-validate beside a linear model, and test the intervals."""
    _run("check", locals())


@app.command()
def compare(
    table: Table,
    targets: Targets,
    priors: Annotated[
        list[PriorName] | None,
        Option("--prior", case_sensitive=False, help="A prior to compare. Repeatable."),
    ] = None,
    lags: Lags = None,
    inputs: Inputs = None,
    time: Time = None,
    noise: Noise = None,
    effort: Effort = EffortName.normal,
    search: Search = SearchName.grow,
    hidden: Hidden = 8,
    restarts: Restarts = 1,
    classify: Classify = None,
    drop: Drop = None,
    categorical: Categorical = None,
    missing: Missing = None,
    folds: Folds = 5,
    jobs: Jobs = None,
    seed: Seed = 0,
    plot: Annotated[
        Path | None, Option(help="Draw the comparison: .png, .svg or .pdf.", callback=_writable)
    ] = None,
    json: Json = False,
) -> None:
    """Rank priors by held-out log density."""
    _run("compare", locals())


@app.command()
def forecast(
    table: Table,
    target: Annotated[str, Option(help="The series to forecast.")],
    lags: Annotated[int, Option(min=1, help="How many past values are inputs.")],
    steps: Annotated[int, Option(min=1, help="How many steps to forecast.")],
    inputs: Inputs = None,
    time: Time = None,
    backtest: Annotated[
        int, Option(min=0, help="Test a second fit on the last N rows, unseen.")
    ] = 0,
    coverage: Coverage = 0.9,
    prior: OnePrior = PriorName.nrd,
    noise: Noise = None,
    effort: Effort = EffortName.normal,
    missing: Missing = None,
    warp: Warp = None,
    extrapolate: Extrapolate = False,
    max_time: MaxTime = None,
    jobs: Jobs = None,
    seed: Seed = 0,
    out: CsvOut = None,
    plot: Annotated[
        Path | None, Option(help="Draw a fan chart: .png, .svg or .pdf.", callback=_writable)
    ] = None,
    json: Json = False,
) -> None:
    """Forecast a series by sampling whole paths, and write CSV."""
    _run("forecast", locals())


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(
                encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
            )
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *rest, **named: print(
            f"note: {message}", file=sys.stderr
        )
        try:
            app(prog_name="nrd")
        except MemoryError:
            _fail("There is not enough memory for this table")
        except OSError as error:
            _fail(f"{error.filename or 'A file'}: {error.strerror}")
        except (ValueError, TypeError, FloatingPointError) as error:
            _fail(str(error))
