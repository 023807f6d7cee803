"""Numba's settings for every kernel, and a word to the user while one compiles."""

import sys
from collections.abc import Callable
from typing import Any

import numba
from numba import extending
from numba.core import event

# Its functions take a typing context first, which their callers do not pass.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy"}


class _Announcer(event.Listener):
    """Numba raises this event for a real compilation, and not for a load from its cache."""

    said = False

    def on_start(self, event: Any) -> None:
        if not self.said and event.data["dispatcher"].py_func.__module__.startswith("nrd_pyro"):
            self.said = True
            print("note: Compiling nrd_pyro's kernels. They are kept for later.", file=sys.stderr)

    def on_end(self, event: Any) -> None:
        """One note covers all the kernels."""


event.register("numba:compile", _Announcer())


def _cached(decorator: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    # Numba caches beside the source, or else in the user's cache folder, and raises if it has
    # neither.
    try:
        return decorator(cache=True, **options, **_OPTIONS)(function)
    except RuntimeError:
        return decorator(**options, **_OPTIONS)(function)


def compiled(function: Callable[..., Any]) -> Any:
    """Compiled at the first call, and free of the interpreter's lock."""
    return _cached(numba.njit, function, nogil=True, no_cfunc_wrapper=True)


def inlined(function: Callable[..., Any]) -> Any:
    """Compiled as a part of each kernel that calls it."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def compiled_callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compiled now, for other kernels to call through its `address`."""
    return _cached(lambda **options: numba.cfunc(signature, **options), function)
