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
from nrd_pyro.progress import progress_bar
from nrd_pyro.search.watch import Watch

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


def fit_and_save(
    fit: Callable[[Watch], Any], out: Path | None, present: Callable[[bool], None]
) -> None:
    """`fit` returns the model. If interrupted, it is saved even with no `out`.

    `present` prints the result, whether or not saving worked, and is told of an interruption.
    """
    failure = None
    with _interruptible() as flag:
        with progress_bar(None) as listener:
            model = fit(Watch(flag=str(flag), listener=listener))
        interrupted = flag.exists()
        if interrupted and not out:
            free = (Path(f"interrupted{f'-{n}' if n > 1 else ''}.nrd") for n in count(1))
            out = next(path for path in free if not path.exists())
        if out:
            try:
                model.save(out)
            except OSError as error:
                failure = error
            else:
                words = (
                    "Interrupted. The best network so far is saved"
                    if interrupted
                    else "Saved the model"
                )
                note(f"{words} in {out}.")
    present(interrupted)
    if failure:
        raise failure
