"""Each flag, defined once."""

import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from nrd_pyro.cli.messages import fail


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


class SearchName(StrEnum):
    grow = "grow"
    paper = "paper"
    none = "none"


class PosteriorName(StrEnum):
    diagonal = "diagonal"
    node = "node"
    joint = "joint"


class LikelihoodName(StrEnum):
    auto = "auto"
    gaussian = "gaussian"
    student = "student"
    varying = "varying"
    student_varying = "student-varying"
    counts = "counts"
    proportion = "proportion"
    positive = "positive"
    survival = "survival"
    classes = "classes"
    ordinal = "ordinal"


class WeightKindName(StrEnum):
    repeats = "repeats"
    survey = "survey"


class LanguageName(StrEnum):
    python = "python"
    latex = "latex"
    c = "c"
    spreadsheet = "spreadsheet"


class CausesName(StrEnum):
    belief = "belief"
    boltzmann = "boltzmann"


def _existing(path: Path) -> Path:
    return path if path.exists() else fail(f"There is no file {path}")


def _readable(path: Path) -> Path:
    return fail(f"{path} is a folder, not a file") if path.is_dir() else _existing(path)


def writable(path: Path | None) -> Path | None:
    """Tried first, so that a long fit is not lost to a mistyped or locked folder."""
    if path and (path.is_dir() or not path.parent.is_dir()):
        fail(
            f"Cannot write {path}: "
            + ("it is a folder" if path.is_dir() else "its folder does not exist")
        )
    try:
        if path and path.is_file():
            path.open("ab").close()
        if path and (path.is_file() or not path.exists()):
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        fail(f"Cannot write {path}: {error.strerror}")
    return path


def _share(option: typer.CallbackParam, value: float | None) -> float | None:
    if value is not None and not 0 < value < 1:
        fail(f"--{option.name} must lie between 0 and 1, not {value}", 2)
    return value


Table = Annotated[
    Path,
    Argument(help="A CSV, TSV, xlsx, JSON, Parquet, Stata, SPSS or SAS file.", callback=_existing),
]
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
Force = Annotated[bool, Option("--force", help="Let an output replace a file of another kind.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
CsvOut = Annotated[
    Path | None, Option(help="Write the CSV here, not to standard output.", callback=writable)
]
Report = Annotated[Path | None, Option(help="Write a self-contained HTML page.", callback=writable)]
Language = Annotated[
    LanguageName | None,
    Option(case_sensitive=False, help="The formula's language. Implies --formula."),
]
ModelOut = Annotated[Path | None, Option(help="Save the model here.", callback=writable)]
HeaderRow = Annotated[int | None, Option(min=0, help="The header's line, from 1, or 0 for none.")]
Sheet = Annotated[str | None, Option(help="A workbook's sheet, by name or by number from 1.")]
Encoding = Annotated[str | None, Option(help="The text's encoding, such as shift_jis.")]
Separator = Annotated[str | None, Option(help="The character between cells, or tab.")]
Decimal = Annotated[str | None, Option(help="The decimal mark: . or ,")]
DateFormat = Annotated[
    str | None,
    Option(help="The form of dates, such as %d/%m/%Y; or %M:%S for minutes and seconds."),
]
Likelihood = Annotated[
    LikelihoodName | None, Option(help="The kind of target. By default the rows decide.")
]
Order = Annotated[
    list[str] | None, Option(help="A class of an ordinal target. Repeat it, lowest first.")
]
Exposure = Annotated[str | None, Option(help="The column that counts are per.")]
Trials = Annotated[str | None, Option(help="The column that successes are out of.")]
Censored = Annotated[
    str | None, Option(help="A column that is true where the event had not yet come.")
]
Groups = Annotated[list[str] | None, Option(help="A column of subjects or sites.")]
Keep = Annotated[list[str] | None, Option(help="An input that stays, unshrunk. Repeatable.")]
Rising = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="An input that may only raise the prediction. Repeatable."),
]
Falling = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="An input that may only lower the prediction. Repeatable."),
]
Weights = Annotated[str | None, Option(help="A column of weights for the rows.")]
WeightKind = Annotated[WeightKindName | None, Option(help="What the weights are.")]
Formula = Annotated[bool, Option("--formula", help="Print the small network as a formula too.")]


Chains = Annotated[int | None, Option(min=1, help="The number of chains. The effort sets it.")]
Draws = Annotated[int | None, Option(min=4, help="The draws kept, over all chains.")]
Width = Annotated[int | None, Option(min=1, help="Nodes in the wide network's first layer.")]


Details = Annotated[bool, Option("--details", help="Add the networks, the noise and the evidence.")]

Within = Annotated[
    float | None,
    Option(
        min=0, help="Use the smallest network with at most this share more error, such as 0.02."
    ),
]
MaxWeights = Annotated[int | None, Option(min=1, help="Use a small network of at most N weights.")]
MaxInputs = Annotated[int | None, Option(min=0, help="Use a small network of at most N inputs.")]
Plain = Annotated[bool, Option("--plain", help="Print the formula without its guards.")]

Fdr = Annotated[
    float | None,
    Option(help="List the inputs that matter, at this rate of false ones.", callback=_share),
]
