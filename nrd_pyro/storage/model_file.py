"""Model files: a NumPy archive of number arrays and one JSON text. Loading runs no code."""

import errno
import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nrd_pyro.causes.fitted import STOPPED
from nrd_pyro.storage import format2, format3, format4, outputs
from nrd_pyro.storage.format1 import migration as format1
from nrd_pyro.storage.outputs import write_atomically

FORMAT = "nrd_pyro model"
VERSION = 5
_MIGRATIONS = (format1.migrated, format2.migrated, format3.migrated, format4.migrated)
_MOST_BYTES = 2**31
_DAMAGE = (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, LookupError, TypeError)
Data = dict[str, Any]


class ModelFileError(ValueError):
    """The file is no model, is damaged, or comes from a newer release."""


@contextmanager
def blaming(path: object) -> Iterator[None]:
    """Whatever goes wrong while its data are taken apart is the file's fault."""
    try:
        yield
    except ModelFileError:
        raise
    except (*_DAMAGE, AttributeError, RuntimeError) as error:
        raise ModelFileError(f"{path} is not a model file, or is damaged ({error})") from error


def write(path: str | os.PathLike[str], kind: str, estimator: Data, fitted: Data) -> None:
    arrays: dict[str, Any] = {}

    def set_apart(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            return str(value)
        arrays[f"array_{len(arrays)}"] = value
        return {"__array__": len(arrays) - 1}

    whole = {"format": FORMAT, "version": VERSION, "kind": kind}
    text = json.dumps(whole | {"estimator": estimator, "fitted": fitted}, default=set_apart)
    buffer = io.BytesIO()
    np.savez_compressed(buffer, model=np.frombuffer(text.encode(), np.uint8), **arrays)
    write_atomically(path, buffer.getvalue())


def read(path: str | os.PathLike[str]) -> Data:
    """The file's data, in today's format."""
    with open(path, "rb") as file, blaming(path):
        if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > _MOST_BYTES:
            raise ValueError("it unpacks to over 2 GB")
        file.seek(0)
        archive = np.load(file, allow_pickle=False)

        def joined(data: Data) -> object:
            is_array = isinstance(data.get("__array__"), int)
            return archive[f"array_{data['__array__']}"] if is_array else data

        whole: Data = json.loads(archive["model"].tobytes(), object_hook=joined)
        if whole["format"] != FORMAT:
            raise ValueError("it has another format")
        if whole["version"] > VERSION:
            raise ModelFileError(
                f"{path} has format version {whole['version']}, "
                f"which is newer than this release's {VERSION}. Upgrade nrd_pyro."
            )
        for migrated in _MIGRATIONS[whole["version"] - 1 :]:
            whole = migrated(whole)
        return whole


def holds_a_finished_fit(path: str | os.PathLike[str]) -> bool:
    """A model file that this release cannot read is taken to."""
    if not os.path.isfile(path) or not os.path.getsize(path):
        return False
    try:
        fitted = read(path)["fitted"]
    except ModelFileError:
        return True
    return not (fitted.get("stopped_early") or STOPPED in fitted["notes"])


def check_destination(path: str | os.PathLike[str], stopped_early: bool, force: bool) -> None:
    """Raise `FileExistsError` if saving a fit there would destroy something better."""
    outputs.check(path, outputs.MODEL, force)
    if stopped_early and not force and holds_a_finished_fit(path):
        reason = "It holds a finished model, and this fit was stopped early"
        raise FileExistsError(errno.EEXIST, reason, str(path))
