"""Refuse, before any work, an output that would destroy an input or a file of another kind."""

from pathlib import Path
from typing import Any

from nrd_pyro.cli.messages import fail
from nrd_pyro.storage import outputs

_INPUTS = ("table", "new", "model", "candidates")
_OUT = {
    "fit": outputs.MODEL,
    "causes": outputs.MODEL,
    "predict": outputs.PREDICTIONS,
    "explain": outputs.EXPLANATIONS,
    "forecast": outputs.FORECAST,
    "export": outputs.EXPORT,
}


def _written(command: str, options: dict[str, Any]) -> list[tuple[Path, outputs.Kind]]:
    kinds = {"report": outputs.REPORT, "plot": outputs.PICTURE}
    if options.get("out"):
        kinds["out"] = _OUT.get(command) or outputs.suggestions_for(options["target"])
    return [(options[name], kind) for name, kind in kinds.items() if options.get(name)]


def check_destinations(command: str, options: dict[str, Any]) -> None:
    read = [options[name].resolve() for name in _INPUTS if options.get(name)]
    written = _written(command, options)
    places = [path.resolve() for path, _ in written]
    for (path, kind), place in zip(written, places, strict=True):
        if place in read or places.count(place) > 1:
            fail(f"{path} is named twice, and would be overwritten")
        if any(place.is_relative_to(folder) for folder in read):
            fail(f"{path} lies inside a folder that is read as the table")
        outputs.check(path, kind, options["force"])
