"""Lines on standard error. This imports nothing heavy, so that a mistyped flag fails at once."""

import sys
from typing import NoReturn

from nrd_pyro.tables.errors import printable


def note(message: str) -> None:
    print(f"note: {printable(message)}", file=sys.stderr)


def fail(message: str, code: int = 1) -> NoReturn:
    print(f"error: {printable(' '.join(message.split()))}", file=sys.stderr)
    raise SystemExit(code)
