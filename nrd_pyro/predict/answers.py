"""Answers that are worked out once, and answers that a model file keeps in its snapshot."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from nrd_pyro.core.isolation import one_thread
from nrd_pyro.predict.fitted import Fitted

Answer = TypeVar("Answer")


def remembered(function: Callable[..., Answer]) -> Callable[..., Answer]:
    """Worked out once for each fitted model and arguments."""

    @wraps(function)
    def wrapper(fitted: Fitted, *given: Any) -> Any:
        key = (function.__name__, *given)
        if key not in fitted.cache:
            # These arrays are small, and on a busy machine a second thread is mostly waited for.
            with one_thread():
                fitted.cache[key] = function(fitted, *given)
        return fitted.cache[key]

    return wrapper


def kept_as(
    name: str, rebuild: Callable[[Any], Any] = lambda data: data
) -> Callable[[Callable[..., Answer]], Callable[..., Answer]]:
    """The snapshot's answer, if it has one. Each further argument is a key, as text, within it."""

    def decorate(function: Callable[..., Answer]) -> Callable[..., Answer]:
        @wraps(function)
        def wrapper(fitted: Fitted, *given: Any) -> Any:
            data: Any = fitted.snapshot
            for key in (name, *map(str, given)):
                if key not in data:
                    return function(fitted, *given)
                data = data[key]
            return None if data is None else rebuild(data)

        return wrapper

    return decorate
