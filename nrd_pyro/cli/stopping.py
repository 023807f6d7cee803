"""A fit that Ctrl-C or SIGTERM ends in good order, with its work saved."""

import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from nrd_pyro.cli.messages import note
from nrd_pyro.cli.reading import Options
from nrd_pyro.progress import progress_bar
from nrd_pyro.search.watch import Watch
from nrd_pyro.storage.model_file import holds_a_finished_fit

_INTERRUPTED = 130
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def _interruptible() -> Iterator[Path]:
    """The first signal raises a flag that the fit watches. A second one ends the command."""
    with tempfile.TemporaryDirectory() as folder:
        flag = Path(folder) / "stop"
        if threading.current_thread() is not threading.main_thread():
            yield flag
            return
        before = {number: signal.getsignal(number) for number in _SIGNALS}

        def stop(number: int, frame: object) -> None:
            flag.touch()
            signal.signal(number, before[signal.Signals(number)])

        for number in _SIGNALS:
            signal.signal(number, stop)
        try:
            yield flag
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _spare_path(options: Options) -> Path:
    """A free name for a stopped fit: beside `--out`, or else here, but in no input folder."""
    folder = options["out"].parent if options["out"] else Path()
    if folder.resolve().is_relative_to(table := options["table"].resolve()):
        folder = table.parent
    names = (f"interrupted{f'-{number}' if number > 1 else ''}.nrd" for number in count(1))
    return next(folder / name for name in names if not (folder / name).exists())


def fit_and_save(
    fit: Callable[[Watch], Any], options: Options, present: Callable[[Options], None]
) -> None:
    """`fit` returns the model. If interrupted, it is saved even with no `--out`.

    `present` prints the result, whether or not saving worked.
    """
    failure = None
    out = options["out"]
    with _interruptible() as flag:
        with progress_bar(None) as listener:
            model = fit(Watch(flag=str(flag), listener=listener))
        stopped = model._fitted.stopped_early
        interrupted = stopped and flag.exists()
        displaced = stopped and out is not None and holds_a_finished_fit(out)
        if displaced:
            note(f"{out} holds a finished model, which stays.")
        if displaced or (interrupted and not out):
            out = _spare_path(options)
        if out:
            try:
                kept = {"rows": True} if options.get("rows") else {}
                model.save(out, force=options["force"], **kept)
            except OSError as error:
                failure = error
            else:
                words = (
                    "Stopped. The best network so far is saved" if stopped else "Saved the model"
                )
                note(f"{words} in {out}.")
    if interrupted or displaced:
        # A report that is there already is of a better fit.
        spares_report = options["report"] and options["report"].exists()
        options = options | {"fdr": None} | ({"report": None} if spares_report else {})
    present(options)
    if failure:
        raise failure
    if interrupted or displaced:
        raise SystemExit(_INTERRUPTED if interrupted else 1)
