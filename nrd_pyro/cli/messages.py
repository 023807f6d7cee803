"""Lines on standard error. This imports nothing heavy, so that a mistyped flag fails at once."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import NoReturn

from nrd_pyro.tables.errors import printable

_QUIET_SECONDS = 10


def note(message: str) -> None:
    print(f"note: {printable(message)}", file=sys.stderr)


def fail(message: str, code: int = 1) -> NoReturn:
    print(f"error: {printable(' '.join(message.split()))}", file=sys.stderr)
    raise SystemExit(code)


@contextmanager
def signs_of_life() -> Iterator[None]:
    """Where there is no terminal for a progress bar, say now and then that the work goes on."""
    done = threading.Event()

    def tell() -> None:
        seconds = 0
        for number in count(1):
            if done.wait(number * _QUIET_SECONDS):
                return
            seconds += number * _QUIET_SECONDS
            note(f"Still working, after {seconds} seconds.")

    if not sys.stderr.isatty():
        threading.Thread(target=tell, daemon=True).start()
    try:
        yield
    finally:
        done.set()
