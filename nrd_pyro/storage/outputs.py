"""The kinds of file that are written, so that each replaces only an earlier one of its kind.

This imports nothing heavy, so that the command can refuse before it starts any work.
"""

import csv
import errno
import os
import re
import shutil
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_HEAD_BYTES = 2**16


class Kind(NamedTuple):
    name: str
    recognises: Callable[[Path], bool]


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _is_model(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive, archive.open("model.npy") as entry:
            return b'"nrd_pyro model"' in entry.read(512)
    except (zipfile.BadZipFile, KeyError):
        return False


def _is_report(path: Path) -> bool:
    head = _head(path)
    return head.startswith(b"<!doctype html>") and b".facts td:first-child" in head


def _is_export(path: Path) -> bool:
    """Its metadata's keys, as protocol buffers spell them."""
    data = path.read_bytes()
    return all(key in data for key in (b"\n\x07columns\x12", b"\n\x06levels\x12"))


def _is_picture(path: Path) -> bool:
    marks = (b"Creator\x00nrd_pyro", b"/Creator (nrd_pyro)", b"<dc:title>nrd_pyro</dc:title>")
    data = path.read_bytes()
    return any(mark in data for mark in marks)


def header_of(path: Path) -> list[str]:
    """The cells of a CSV file's first line."""
    first = _head(path).decode(errors="replace").splitlines()[:1]
    return next(csv.reader(first), [])


def _headed(pattern: str) -> Callable[[Path], bool]:
    """A table to which someone has added a column is theirs, so the whole header must match."""
    return lambda path: bool(re.fullmatch(pattern, "|".join(header_of(path))))


_MEASURES = r"\|".join(
    f"[^|]*{name}" for name in ("mean", "sd", "lower", "upper", "noise_sd", "function_sd")
)
MODEL = Kind("model file", _is_model)
REPORT = Kind("report", _is_report)
EXPORT = Kind("ONNX export", _is_export)
PICTURE = Kind("picture", _is_picture)
PREDICTIONS = Kind(
    "table of predictions",
    _headed(rf"(([^|]*\|)?({_MEASURES}\|)+|class\|(p_[^|]*\|)+)far(\|(survival|quantile)_[^|]*)*"),
)
EXPLANATIONS = Kind(
    "table of contributions",
    _headed(r"([^|]*\|)?prediction\|base(\|[^|]*_contribution\|[^|]*_lower\|[^|]*_upper)*"),
)
FORECAST = Kind("forecast", _headed(r"[^|]*\|mean\|sd\|lower\|upper"))
_has_runs = _headed(r".*\|(predicted_)?mean\|(predicted_)?lower\|(predicted_)?upper")


def suggestions_for(target: str) -> Kind:
    """Suggested runs, unless their results have since been filled in."""

    def recognises(path: Path) -> bool:
        names = [name.casefold() for name in header_of(path)]
        return _has_runs(path) and target.casefold() not in names

    return Kind("table of suggested runs", recognises)


def check(path: str | os.PathLike[str], kind: Kind, force: bool) -> None:
    """Raise `FileExistsError` if writing there would destroy a file of another kind."""
    target = Path(path)
    if not force and target.is_file() and target.stat().st_size and not kind.recognises(target):
        reason = f"It is not an earlier {kind.name}. To replace it, give force=True or --force"
        raise FileExistsError(errno.EEXIST, reason, str(path))


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    target = Path(path)
    if target.exists() and not target.is_file() and not target.is_dir():
        # A device or a pipe must be written to, not replaced.
        target.write_bytes(data)
        return
    target = target.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True) if draft.parent.is_dir() else None
